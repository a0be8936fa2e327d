"""The simulated set-ups that have names. Light enough for `--help` to import."""

from __future__ import annotations

from typing import Any

# Changes to the defaults of `Beamline`.
WHOLE_BUNCH: dict[str, Any] = {
    "slots_fs": (),
    "pulse_uj": 800.0,
    "pulse_fwhm_fs": 9.0,
    "spikiness": 0.3,
    "length_fs": 90.0,
    "heating_mev": 8.0,
    "saturation_mev": 6.0,
    "drift_mev": 3.0,
    "mev_per_px": 0.6,
}
SETUPS: dict[str, dict[str, Any]] = {
    "pair20": {},
    "pair30": {"slots_fs": (-14.0, 16.0), "pulse_uj": 22.0},
    "single": {"slots_fs": (5.0,), "pulse_uj": 70.0, "pulse_fwhm_fs": 9.0},
    "spiky": {
        "slots_fs": (-20.0, 15.0),
        "pulse_uj": 80.0,
        "pulse_fwhm_fs": 12.0,
        "spikiness": 0.6,
        "strand": 0.2,
        "shear_fs_per_mev": 0.15,
        "length_fs": 180.0,
        "fs_per_px": -1.6,
        "mev_per_px": -0.6,
    },
    "sase": WHOLE_BUNCH,
    "taper": WHOLE_BUNCH
    | {"pulse_uj": 1800.0, "taper_mev": 20.0, "end_lasing": 0.35, "mev_per_px": -0.9, "drift_mev": -2.0},
    "twin": WHOLE_BUNCH
    | {
        "twin": (22.0, 70.0, 0.7),
        "pulse_uj": 300.0,
        "length_fs": 50.0,
        "mev_per_px": 0.7,
        "chirp_mev": 10.0,
        "wake_mev": 6.0,
    },
}
