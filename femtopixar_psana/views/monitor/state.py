"""What a page shows. Nothing is kept for a viewer, who names a window and a start with each request."""

from __future__ import annotations

import json
import secrets
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...core.formatting import format_duration
from ...core.head import time_label
from ...core.status import ADVICE, Status
from ..verdict import BAD
from .history import LOST_SECONDS, PAUSE_SECONDS, History, dropped_share
from .messages import RUN_ENDED, Batch, RunBegins, Stop
from .summary import IDLE, Banner, Summary, in_the_past, summarise
from .trends import trends_of
from .window import FEWEST_FRAMES, MOST_FRAMES, USUAL_FRAMES, checked_window

FRESH_SECONDS = 0.2
NOW = "now"


class Known(NamedTuple):
    """`history` may be of the run before `run`, until that one's first event."""

    run: RunBegins
    history: History | None
    stop: Stop | None


class MonitorState:
    """One thread posts to it, and any may read it. No reader holds up the one that posts."""

    def __init__(
        self, title: str, window: int = USUAL_FRAMES, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._title, self._window, self._clock = title, window, clock
        self._known = Known(RunBegins(), None, None)
        self._name = secrets.token_hex(4)  # a page may outlive the monitor that numbered its frames
        self._shared_json = lru_cache(maxsize=16)(self._json)

    def post(self, message: RunBegins | Batch | Stop) -> None:
        run, history, stop = self._known
        if isinstance(message, Stop):
            self._known = Known(run, history, message)
        elif isinstance(message, RunBegins):
            waiting = Stop("Waiting for the first event.", stop.fault if stop else history is not None)
            self._known = Known(message, history, waiting)
        else:
            if history is None or history.run is not run:
                history = History(run, message.rows[:0], history.frames if history else 0)
            self._known = Known(run, history.extended(message, self._clock()), None)

    def as_json(self, window: str = "", since: str = "") -> bytes:
        """`since` is `NOW`, or that of an earlier answer. Viewers who chose alike share an answer."""
        history, (name, _, frame) = self._known.history, since.partition("-")
        first = int(frame) if name == self._name and frame.isdecimal() else 0
        if since == NOW and history:
            first = history.frames
        frames = checked_window(window) if window else self._window
        return self._shared_json(frames, first, self._clock() // FRESH_SECONDS)

    def _json(self, window: int, since: int, _moment: float) -> bytes:
        (run, history, stop), now = self._known, self._clock()
        run = history.run if history else run
        kinds = ["simulated data"] * run.simulated + ["replay of a finished run"] * run.replay
        state = {
            "title": self._title,
            "kind": f"({', '.join(kinds)})" * bool(kinds),
            "time_label": time_label(run.head),
            "window": window,
            "window_limits": {"min": FEWEST_FRAMES, "max": MOST_FRAMES},
            "since": f"{self._name}-{since}",
            "total": history.frames if history else 0,
        }
        if history and len(history.rows):
            state |= _of_frames(history, stop, window, since, now)
        else:
            banner = _silence(history, stop, now, "yet")._asdict()
            state |= {"banner": banner, "live": False, "numbers": [], "covers": "", "counts": ""}
        return json.dumps(state, default=_listed, separators=(",", ":")).encode()


def _of_frames(history: History, stop: Stop | None, window: int, since: int, now: float) -> dict[str, Any]:
    rows, run = history.rows, history.run
    afresh = min(len(rows) + since - history.frames, len(rows))
    plotted = max(0, len(rows) - window, afresh)
    first, event = max(
        (len(rows) - window, ""),
        history.last_interruption(),
        (afresh, "since you started afresh"),
        key=lambda s: s[0],
    )
    summary = Summary(Banner(IDLE, "No frame since you started afresh."), [])
    if first < len(rows):
        summary = summarise(rows[first:], run)
    age_s = now - rows["arrival"][-1]
    live = bool(not stop and age_s <= history.patience_s and history.behind_s <= PAUSE_SECONDS)
    banner = summary.banner
    if not live:
        banner = in_the_past(summary, *_silence(history, stop, now, f"for {format_duration(round(age_s))}"))
    state = {
        "banner": banner._asdict(),
        "live": live,
        "numbers": [(name, value if live else "") for name, value in summary.numbers],
        "covers": _covers(history, rows[first:], event),
        "counts": _counts(history, now) if live else "",
    }
    if picture := history.picture:
        picture_age_s = now - picture["arrival"]
        fresh = bool(live and picture_age_s <= history.patience_s + 1)
        state["picture"] = picture | {"age_s": picture_age_s + history.behind_s, "live": fresh}
    if plotted < len(rows):
        trends = trends_of(rows[plotted:], history.frames, window, run.head)
        state["history"] = trends | {"counted_x": first - len(rows), "age_s": age_s + history.behind_s}
    return state


def _silence(history: History | None, stop: Stop | None, now: float, how_long: str) -> Banner:
    if stop == RUN_ENDED:
        return Banner(IDLE, RUN_ENDED.sentence)
    if stop:
        return Banner(BAD if stop.fault else IDLE, f"No data {how_long}.", stop.sentence)
    if history is None:
        return Banner(IDLE, f"No data {how_long}.")
    if now - history.event_arrival > LOST_SECONDS / 2:
        return Banner(BAD, f"No data {how_long}.")
    if history.behind_s > PAUSE_SECONDS:
        headline = f"The analysis is {format_duration(round(history.behind_s))} behind the run."
        return Banner(BAD, headline, "Start the monitor again to skip ahead, or use shared memory.")
    return Banner(BAD, f"No frame {how_long}.", f"Events still come, but {ADVICE[Status.NO_FRAME]}.")


def _covers(history: History, rows: np.ndarray, event: str) -> str:
    if not len(rows):
        return ""
    span = format_duration(round(np.ptp(rows["arrival"]), 1))
    text = f"Statistics of the last {len(rows):,} frames ({span})" + f", {event}" * bool(event) + "."
    step, steps = int(rows["step"][-1]), history.run.steps
    if step > 0 or len(steps) > 1:
        variables = ", ".join(f"{name} = {value}" for name, value in steps.get(step, {}).items())
        text += f" Scan step {step}" + f": {variables}" * bool(variables) + "."
    return text


def _counts(history: History, now: float) -> str:
    rate_hz, dropped = history.rate_hz(now), dropped_share(history.timestamps)
    rate = f", now at {rate_hz:.3g} Hz" * bool(np.isfinite(rate_hz))
    return f"{history.frames:,} frames so far{rate}; {dropped:.1%} of the events are dropped."


def _listed(values: np.ndarray) -> list:
    """JSON has no NaN; a masked value becomes null."""
    return (
        np.ma.masked_invalid(values.astype(float).round(3)) if values.dtype.kind == "f" else values
    ).tolist()
