"""Finds a run's files, and checks that they are whole: psana ends quietly on ones that are not."""

from __future__ import annotations

import glob
import struct
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import InputError
from .address import RunAddress

# A datagram starts with its time, a word that holds its kind, 8 bytes we skip, and its extent.
_HEADER = struct.Struct("<QI8xI")
_BEFORE_EXTENT = 12
_CONFIGURE, _END_RUN, _EVENTS = 2, 5, (11, 12)
_TAIL_BYTES = 1 << 16
MAX_PATH_CHARS = 200  # psana cuts longer ones short


@dataclass(frozen=True)
class RunFiles:
    """`streams` names the first data file of each stream to read; `count` is its events."""

    streams: list[str]
    files: list[Path]
    count: int


@dataclass(frozen=True, eq=False)
class _Walk:
    path: Path
    events: np.ndarray
    end_run: int | None


def survey_file(path: Path, max_shots: int | None) -> RunFiles:
    _check_start(path)
    walk = _walk(path, max_shots)
    count = len(walk.events)
    if walk.end_run is None and count != max_shots:
        raise _cut_short(path, count)
    return RunFiles([path.name], [path], count)


def survey_run(
    address: RunAddress, max_shots: int | None, choose: Callable[[list[Path]], list[Path]]
) -> RunFiles:
    """`choose` picks, from the index files, those of the streams to read."""
    stem = glob.escape(f"{address.experiment}-r{address.run:04d}")
    indexes = sorted((address.folder / "smalldata").glob(f"{stem}-s*-c000.smd.xtc2"))
    if not indexes or any(address.folder.rglob(f"{stem}-s*.inprogress")):
        raise InputError(_why_missing(address, stem))
    for index in indexes:
        _check_start(index)
    files = [*indexes, *address.folder.glob(f"{stem}-s*.xtc2")]
    streams, walks, cut = [], [], []
    for index in choose(indexes):
        first = address.folder / index.name.replace(".smd.xtc2", ".xtc2")
        _check_start(first)
        chunks = sorted(address.folder.glob(glob.escape(first.name).replace("-c000.", "-c*.")))
        walk = _walk(index)
        if walk.end_run is None:
            cut.append(walk)
        elif not _ends_at(chunks[-1], walk.end_run):
            cut.append(_Walk(chunks[-1], np.concatenate([_walk(chunk).events for chunk in chunks]), None))
        streams.append(first.name)
        walks.append(walk)
    events = np.unique(np.concatenate([walk.events for walk in walks]))
    if cut:
        worst = min(cut, key=lambda walk: walk.events.max(initial=0))
        whole = int(np.searchsorted(events, worst.events.max(initial=0), side="right"))
        if max_shots is None or max_shots > whole:
            raise _cut_short(worst.path, whole)
    return RunFiles(streams, files, min(len(events), max_shots or len(events)))


def _why_missing(address: RunAddress, stem: str) -> str:
    run, folder = f"run {address.run} of {address.experiment}", address.folder
    if not folder.is_dir():
        return f"there is no folder {folder} for {run}; check exp=, or name the folder with dir="
    if any(folder.rglob(f"{stem}-s*.inprogress")):
        return f"{run} is still being written to {folder}; try again when it is whole"
    if any(folder.glob(f"{stem}-s*.xtc2")):
        return f"{run} has no index in {folder / 'smalldata'}; restore it, or give the .xtc2 file as SOURCE"
    if any(folder.glob("*.xtc")):
        return (
            f"{folder} holds psana1 data (.xtc), which cannot be read yet; export the frames to a frame file"
        )
    present = sorted({path.name.rsplit("-s", 1)[0] for path in folder.glob("*-r*-s*.xtc2")})
    return f"{run} is not in {folder}; the last runs there are: {', '.join(present[-8:]) or 'none'}"


def _cut_short(path: Path, whole: int) -> InputError:
    rest = f", or read those with --max-shots {whole}" if whole else ""
    return InputError(f"{path} is cut short after event {whole}; restore the file{rest}")


def _headers(path: Path) -> Iterator[tuple[int, int]]:
    """The time and kind of each whole datagram."""
    left = path.stat().st_size
    with path.open("rb") as file:
        while left >= _HEADER.size:
            timestamp, word, extent = _HEADER.unpack(file.read(_HEADER.size))
            size = _BEFORE_EXTENT + extent
            if not _HEADER.size <= size <= left:
                return
            yield timestamp, word >> 24 & 0xF
            file.seek(size - _HEADER.size, 1)
            left -= size


def _check_start(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    if len(str(path)) > MAX_PATH_CHARS:
        raise InputError(
            f"psana cannot open paths of over {MAX_PATH_CHARS} characters, as {path} is; link its folder"
        )
    if next(_headers(path), (0, None))[1] != _CONFIGURE:
        raise InputError(
            f"{path} does not start as an xtc2 file does; it is damaged, or another kind of file"
        )


def _walk(path: Path, most: int | None = None) -> _Walk:
    events, end_run = array("Q"), None
    for timestamp, kind in _headers(path):
        if kind in _EVENTS:
            events.append(timestamp)
            end_run = None
            if len(events) == most:
                break
        elif kind == _END_RUN:
            end_run = timestamp
    return _Walk(path, np.array(events, np.uint64), end_run)


def _ends_at(path: Path, timestamp: int) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        return struct.pack("<Q", timestamp) in file.read()
