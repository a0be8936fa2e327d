"""Chooses, among the names that a run has, the detector or PV for each quantity."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from math import isfinite

from ..core.errors import InputError
from ..core.head import HEAD, head_from
from .calibration import BEAM_FIELDS, CALIBRATION_NAMES, REGION_NAMES
from .source import Request

DETECTOR_NAMES = {
    "camera": ("xtcav",),
    "ebeam": ("ebeam", "ebeamh"),
    "gem": ("gasdet", "gmd", "xgmd"),
}
TILT = "tilt_deg"
OR = " or "  # between names of which the first that has a value counts
MOST_TILT_DEG = 20
KEYS = (*DETECTOR_NAMES, *CALIBRATION_NAMES, *REGION_NAMES, *BEAM_FIELDS, TILT, HEAD)
BEAM_REMEDY = (
    "give " + ", ".join(f"--use {name}=" for name in BEAM_FIELDS) + " each a number, a PV or a detector"
)


class NoCamera(InputError):
    pass


def wanted_detectors(request: Request) -> set[str]:
    """Streams with none of these are not read. Timing is on every event, so each event gets a row."""
    roles = ("camera",) if request.frames_only else DETECTOR_NAMES
    names = {
        name
        for role in roles
        for name in ((request.use[role],) if role in request.use else DETECTOR_NAMES[role])
    }
    given = {request.use[name].partition(".")[0] for name in BEAM_FIELDS if name in request.use}
    return names | {"epics"} | (set() if request.frames_only else {"timing", "scan", *given})


def choose_layout(
    detectors: Collection[str],
    pvs: Collection[str],
    request: Request,
    usual_names: Mapping[str, tuple[str, ...]],
) -> dict[str, str]:
    """For each quantity that the run has: a detector's name, PVs' names, or the user's number."""
    if unknown := sorted(request.use.keys() - set(KEYS)):
        raise InputError(f"--use {unknown[0]} does not apply to a psana run; these do: {', '.join(KEYS)}")
    layout, optional = {}, {"gem", "ebeam"} if BEAM_FIELDS.keys() <= request.use.keys() else {"gem"}
    for role, names in usual_names.items():
        if request.frames_only and role != "camera":
            continue
        wanted = (request.use[role],) if role in request.use else names
        found = [name for name in wanted if name in detectors]
        if found:  # of several gas monitors, the first: it sits furthest upstream
            layout[role] = _only(role, found[:1] if role == "gem" else found)
        elif role not in optional or role in request.use:
            raise (NoCamera if role == "camera" else InputError)(
                f"the run has no {role} detector named {' or '.join(wanted)}; it has "
                f"{', '.join(sorted(detectors)) or 'none'}. Name one with --use {role}=NAME"
                + f", or {BEAM_REMEDY}"
                * (role == "ebeam")
            )
    quantities = REGION_NAMES | ({} if request.frames_only else CALIBRATION_NAMES)
    for quantity, (aliases, addresses) in quantities.items():
        addressed = _without_setpoints(addresses, pvs)
        if quantity in request.use:
            layout[quantity] = _override(quantity, request.use, pvs)
        elif named := [name for name in aliases if name in pvs]:
            layout[quantity] = OR.join(named + addressed * (len(addressed) == 1))
        elif addressed:
            layout[quantity] = _only(quantity, addressed)
        elif quantity in CALIBRATION_NAMES:
            raise InputError(
                f"the run has no calibration PV for {quantity} "
                f"(looked for {', '.join(aliases + addresses)}); "
                f"give a PV or a number with --use {quantity}=..."
            )
    for quantity in () if request.frames_only else BEAM_FIELDS:
        if quantity in request.use:
            layout[quantity] = _override(quantity, request.use, pvs, detectors)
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


def _override(
    quantity: str, use: Mapping[str, str], pvs: Collection[str], detectors: Collection[str] = ()
) -> str:
    text = use[quantity]
    if text not in pvs and as_number(text) is None and text.partition(".")[0] not in detectors:
        kinds = "a PV" + " or a detector" * bool(detectors)
        raise InputError(
            f"--use {quantity} is {text!r}, which is neither a number nor {kinds} that can give it"
        )
    return text
