"""A run's latest frames, in bounded memory, and what their times tell."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

import numpy as np

from ...core.formatting import format_duration
from ...core.status import Status
from .messages import Batch, RunBegins
from .window import MOST_FRAMES

LOST_SECONDS = 3.0  # longer than a beam of 1 Hz leaves the screen empty
LOST_FRAMES = 5  # so that one flagged frame of a slow camera is no loss
PAUSE_SECONDS = 10.0  # longer than the bursts in which a run is written
SLOWEST_PERIOD_SECONDS, MISSED_PERIODS, TIMED_FRAMES = 10.0, 3, 20
RATE_SECONDS = 5.0
KEPT_EVENTS = 5000
LONGEST_DROP_NS = 2e9  # a longer gap is a pause


@dataclass(frozen=True, eq=False)
class History:
    """It never changes, so any thread may read it. `frames` counts those of earlier runs too.

    `lags_s` are the least and the latest of a frame's arrival less its timestamp.
    """

    run: RunBegins
    rows: np.ndarray
    frames: int
    event_arrival: float = -inf
    timestamps: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    picture: dict[str, Any] | None = None
    lags_s: tuple[float, float] = (inf, inf)

    def extended(self, batch: Batch, now: float) -> History:
        rows, lags_s = self.rows, self.lags_s
        if len(batch.rows):
            # Joining bytes is far quicker than joining each field.
            parts = rows[-MOST_FRAMES:].view(np.uint8), batch.rows.view(np.uint8)
            rows = np.concatenate(parts).view(rows.dtype)[-MOST_FRAMES:]
            lag_s = float(rows["arrival"][-1] - _nanoseconds(rows["timestamp"][-1]) / 1e9)
            lags_s = min(lags_s[0], lag_s), lag_s
        return replace(
            self,
            rows=rows,
            frames=self.frames + len(batch.rows),
            event_arrival=now,
            timestamps=np.concatenate([self.timestamps, batch.timestamps])[-KEPT_EVENTS:],
            picture=batch.picture or self.picture,
            lags_s=lags_s,
        )

    @property
    def patience_s(self) -> float:
        """How long the latest frame is current: longer for a slow camera."""
        gaps = np.diff(self.rows["arrival"][-TIMED_FRAMES:])
        period = min(float(np.median(gaps)), SLOWEST_PERIOD_SECONDS) if len(gaps) else 0.0
        return max(LOST_SECONDS, MISSED_PERIODS * period)

    @property
    def behind_s(self) -> float:
        """Shared memory drops what the analysis cannot take, but a run that is being written piles it up."""
        return self.lags_s[1] - self.lags_s[0] if self.run.growing and len(self.rows) else 0.0

    def rate_hz(self, now: float) -> float:
        arrivals = self.rows["arrival"]
        recent = arrivals[arrivals >= now - max(RATE_SECONDS, self.patience_s)]
        return float((len(recent) - 1) / np.ptp(recent)) if len(recent) and np.ptp(recent) else np.nan

    def last_interruption(self) -> tuple[int, str]:
        """The row with which the present state of things began, and what happened there.

        Shots from either side of a step, a pause or a loss of all usable shots make no mean together.
        """
        arrivals, starts = self.rows["arrival"], [(0, "since the first frame")]
        pauses = np.flatnonzero(np.diff(arrivals) > max(PAUSE_SECONDS, self.patience_s))
        starts += [(row + 1, "since a pause in the data") for row in pauses[-1:].tolist()]
        steps = np.flatnonzero(np.diff(self.rows["step"]))
        starts += [(row + 1, "since this step began") for row in steps[-1:].tolist()]
        for first, last in self._losses()[-1:]:
            if last < len(arrivals) - 1:
                starts.append((last + 1, "since usable shots came back"))
            else:  # it goes on, and its reason may have changed
                recent = min(arrivals.searchsorted(arrivals[-1] - LOST_SECONDS), len(arrivals) - LOST_FRAMES)
                lost = format_duration(round(arrivals[-1] - arrivals[first]))
                starts.append((recent, f"with no usable shot for {lost}"))
        row, event = max(starts, key=lambda start: start[0])
        return int(row), event

    def _losses(self) -> np.ndarray:
        """(losses, 2): the first and the last row of each long stretch without a usable shot."""
        usable, arrivals = np.flatnonzero(self.rows["status"] == Status.OK), self.rows["arrival"]
        spans = np.column_stack([np.r_[0, usable + 1], np.r_[usable, len(arrivals)] - 1])
        spans = spans[spans[:, 1] - spans[:, 0] + 1 >= LOST_FRAMES]
        return spans[arrivals[spans[:, 1]] - arrivals[spans[:, 0]] > LOST_SECONDS]


def dropped_share(timestamps: np.ndarray) -> float:
    """From the gaps between psana's timestamps; the shortest usual gap is taken for the beam's period."""
    gaps_ns = np.diff(_nanoseconds(timestamps))
    gaps_ns = gaps_ns[(gaps_ns > 0) & (gaps_ns < LONGEST_DROP_NS)]
    return (
        max(0.0, 1 - len(gaps_ns) / np.rint(gaps_ns / np.quantile(gaps_ns, 0.1)).sum())
        if len(gaps_ns)
        else 0.0
    )


def _nanoseconds(timestamps: np.ndarray) -> np.ndarray:
    return (timestamps >> 32) * 10**9 + (timestamps & 0xFFFFFFFF)
