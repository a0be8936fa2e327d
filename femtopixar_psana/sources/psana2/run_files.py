"""Finds a run's files, and checks that they are whole: psana ends quietly on ones that are not."""

from __future__ import annotations

import glob
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ..address import RunAddress
from ..datagrams import Header, ends_with, walk
from ..source import Request

_CONFIGURE, _END_RUN, _BEGIN_STEP, _EVENTS = 2, 5, 6, (11, 12)
MAX_PATH_CHARS = 200  # psana cuts longer ones short
RECENT_EVENTS = 1000
UNFINISHED = ".inprogress"


@dataclass(frozen=True, eq=False)
class RunFiles:
    """`streams` names the first data file of each stream to read. The rest is as in `Source`.

    A run that is being written has no `count`, and is read from the timestamp `recent_from` on.
    """

    streams: list[str]
    files: list[Path]
    count: int | None
    repeated: frozenset[int] = frozenset()
    fault: str | None = None
    later_fault: str | None = None
    recent_from: int = 0
    largest_index_datagram: int = 0  # in bytes, where known
    step_headers: Mapping[Path, Sequence[Header]] = field(default_factory=dict)  # each stream's BeginSteps


@dataclass(frozen=True, eq=False)
class _Walk:
    path: Path
    events: np.ndarray
    end_run: int | None
    largest: int = 0
    steps: Sequence[Header] = ()
    problem: str = "is cut short"  # if it has no `end_run`
    times: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))  # of all its datagrams


def survey_file(path: Path, request: Request) -> RunFiles:
    _check_start(path)
    found = _walk(path, request.max_shots)
    return _sound_part(
        [path.name],
        [path],
        [found],
        [found] * (found.end_run is None and len(found.events) != request.max_shots),
        request,
    )


def survey_run(address: RunAddress, request: Request, choose: Callable[[list[Path]], list[Path]]) -> RunFiles:
    """`choose` picks, from the index files, those of the streams to read."""
    stem = glob.escape(f"{address.experiment}-r{address.runs[0]:04d}")
    indexes = sorted((address.folder / "smalldata").glob(f"{stem}-s*-c000.smd.xtc2*"))
    indexes = [index for index in indexes if index.suffix in (".xtc2", UNFINISHED)]
    being_written = any(address.folder.rglob(f"{stem}-s*{UNFINISHED}"))
    if not indexes or (being_written and not request.live):
        raise InputError(_why_missing(address, stem, being_written))
    for index in indexes:
        _check_start(index)
    walks = [_walk(index) for index in choose(indexes)]
    streams = [found.path.name.split(".smd.")[0] + ".xtc2" for found in walks]
    if being_written:
        latest = walks[0].events[-RECENT_EVENTS:]
        return RunFiles(streams, [], None, recent_from=int(latest[0]) if len(latest) else 0)
    cut = []
    for found, stream in zip(walks, streams):
        _check_start(address.folder / stream)
        chunks = sorted(address.folder.glob(glob.escape(stream).replace("-c000.", "-c*.")))
        if whole := _before_broken_chunk(chunks, found):
            cut.append(
                _Walk(
                    whole[-1],
                    np.concatenate([_walk(chunk).events for chunk in whole]),
                    None,
                    problem="is cut short, or the chunk after it is missing,",
                )
            )
        elif found.end_run is None or not ends_with(chunks[-1], found.end_run):
            data = _Walk(chunks[-1], np.concatenate([_walk(chunk).events for chunk in chunks]), None)
            cut.append(found if found.end_run is None and len(found.events) <= len(data.events) else data)
    files = [*indexes, *sorted(address.folder.glob(f"{stem}-s*.xtc2"))]
    largest = max(found.largest for found in walks)
    return replace(_sound_part(streams, files, walks, cut, request), largest_index_datagram=largest)


def _before_broken_chunk(chunks: list[Path], index: _Walk) -> list[Path]:
    """The chunks up to the first that does not end with what the index has before the next one's start."""
    for count, (chunk, following) in enumerate(zip(chunks, chunks[1:]), 1):
        start = next((header.timestamp for header in walk(following) if header.kind != _CONFIGURE), None)
        places = np.flatnonzero(index.times == np.uint64(start or 0))
        before = int(index.times[places[0] - 1]) if len(places) else None
        if before is None and index.end_run is None:  # the index itself ends sooner
            break
        if before is None or not (ends_with(chunk, before) or before in _walk(chunk).times[-1:]):
            return chunks[:count]
    return []


def _sound_part(
    streams: list[str], files: list[Path], walks: list[_Walk], cut: list[_Walk], request: Request
) -> RunFiles:
    # psana makes an event of each datagram that repeats a timestamp within its stream.
    events = np.sort(np.concatenate([found.events for found in walks]), kind="stable")
    events = events[np.r_[True, events[1:] != events[:-1]][: len(events)]]  # np.unique is far slower
    copies = np.ones(len(events), np.int32)
    for found in walks:
        np.maximum(
            copies,
            np.bincount(events.searchsorted(found.events), minlength=len(events)),
            out=copies,
            casting="unsafe",
        )
    repeated, fault = frozenset(events[copies > 1].tolist()), None
    worst = min(cut, key=lambda found: found.events.max(initial=0), default=None)
    sound = (
        len(events) if worst is None else int(events.searchsorted(worst.events.max(initial=0), side="right"))
    )
    count, later_fault = int(copies[:sound].sum()), None
    if worst is not None:
        fault = f"{worst.path} {worst.problem} after event {count}" + (
            f" (timestamp {events[sound - 1]})" if count else ""
        )
    if request.max_shots and request.max_shots <= count:
        count, later_fault, fault = request.max_shots, fault, None
    if fault and not (request.sound_part and count):
        raise InputError(
            f"{fault}; restore the file" + f", or read those with --max-shots {count}" * bool(count)
        )
    last = int(events.repeat(copies)[:count].max(initial=0))
    steps = {found.path: [step for step in found.steps if step.timestamp <= last] for found in walks}
    return RunFiles(streams, files, count, repeated, fault, later_fault, step_headers=steps)


def _why_missing(address: RunAddress, stem: str, being_written: bool) -> str:
    run, folder = f"run {address.runs[0]} of {address.experiment}", address.folder
    if not folder.is_dir():
        return f"there is no folder {folder} for {run}; check exp=, or name the folder with dir="
    if being_written:
        return f"{run} is still being written to {folder}; try again when it is whole"
    if any(folder.glob(f"{stem}-s*.xtc2")):
        return (
            f"{run} has no index in {folder / 'smalldata'}; have its .smd.xtc2 files restored, "
            "or make one for each stream with psana's smdwriter"
        )
    present = sorted({path.name.rsplit("-s", 1)[0] for path in folder.glob("*-r*-s*.xtc*")})
    return f"{run} is not in {folder}; the last runs there are: {', '.join(present[-8:]) or 'none'}"


def _check_start(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    if len(str(path)) > MAX_PATH_CHARS:
        raise InputError(
            f"psana cannot open paths of over {MAX_PATH_CHARS} characters, as {path} is; link its folder"
        )
    if not str(path).isprintable():
        raise InputError(f"psana cannot open {path}, whose name is not UTF-8; link it under another")
    if next(walk(path), (0, None))[1] != _CONFIGURE:
        raise InputError(
            f"{path} does not start as an xtc2 file does; it is damaged, or another kind of file"
        )


def _walk(path: Path, most: int | None = None) -> _Walk:
    events, end_run, largest = array("Q"), None, 0
    steps, times, problem = [], array("Q"), _Walk.problem
    for header in walk(path):
        timestamp, kind, size, _ = header
        largest = max(largest, size)
        times.append(timestamp)
        if events and timestamp < events[-1] and kind in (*_EVENTS, _END_RUN):
            # Either may be the garbled one. psana's event builder would fail on it.
            if len(events) < 2 or timestamp >= events[-2]:
                events.pop()
            end_run, problem = None, "has timestamps out of order"
            break
        if kind in _EVENTS:
            events.append(timestamp)
            end_run = None
            if len(events) == most:
                break
        elif kind == _BEGIN_STEP:
            steps.append(header)
        elif kind == _END_RUN:
            end_run = timestamp
    return _Walk(
        path, np.array(events, np.uint64), end_run, largest, steps, problem, np.array(times, np.uint64)
    )
