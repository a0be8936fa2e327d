"""The process that reads and analyses. It sends small messages, and never frames."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import cv2
import numpy as np
from numpy.lib.recfunctions import repack_fields

from ...analysis.analyzer import Analyzer
from ...core.shot import Shot
from ...core.status import Rejected, Status
from ...imaging.bunch import find_bunch
from ...imaging.slices import row_energy_mev, slice_bunch
from ...parallel.devices import claim

BATCH_SECONDS, PICTURE_SECONDS = 0.1, 0.2
PICTURE_SIDE_PX = 160
SCALARS = ["timestamp", "status", "pulse_energy_uj", "pulse_ratio", "delay_fs", "duration_fs", "pulse_count"]


@dataclass(frozen=True, eq=False)
class Batch:
    """`picture` is of the latest bunch, now and then."""

    rows: np.ndarray
    picture: dict[str, Any] | None


def run_feed(analyzer: Analyzer, shots: Iterable[Shot], batch_shots: int, sink: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server takes it, and ends this process
    claim(analyzer.device)
    shots, parent, picture_due = iter(shots), os.getppid(), 0.0
    while os.getppid() == parent and (batch := _for_a_moment(shots, batch_shots)):
        rows, picture = analyzer.analyze(batch), None
        if time.monotonic() >= picture_due and (picture := _latest_picture(analyzer, batch, rows)):
            picture_due = time.monotonic() + PICTURE_SECONDS
        sink.send(Batch(repack_fields(rows[SCALARS]), picture))


def paced(shots: Iterable[Shot], rate_hz: float) -> Iterator[Shot]:
    began = time.monotonic()
    for number, shot in enumerate(shots):
        time.sleep(max(0.0, began + number / rate_hz - time.monotonic()))
        yield shot


def _for_a_moment(shots: Iterator[Shot], most: int) -> list[Shot]:
    batch, due = [], time.monotonic() + BATCH_SECONDS
    for shot in shots:
        batch.append(shot)
        if len(batch) == most or time.monotonic() >= due:
            break
    return batch


def _latest_picture(analyzer: Analyzer, batch: list[Shot], rows: np.ndarray) -> dict[str, Any] | None:
    for shot, row in zip(reversed(batch), rows[::-1]):
        with suppress(Rejected):
            bunch = find_bunch(shot, analyzer.dark)
            rows_px, columns_px = (min(side, PICTURE_SIDE_PX) for side in bunch.counts.shape)
            small = cv2.resize(
                np.ascontiguousarray(bunch.counts), (columns_px, rows_px), interpolation=cv2.INTER_AREA
            )
            time_fs, energy_mev = slice_bunch(bunch).time_fs, row_energy_mev(bunch)
            return {
                "image": (99 * small / small.max()).clip(0).astype(np.uint8),
                "time_fs": np.linspace(time_fs[0], time_fs[-1], columns_px),
                "energy_mev": np.linspace(energy_mev[0], energy_mev[-1], rows_px),
                "axis_fs": analyzer.time_fs,
                "power_gw": row["power_gw"],
                "power_err_gw": row["power_err_gw"],
                "status": Status(row["status"]).label,
                "timestamp": str(row["timestamp"]),  # too long for a number in JavaScript
            }
    return None
