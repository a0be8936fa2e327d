"""Chooses, among the names that a run has, the detector or PV for each quantity."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from math import isfinite

from ..core.errors import InputError
from ..core.head import HEAD, head_from
from .calibration import CALIBRATION_NAMES, REGION_NAMES
from .source import Request

DETECTOR_NAMES = {
    "camera": ("xtcav",),
    "ebeam": ("ebeam", "ebeamh"),
    "gem": ("gasdet", "gmd", "xgmd"),
}
PHASE, TILT = "phase_deg", "tilt_deg"
MOST_TILT_DEG = 20
KEYS = (*DETECTOR_NAMES, *CALIBRATION_NAMES, *REGION_NAMES, PHASE, TILT, HEAD)


def wanted_detectors(request: Request) -> set[str]:
    """Streams with none of these are not read. Timing is on every event, so each event gets a row."""
    roles = ("camera",) if request.frames_only else DETECTOR_NAMES
    names = {
        name
        for role in roles
        for name in ((request.use[role],) if role in request.use else DETECTOR_NAMES[role])
    }
    return names | {"epics"} | (set() if request.frames_only else {"timing", "scan"})


def choose_layout(
    detectors: Collection[str],
    pvs: Collection[str],
    request: Request,
    usual_names: Mapping[str, tuple[str, ...]],
) -> dict[str, str]:
    """For each quantity that the run has: a detector's name, a PV's name, or the user's number."""
    if unknown := sorted(request.use.keys() - set(KEYS)):
        raise InputError(f"--use {unknown[0]} does not apply to a psana run; these do: {', '.join(KEYS)}")
    layout = {}
    for role, names in usual_names.items():
        if request.frames_only and role != "camera":
            continue
        wanted = (request.use[role],) if role in request.use else names
        found = [name for name in wanted if name in detectors]
        if found:  # of several gas monitors, the first: it sits furthest upstream
            layout[role] = _only(role, found[:1] if role == "gem" else found)
        elif role != "gem" or role in request.use:
            raise InputError(
                f"the run has no {role} detector named {' or '.join(wanted)}; it has "
                f"{', '.join(sorted(detectors)) or 'none'}. Name one with --use {role}=NAME"
            )
    quantities = REGION_NAMES | ({} if request.frames_only else CALIBRATION_NAMES)
    for quantity, (aliases, addresses) in quantities.items():
        if quantity in request.use:
            layout[quantity] = _override(quantity, request.use, pvs)
        elif found := [name for name in aliases if name in pvs][:1] or _without_setpoints(addresses, pvs):
            layout[quantity] = _only(quantity, found)
        elif quantity in CALIBRATION_NAMES:
            raise InputError(
                f"the run has no calibration PV for {quantity} "
                f"(looked for {', '.join(aliases + addresses)}); "
                f"give a PV or a number with --use {quantity}=..."
            )
    if PHASE in request.use:
        layout[PHASE] = _override(PHASE, request.use, ())
    if TILT in request.use:
        layout[TILT] = str(tilt_from(request.use[TILT]))
    if HEAD in request.use:
        layout[HEAD] = head_from(request.use[HEAD])
    return layout


def tilt_from(text: str) -> float:
    if (tilt_deg := as_number(text)) is None or abs(tilt_deg) > MOST_TILT_DEG:
        raise InputError(f"--use {TILT} is {text!r}; it must be a number of degrees, up to {MOST_TILT_DEG}")
    return tilt_deg


def as_number(text: str) -> float | None:
    try:
        return float(text) if isfinite(float(text)) else None
    except ValueError:
        return None


def _without_setpoints(addresses: tuple[str, ...], pvs: Collection[str]) -> list[str]:
    return [name for name in addresses if name in pvs and f"{name}_RBV" not in pvs]


def _only(quantity: str, found: list[str]) -> str:
    if len(found) > 1:
        raise InputError(
            f"the run has {' and '.join(found)} for {quantity}; choose one with --use {quantity}=NAME"
        )
    return found[0]


def _override(quantity: str, use: Mapping[str, str], pvs: Collection[str]) -> str:
    if use[quantity] not in pvs and as_number(use[quantity]) is None:
        raise InputError(
            f"--use {quantity} is {use[quantity]!r}, which is neither a number nor a PV that can give it"
        )
    return use[quantity]
