"""Records simulated shots as LCLS's data acquisition would."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from math import isfinite

import numpy as np

from ..core.shot import Shot
from ..sources.calibration import CALIBRATION_NAMES, ELECTRON_PC, REGION_NAMES, SIMULATED_PV
from .beam import BEAM_RATE_HZ, Beamline
from .xtc2 import Detector, Event, epics_detector

EXPERIMENT = "simulated"
UM_PER_PX, AMPLITUDE_MV, PHASE_DEG, DUMP_GEV = 32.0, 40.0, 90.0, 12.0

CAMERA = Detector("xtcav", "pv", (1, 0, 0), {"value": (np.uint16, 2)})
EBEAM = Detector(
    "ebeam",
    "ebeam",
    (2, 0, 0),
    {
        "damageMask": (np.uint32, 0),
        **dict.fromkeys(
            ("ebeamDumpCharge", "ebeamXTCAVAmpl", "ebeamXTCAVPhase", "ebeamL3Energy"), (np.float64, 0)
        ),
    },
)
GAS_DETECTOR = Detector("gasdet", "gasdet", (1, 0, 0), dict.fromkeys(("f11ENRC", "f12ENRC"), (np.float64, 0)))


def pv_values(beamline: Beamline) -> dict[str, float]:
    values = {
        "um_per_px": UM_PER_PX,
        "streak": UM_PER_PX / 0.3 / abs(beamline.fs_per_px),
        "cal_amplitude_mv": AMPLITUDE_MV,
        "cal_phase_deg": PHASE_DEG,
        "dump_gev": DUMP_GEV,
        "dispersion": 1e-3 * UM_PER_PX * DUMP_GEV / beamline.mev_per_px,
        **dict(zip(REGION_NAMES, (*beamline.frame, 0, 0))),
    }
    aliases = {quantity: names[0][0] for quantity, names in (CALIBRATION_NAMES | REGION_NAMES).items()}
    return {aliases[quantity]: float(value) for quantity, value in values.items()} | {SIMULATED_PV: 1.0}


def streams(beamline: Beamline) -> list[list[Detector]]:
    """One stream, so that its data file is a SOURCE too."""
    return [[CAMERA, EBEAM, GAS_DETECTOR, epics_detector(pv_values(beamline))]]


def record(beamline: Beamline, shots: Iterable[Shot]) -> Iterator[Event]:
    """EPICS updates once a second."""
    for index, shot in enumerate(shots):
        readings: dict[str, dict] = {CAMERA.name: {"value": shot.image}}
        if isfinite(shot.charge_pc):
            readings[EBEAM.name] = {
                "ebeamDumpCharge": shot.charge_pc / ELECTRON_PC,
                "ebeamXTCAVAmpl": AMPLITUDE_MV * abs(beamline.fs_per_px / shot.fs_per_px),
                "ebeamXTCAVPhase": PHASE_DEG - 180 * (shot.fs_per_px > 0),
                "ebeamL3Energy": shot.beam_energy_mev,
            }
            readings[GAS_DETECTOR.name] = dict.fromkeys(GAS_DETECTOR.fields, shot.gem_uj / 1e3)
        yield Event(shot.timestamp, readings, {} if index % BEAM_RATE_HZ else pv_values(beamline))
