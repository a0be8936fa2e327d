"""The simulated set-ups that have names. Light enough for `--help` to import."""

from __future__ import annotations

from typing import Any

# Changes to the defaults of `Beamline`.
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
}
