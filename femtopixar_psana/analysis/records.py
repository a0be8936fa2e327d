"""A record is a row, and beside it what judging a run and measuring a shot again need."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np

from ..core.columns import FROM_SHOT, blank_rows, row_dtype
from ..core.status import Status
from ..methods.common.interface import Model
from ..methods.common.misfit import SCORE_COUNT

HIDDEN = "has_bunch", "scores", "slice_moments", "places"


def rows_dtype(model: Model) -> np.dtype:
    return row_dtype(model.pulses, len(model.time_fs), model.bunches)


def record_dtype(model: Model) -> np.dtype:
    shape = model.moments_shape if model.can_adapt else (3, 1)
    formats = ("?",), ("<f4", (SCORE_COUNT,)), ("<f4", shape), ("<f8", shape[:-1])
    return np.dtype(rows_dtype(model).descr + [(name, *each) for name, each in zip(HIDDEN, formats)])


def as_rows(records: np.ndarray) -> np.ndarray:
    """A row is the first bytes of its record. Copying those is far quicker than copying each field."""
    dtype = _without_hidden(records.dtype)
    return records[:, None].view(np.uint8)[:, : dtype.itemsize].copy().view(dtype)[:, 0]


@cache
def _without_hidden(dtype: np.dtype) -> np.dtype:
    return np.dtype([(name, dtype[name]) for name in dtype.names or () if name not in HIDDEN])


def flag(rows: np.ndarray, reasons: np.ndarray) -> None:
    """Rows that were trusted take their reason, unless it is 0, and lose their numbers.

    What was wrong with a repeated frame belongs to the shot that it shows, so that reason always holds.
    """
    chosen = np.flatnonzero(
        (reasons != Status.OK) & (rows["status"] == Status.OK) | (reasons == Status.REPEATED_FRAME)
    )
    if len(chosen):
        blank = blank_rows(len(chosen), rows.dtype)
        for name in FROM_SHOT:
            blank[name] = rows[name][chosen]
        blank["status"] = reasons[chosen]
        rows[chosen] = blank


def repeats(checksums: np.ndarray, before: int = -1) -> tuple[np.ndarray, int]:
    """Which events have the frame that came last, and the checksum of the very last."""
    framed = np.flatnonzero(checksums >= 0)
    series, again = np.concatenate([[before], checksums[framed]]), np.zeros(len(checksums), bool)
    again[framed] = series[1:] == series[:-1]
    return again, int(series[-1])


class Holder(Protocol):
    def read(self, places: np.ndarray, name: str | None = None) -> np.ndarray:
        """A copy of these records, or of one of their fields."""


@dataclass(frozen=True, eq=False)
class InMemory:
    array: np.ndarray

    def read(self, places: np.ndarray, name: str | None = None) -> np.ndarray:
        return (self.array[name] if name else self.array)[places]


@dataclass(frozen=True, eq=False)
class Records:
    """Where each of some records lies: its owner among the `holders`, and its place there."""

    dtype: np.dtype
    holders: Sequence[Holder]
    owners: np.ndarray
    places: np.ndarray

    @staticmethod
    def in_one(dtype: np.dtype, holder: Holder, count: int) -> Records:
        return Records(dtype, [holder], np.zeros(count, np.int32), np.arange(count))

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: np.ndarray | slice) -> Records:
        return Records(self.dtype, self.holders, self.owners[rows], self.places[rows])

    def chunks(self, size: int) -> Iterator[Records]:
        return (self[first : first + size] for first in range(0, len(self), size))

    def by_holder(self) -> Iterator[tuple[Holder, np.ndarray]]:
        """Each that holds any of these records, with a mask of those."""
        for owner in np.flatnonzero(np.bincount(self.owners)).tolist():
            yield self.holders[owner], self.owners == owner

    def read(self, name: str | None = None) -> np.ndarray:
        values = np.empty(len(self), self.dtype[name] if name else self.dtype)
        for holder, own in self.by_holder():
            values[own] = holder.read(self.places[own], name)
        return values

    def replaced(self, revisions: Sequence[tuple[np.ndarray, Holder]]) -> Records:
        """Each revision is some rows, and what holds their new records in that order."""
        owners, places = self.owners.copy(), self.places.copy()
        for owner, (rows, _) in enumerate(revisions, len(self.holders)):
            owners[rows], places[rows] = owner, np.arange(len(rows))
        return Records(self.dtype, [*self.holders, *(holder for _, holder in revisions)], owners, places)
