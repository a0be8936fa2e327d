"""A shot whose frame has been read and let go. Of a model, only the number of bunches has entered it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ..core.errors import InputError
from ..core.shot import Shot
from ..core.status import Rejected, Status
from .bunch import Bunch, find_bunch
from .dark import Dark
from .islands import count_islands
from .slices import Slices, slice_bunch, slice_islands
from .square import Square, cut_square


@dataclass(frozen=True, eq=False)
class SlicedShot(Shot):
    """`slices` are of all the light; None if the frame held no whole bunch, and `status` says why.

    The light was to be split into so many `bunches`, whose slices are `islands` if there are several.
    Of the frame's `pieces`, however faint, so many stand `apart` as bunches.
    """

    checksum: int = -1
    slices: Slices | None = None
    bunches: int = 1
    islands: tuple[Slices, ...] = ()
    pieces: int = 1
    apart: int = 1
    square: Square | None = None

    @property
    def frame_checksum(self) -> int:
        return self.checksum


def slice_shot(shot: Shot, dark: Dark | None, square: bool, bunches: int | None) -> SlicedShot:
    """Without a number of `bunches`, it has as many as stand apart on its frame."""
    if isinstance(shot, SlicedShot):
        return _as_sliced(shot, square, bunches or shot.bunches)
    try:
        return slice_found(find_bunch(shot, dark), square, bunches)
    except Rejected as rejected:
        return _without_frame(shot, status=rejected.status)


def slice_found(bunch: Bunch, square: bool, bunches: int | None) -> SlicedShot:
    apart = count_islands(bunch.signal)
    read: dict[str, Any] = {"slices": slice_bunch(bunch), "pieces": bunch.signal.pieces, "apart": apart}
    read["bunches"] = bunches = bunches or apart
    try:
        read["square"] = cut_square(bunch) if square else None
        read["islands"] = tuple(slice_islands(bunch, bunches)) if bunches > 1 else ()
    except Rejected as rejected:
        read["status"] = rejected.status
    return _without_frame(bunch.shot, **read)


def _without_frame(shot: Shot, **changes: Any) -> SlicedShot:
    changes |= {"image": None, "checksum": shot.frame_checksum}
    return SlicedShot(**vars(shot) | changes)


def _as_sliced(shot: SlicedShot, square: bool, bunches: int) -> SlicedShot:
    if shot.slices is None:
        return shot
    if square and not (shot.square or shot.status):
        raise InputError("the paper preset needs the frames' pixels, which a result lacks; give it the run")
    if bunches == 1 < shot.bunches:
        return replace(shot, bunches=1, islands=(), status=Status.OK)
    if bunches != shot.bunches:
        raise InputError(
            f"{bunches} bunches are wanted, but this result was read as {shot.bunches}; give the run"
        )
    return shot
