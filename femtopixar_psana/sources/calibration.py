"""LCLS's names for the XTCAV calibration, and the scales that follow from it."""

from __future__ import annotations

from collections.abc import Mapping
from math import copysign, cos, isfinite, nan, radians

from ..core.status import Status

ELECTRON_PC = 1.602176634e-7
MIN_COSINE = 0.5
AMPLITUDE, PHASE, CHARGE = "amplitude_mv", "phase_deg", "charge_pc"
# For each value of a shot: ebeam's field, and its bit in the damage mask.
BEAM_FIELDS = {
    AMPLITUDE: ("ebeamXTCAVAmpl", 0x4000),
    PHASE: ("ebeamXTCAVPhase", 0x8000),
    CHARGE: ("ebeamDumpCharge", 0x10000),
}
ENERGY_DAMAGE_BIT = 0x2
FEWEST_ELECTRONS = 1e6  # no bunch has so many pC, and none so few electrons
SIMULATED_PV = "FEMTOPIXAR_SIMULATED"


def _dump(pattern: str) -> tuple[str, ...]:
    return tuple(pattern.format(area) for area in ("DMP1", "DMPH", "DMPS"))


def _matlab(number: int) -> tuple[str, ...]:
    return tuple(f"SIOC:SYS0:{ioc}:AO{number}" for ioc in ("ML01", "ML05"))


def _camera(field: str) -> tuple[str, ...]:
    return _dump("OTRS:{}:695:" + field + "_RBV") + _dump("OTRS:{}:695:" + field)


# For each quantity: its aliases in order of preference, and its PVs.
CALIBRATION_NAMES = {
    "um_per_px": (("XTCAV_calib_umPerPx",), _dump("OTRS:{}:695:RESOLUTION")),
    "streak": (("XTCAV_strength_par_S", "Streak_Strength"), _dump("OTRS:{}:695:TCAL_X")),
    "cal_amplitude_mv": (("XTCAV_Amp_Des_calib_MV", "XTCAV_Cal_Amp"), _matlab(214)),
    "cal_phase_deg": (("XTCAV_Phas_Des_calib_deg", "XTCAV_Cal_Phase"), _matlab(215)),
    "dump_gev": (("XTCAV_Beam_energy_dump_GeV", "Dump_Energy"), _dump("REFS:{}:400:EDES")),
    "dispersion": (("XTCAV_calib_disp_posToEnergy", "Dump_Disp"), _matlab(216)),
}
REGION_NAMES = {
    "rows": (("XTCAV_ROI_sizeY", "ROI_Y_Length"), _camera("SizeY")),
    "columns": (("XTCAV_ROI_sizeX", "ROI_X_Length"), _camera("SizeX")),
    "top": (("XTCAV_ROI_startY", "ROI_Y_Offset"), _camera("MinY")),
    "left": (("XTCAV_ROI_startX", "ROI_X_Offset"), _camera("MinX")),
}


def pixel_scales(
    pvs: Mapping[str, float], amplitude_mv: float, phase_deg: float
) -> tuple[float, float, Status]:
    """fs per column and MeV per row for one shot, signed as psana.xtcav signs them."""
    needed = [amplitude_mv, *(pvs[name] for name in CALIBRATION_NAMES)]
    if not (isfinite(phase_deg) and all(isfinite(value) and value for value in needed)):
        return nan, nan, Status.BAD_CALIBRATION
    cosine = cos(radians(pvs["cal_phase_deg"] - phase_deg))
    fs_per_px = (
        -copysign(1, cosine)
        * pvs["um_per_px"]
        * pvs["cal_amplitude_mv"]
        / (0.3 * pvs["streak"] * amplitude_mv)
    )
    mev_per_px = 1e-3 * pvs["um_per_px"] * pvs["dump_gev"] / pvs["dispersion"]
    return fs_per_px, mev_per_px, Status.OK if abs(cosine) >= MIN_COSINE else Status.RF_OFF_CROSSING
