"""Events without a frame, nearly all at LCLS-II. Until the result is written, each takes a few bytes."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from pathlib import Path

import numpy as np

from ..core.columns import IDENTITY, blank_rows
from ..core.shot import Shot
from ..core.status import Status
from .output import writing

BLOCK_EVENTS = 4096
KEPT = np.dtype(
    [*((name, "<i8") for name in IDENTITY), ("step", "<i4"), ("gem_uj", "<f4"), ("charge_pc", "<f4")]
)
LENGTH = struct.Struct("<I")


@dataclass(frozen=True, eq=False)
class Frameless:
    """A holder that makes whole records of its `events`."""

    events: np.ndarray
    dtype: np.dtype

    def read(self, places: np.ndarray, name: str | None = None) -> np.ndarray:
        if name in (KEPT.names or ()):
            return self.events[name][places]
        blank = _blank(self.dtype)
        if name:
            return blank[name].repeat(len(places), axis=0)
        records, events = blank.repeat(len(places)), self.events[places]
        for kept in KEPT.names or ():
            records[kept] = events[kept]
        return records


@cache
def _blank(dtype: np.dtype) -> np.ndarray:
    blank = blank_rows(1, dtype)
    blank["status"] = Status.NO_FRAME
    return blank


def divert_frameless(shots: Iterable[Shot], path: Path) -> Iterator[Shot]:
    """The other shots. Those without a frame are appended to the file."""
    waiting, values = [], attrgetter(*KEPT.names or ())
    for shot in shots:
        if shot.status != Status.NO_FRAME:
            yield shot
            continue
        waiting.append(values(shot))
        if len(waiting) == BLOCK_EVENTS:
            _append(path, waiting)
            waiting = []
    if waiting:
        _append(path, waiting)


def read_frameless(path: Path) -> np.ndarray:
    """Up to the first block that was torn."""
    content, blocks, start = path.read_bytes() if path.exists() else b"", [np.empty(0, KEPT)], 0
    while start + LENGTH.size < len(content):
        first = start + LENGTH.size
        start = first + LENGTH.unpack_from(content, start)[0]
        try:
            planes = np.frombuffer(zlib.decompress(content[first:start]), np.uint8)
        except zlib.error:
            break
        blocks.append(planes.reshape(KEPT.itemsize, -1).T.copy().view(KEPT)[:, 0])
        for name in IDENTITY:
            blocks[-1][name] = blocks[-1][name].cumsum()
    return np.concatenate(blocks)


def _append(path: Path, values: list[tuple]) -> None:
    with np.errstate(over="ignore"):
        events = np.array(values, KEPT)
    for name in ("gem_uj", "charge_pc"):
        events[name][np.isinf(events[name])] = np.nan
    # Differences, and each byte of a value beside its like, are what compresses well.
    for name in IDENTITY:
        events[name] = np.diff(events[name], prepend=0)
    block = zlib.compress(events[:, None].view(np.uint8).tobytes("F"), 1)
    with writing(path), path.open("ab") as file:
        file.write(LENGTH.pack(len(block)) + block)
