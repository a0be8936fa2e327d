"""Each rank appends its rows to a part of its own. Parts outlive a killed job, for the next to take up."""

from __future__ import annotations

import uuid
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..analysis.records import Records
from .output import WORK, writing

BLOCK_ROWS = 2048


@dataclass(frozen=True, eq=False)
class Part:
    """The rows of a file that count: their `places` in it, and their timestamps and serials."""

    path: Path
    places: np.ndarray
    timestamps: np.ndarray
    serials: np.ndarray

    def only(self, chosen: np.ndarray) -> Part:
        return Part(self.path, self.places[chosen], self.timestamps[chosen], self.serials[chosen])


@dataclass(frozen=True)
class PartFile:
    path: Path
    dtype: np.dtype

    def read(self, places: np.ndarray, name: str | None = None) -> np.ndarray:
        rows = np.memmap(self.path, _sealed(self.dtype), "r", shape=int(places.max()) + 1)["row"]
        return (rows[name] if name else rows)[places]


def write_part(folder: Path, batches: Iterable[np.ndarray]) -> Path:
    append_rows(path := folder / f"rows-{uuid.uuid4().hex}{WORK}", batches)
    return path


def append_rows(path: Path, batches: Iterable[np.ndarray]) -> None:
    for rows in batches:
        records = np.empty(len(rows), _sealed(rows.dtype))
        records["row"], records["crc"] = rows, _checksums(rows)
        with writing(path), path.open("ab") as file:  # closed, a network file system has it too
            file.write(records.data)


def read_part(path: Path, dtype: np.dtype) -> Part:
    """A row that was torn by a kill, a full disk or a crash of the node does not count."""

    def blocks() -> Iterator[np.ndarray]:
        yield np.empty((3, 0), np.int64)
        sealed = _sealed(dtype)
        for first in range(0, path.stat().st_size // sealed.itemsize, BLOCK_ROWS):
            records = np.fromfile(path, sealed, BLOCK_ROWS, offset=first * sealed.itemsize)
            sound = np.flatnonzero(_checksums(records["row"]) == records["crc"])
            yield np.array(
                [first + sound, records["row"]["timestamp"][sound], records["row"]["serial"][sound]]
            )

    return Part(path, *np.concatenate(list(blocks()), axis=1))


def earlier_parts(folder: Path, dtype: np.dtype, repeated: Collection[int]) -> list[Part]:
    """Each event once. Events that share a serial cannot be told apart, so they are done again."""
    parts = [read_part(path, dtype) for path in sorted(folder.glob(f"rows-*{WORK}"))]
    serials = np.concatenate([np.empty(0, np.int64), *(part.serials for part in parts)])
    first = np.zeros(len(serials), bool)
    first[np.unique(serials, return_index=True)[1]] = True
    counts = np.split(
        first & ~np.isin(serials, list(repeated)), np.cumsum([len(part.serials) for part in parts])
    )
    return [part.only(chosen) for part, chosen in zip(parts, counts)]


def in_time_order(parts: Sequence[Part], dtype: np.dtype) -> Records:
    places, timestamps, serials = (
        np.concatenate([np.empty(0, np.int64), *(getattr(part, name) for part in parts)])
        for name in ("places", "timestamps", "serials")
    )
    owners = np.arange(len(parts), dtype=np.int32).repeat([len(part.places) for part in parts])
    records = Records(dtype, [PartFile(part.path, dtype) for part in parts], owners, places)
    return records[np.lexsort((serials, timestamps))]


def _sealed(dtype: np.dtype) -> np.dtype:
    return np.dtype([("row", dtype), ("crc", "<u4")])


def _checksums(rows: np.ndarray) -> np.ndarray:
    return np.array([zlib.crc32(row) for row in rows[:, None].view(np.uint8)], np.uint32)
