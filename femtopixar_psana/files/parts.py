"""Each rank appends its rows to a part of its own. Parts outlive a killed job, for the next to take up."""

from __future__ import annotations

import uuid
import zlib
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..analysis.records import Holder, Records
from ..core.shot import Shot
from ..imaging.sliced_shot import SlicedShot
from .frameless import Frameless, divert_frameless, read_frameless
from .output import WORK, writing
from .slices import packed

BLOCK_ROWS = 2048
MOST_SLICES_BYTES = 1 << 20


@dataclass(frozen=True, eq=False)
class Part:
    """The rows of a holder that count: their `places` in it, and their timestamps and serials."""

    holder: Holder
    places: np.ndarray
    timestamps: np.ndarray
    serials: np.ndarray

    def only(self, chosen: np.ndarray) -> Part:
        return replace(
            self, places=self.places[chosen], timestamps=self.timestamps[chosen], serials=self.serials[chosen]
        )


@dataclass(frozen=True)
class PartFile:
    """Each row's packed slices, whose size varies, lie in a second file."""

    path: Path
    dtype: np.dtype

    def read(self, places: np.ndarray, name: str | None = None) -> np.ndarray:
        rows = self._mapped(places)["row"]
        return (rows[name] if name else rows)[places]

    def slices(self, places: np.ndarray) -> list[bytes]:
        return _slices_at(self.path, self._mapped(places)["slices"][places])

    def _mapped(self, places: np.ndarray) -> np.ndarray:
        return np.memmap(self.path, _sealed(self.dtype), "r", shape=int(places.max()) + 1)


def write_part(
    folder: Path,
    shots: Iterable[Shot],
    sliced: Callable[[Shot], SlicedShot],
    analysed: Callable[[Iterable[Shot]], Iterable[np.ndarray]],
) -> Path:
    """`analysed` gives batches of rows, one for each shot in turn."""
    path = folder / f"rows-{uuid.uuid4().hex}{WORK}"
    waiting: deque[bytes] = deque()

    def kept(shot: Shot) -> SlicedShot:
        waiting.append(packed(shot := sliced(shot)))
        return shot

    with writing(path):
        path.touch()
    for rows in analysed(map(kept, divert_frameless(shots, _beside(path, "frameless")))):
        append_rows(path, rows, [waiting.popleft() for _ in range(len(rows))])
    return path


def append_rows(path: Path, rows: np.ndarray, slices: Sequence[bytes] = ()) -> None:
    slices, records = slices or [b""] * len(rows), np.empty(len(rows), _sealed(rows.dtype))
    sizes = np.array(list(map(len, slices)), np.int64)
    # Once they are closed, a network file system has them too.
    with writing(path), _beside(path, "slices").open("ab") as file:
        stops = file.tell() + sizes.cumsum()
        file.write(b"".join(slices))
    records["row"], records["slices"], records["crc"] = (
        rows,
        np.c_[stops - sizes, stops],
        _checksums(rows, slices),
    )
    with writing(path), path.open("ab") as file:
        file.write(records.data)


def read_part(path: Path, dtype: np.dtype) -> Part:
    """A row that was torn by a kill, a full disk or a crash of the node does not count."""

    def blocks() -> Iterator[np.ndarray]:
        yield np.empty((3, 0), np.int64)
        sealed = _sealed(dtype)
        for first in range(0, path.stat().st_size // sealed.itemsize, BLOCK_ROWS):
            records = np.fromfile(path, sealed, BLOCK_ROWS, offset=first * sealed.itemsize)
            rows, slices = records["row"], _slices_at(path, records["slices"])
            sound = np.flatnonzero(_checksums(rows, slices) == records["crc"])
            yield np.array([first + sound, rows["timestamp"][sound], rows["serial"][sound]])

    return Part(PartFile(path, dtype), *np.concatenate(list(blocks()), axis=1))


def read_parts(paths: Iterable[Path], dtype: np.dtype) -> list[Part]:
    """From each file of `write_part`: its rows, and its events without a frame."""
    parts: list[Part] = []
    for path in paths:
        events = read_frameless(_beside(path, "frameless"))
        frameless = Part(
            Frameless(events, dtype), np.arange(len(events)), events["timestamp"], events["serial"]
        )
        parts += read_part(path, dtype), frameless
    return parts


def earlier_parts(folder: Path, dtype: np.dtype, repeated: Collection[int]) -> list[Part]:
    """Each event once. Events that share a serial cannot be told apart, so they are done again."""
    parts = read_parts(sorted(folder.glob(f"rows-*{WORK}")), dtype)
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
    records = Records(dtype, [part.holder for part in parts], owners, places)
    return records[np.lexsort((serials, timestamps))]


def slices_of(records: Records) -> list[bytes]:
    """What was `packed` for each of these records."""
    found = np.full(len(records), b"", object)
    for holder, own in records.by_holder():
        if isinstance(holder, PartFile):
            found[own] = np.array(holder.slices(records.places[own]), object)
    return found.tolist()


def _beside(path: Path, kind: str) -> Path:
    return path.with_name(f"{kind}-of-{path.name}")


def _slices_at(path: Path, spans: np.ndarray) -> list[bytes]:
    """A torn row may name any span."""
    path = _beside(path, "slices")
    content = (
        np.memmap(path, np.uint8, "r").data if path.exists() and path.stat().st_size else memoryview(b"")
    )
    return [bytes(content[start : min(stop, start + MOST_SLICES_BYTES)]) for start, stop in spans.tolist()]


def _sealed(dtype: np.dtype) -> np.dtype:
    return np.dtype([("row", dtype), ("slices", "<u8", 2), ("crc", "<u4")])


def _checksums(rows: np.ndarray, slices: Sequence[bytes]) -> np.ndarray:
    each = zip(rows[:, None].view(np.uint8), slices)
    return np.array([zlib.crc32(own, zlib.crc32(row)) for row, own in each], np.uint32)
