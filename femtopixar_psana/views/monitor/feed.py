"""The process that reads and analyses. It sends small messages, and never whole frames."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Iterable, Iterator
from math import inf
from multiprocessing.connection import Connection

import numpy as np

from ...analysis.analyzer import Analyzer
from ...core.columns import columns_of
from ...core.shot import Shot
from ...core.status import Status
from ...parallel.devices import claim
from .history import LOST_SECONDS
from .messages import Batch
from .pictures import picture_of

BATCH_SECONDS, PICTURE_SECONDS = 0.1, 0.2


def run_feed(analyzer: Analyzer, shots: Iterable[Shot], batch_frames: int, sink: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server takes it, and ends this process
    claim(analyzer.device)
    parent = os.getppid()
    for batch in batches(analyzer, shots, batch_frames):
        if os.getppid() != parent:
            return
        sink.send(batch)


def batches(analyzer: Analyzer, shots: Iterable[Shot], most_frames: int) -> Iterator[Batch]:
    """An event without a frame gives its timestamp, and costs nothing more."""
    shots, pictured, bunch_seen = iter(shots), -inf, -inf
    while True:
        timestamps, frames, arrivals = _for_a_moment(shots, most_frames)
        if not timestamps:
            return
        rows, picture, shown = analyzer.analyze(frames), None, None
        with_bunch = np.flatnonzero(rows["status"] != Status.NO_BUNCH).tolist()
        if with_bunch:
            shown, bunch_seen = with_bunch[-1], arrivals[with_bunch[-1]]
        elif frames and arrivals[-1] - bunch_seen > LOST_SECONDS:  # a dropped shot must not blink the screen
            shown = len(frames) - 1
        if shown is not None and arrivals[shown] - pictured >= PICTURE_SECONDS:
            pictured = arrivals[shown]
            picture = picture_of(frames[shown], rows[shown], analyzer) | {"arrival": pictured}
        yield Batch(without_profiles(rows, arrivals), np.array(timestamps, np.int64), picture)


def without_profiles(rows: np.ndarray, arrivals: Iterable[float]) -> np.ndarray:
    names = ["timestamp", *(each.name for each in columns_of(rows.dtype) if "bin" not in each.per)]
    small = np.empty(len(rows), [("arrival", float), *((name, rows.dtype[name]) for name in names)])
    small[names], small["arrival"] = rows[names], arrivals
    return small


def paced(shots: Iterable[Shot], frames_hz: float) -> Iterator[Shot]:
    began, frames = time.monotonic(), 0
    for shot in shots:
        if _has_frame(shot):
            time.sleep(max(0.0, began + frames / frames_hz - time.monotonic()))
            frames += 1
        yield shot


def _has_frame(shot: Shot) -> bool:
    return shot.image is not None or shot.status == Status.BAD_FRAME


def _for_a_moment(shots: Iterator[Shot], most_frames: int) -> tuple[list[int], list[Shot], list[float]]:
    """Each frame has its own time of arrival, as a pause of the DAQ may fall within a batch."""
    timestamps, frames, arrivals, due = [], [], [], time.monotonic() + BATCH_SECONDS
    for shot in shots:
        now = time.monotonic()
        timestamps.append(shot.timestamp)
        if _has_frame(shot):
            frames.append(shot)
            arrivals.append(now)
        if len(frames) == most_frames or now >= due:
            break
    return timestamps, frames, arrivals
