"""What the page shows: the latest shots, in bounded memory."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.status import Status
from ..verdict import clear_shots, count_statuses, main_loss
from .feed import Batch

KEPT_SHOTS, JUDGED_SHOTS = 1200, 240
RATE_SECONDS, SILENT_SECONDS, FRESH_SECONDS = 5.0, 3.0, 0.1
ALARM_LOSS = 0.3
LONGEST_DROP_NS = 2e9  # a longer gap is a pause


class MonitorState:
    """One thread posts to it, and any may read it."""

    def __init__(self, title: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._title, self._clock, self._lock = title, clock, threading.Lock()
        self._rows: np.ndarray | None = None
        self._arrivals = np.empty(0)
        self._picture: dict[str, Any] | None = None
        self._total, self._remark, self._simulated = 0, "", False
        self._page, self._page_time = b"", -np.inf

    def post(self, batch: Batch) -> None:
        with self._lock:
            rows = batch.rows if self._rows is None else np.concatenate([self._rows, batch.rows])
            self._rows, self._picture = rows[-KEPT_SHOTS:], batch.picture or self._picture
            self._arrivals = np.append(self._arrivals, [self._clock()] * len(batch.rows))[-KEPT_SHOTS:]
            self._total, self._remark = self._total + len(batch.rows), ""

    def remark(self, sentence: str) -> None:
        """Why no data come."""
        self._remark = sentence

    def mark_simulated(self, simulated: bool) -> None:
        self._simulated = simulated

    def as_json(self) -> bytes:
        """Made anew a few times a second at most, however many browsers ask."""
        with self._lock:
            if self._clock() - self._page_time >= FRESH_SECONDS:
                self._page = json.dumps(self._state(), default=_listed).encode()
                self._page_time = self._clock()
            return self._page

    def _state(self) -> dict[str, Any]:
        state = {
            "title": self._title,
            "simulated": self._simulated,
            "total": self._total,
            "picture": self._picture,
        }
        if self._rows is None:
            return state | {"alarm": f"No data yet. {self._remark}".strip()}
        rows, ages = self._rows, self._clock() - self._arrivals
        loss, reason = main_loss(count_statuses(rows["status"][-JUDGED_SHOTS:]))
        alarm = f"{loss:.0%} of the latest shots are flagged. {reason}" if loss >= ALARM_LOSS else ""
        if ages[-1] > SILENT_SECONDS or self._remark:
            alarm = f"No data for {ages[-1]:.0f} s. {self._remark}".strip()
        good, clear = rows["status"] == Status.OK, clear_shots(rows)
        span = min(RATE_SECONDS, ages[0])
        return state | {
            "alarm": alarm,
            "rate_hz": int(np.count_nonzero(ages < span)) / max(span, 1e-3),
            "dropped": dropped_share(rows["timestamp"]),
            "usable": float(good[-JUDGED_SHOTS:].mean()),
            "clear": float(clear.sum() / max(good.sum(), 1)),
            "shot": np.arange(self._total - len(rows), self._total),
            "energy_uj": rows["pulse_energy_uj"].T,
            "ratio": np.where(clear, rows["pulse_ratio"], np.nan),
            "delay_fs": np.where(clear, rows["delay_fs"], np.nan),
            "duration_fs": np.where(rows["pulse_count"] > 0, rows["duration_fs"], np.nan),
        }


def dropped_share(timestamps: np.ndarray) -> float:
    """From the gaps between psana's timestamps; the shortest usual gap is taken for the beam's period."""
    gaps_ns = np.diff((timestamps >> 32) * 10**9 + (timestamps & 0xFFFFFFFF))
    gaps_ns = gaps_ns[(gaps_ns > 0) & (gaps_ns < LONGEST_DROP_NS)]
    return (
        max(0.0, 1 - len(gaps_ns) / np.rint(gaps_ns / np.quantile(gaps_ns, 0.1)).sum())
        if len(gaps_ns)
        else 0.0
    )


def _listed(values: np.ndarray) -> list:
    """JSON has no NaN; a masked value becomes null."""
    return (
        np.ma.masked_invalid(values.astype(float).round(3)) if values.dtype.kind == "f" else values
    ).tolist()
