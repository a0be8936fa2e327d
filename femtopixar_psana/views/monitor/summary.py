"""The banner and the headline numbers, from the verdict on a viewer's window."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...core.head import NEGATIVE, UNKNOWN
from ...core.status import Status
from ..numbers import Numbers
from ..verdict import BAD, DOUBTFUL, GOOD, judge
from .messages import RunBegins

IDLE = "idle"
SEVERITY = [GOOD, IDLE, DOUBTFUL, BAD]
LATEST_BUNCHES = 240  # 2 s at 120 Hz


class Banner(NamedTuple):
    level: str
    headline: str
    detail: str = ""


class Summary(NamedTuple):
    """`numbers` are names and values, as they stand on the page."""

    banner: Banner
    numbers: list[tuple[str, str]]


def summarise(rows: np.ndarray, run: RunBegins) -> Summary:
    """A long window is slow to show a change, so its latest bunches are judged by themselves too."""
    verdict = latest = judge(rows, run.about)
    banner = Banner(
        verdict.level, f"{verdict.headline}.", " ".join([*verdict.warnings, *verdict.remarks[:1]])
    )
    bunches = np.flatnonzero(rows["status"] != Status.NO_BUNCH)
    if len(bunches) > LATEST_BUNCHES:
        latest = judge(rows[bunches[-LATEST_BUNCHES:]], run.about)
        if _badness(latest.level, latest.numbers) > _badness(verdict.level, verdict.numbers):
            headline = f"{latest.headline}, in the latest {LATEST_BUNCHES} bunches."
            banner = Banner(latest.level, headline, " ".join([*latest.warnings, *latest.remarks[:1]]))
    pulses = rows["pulse_energy_uj"].shape[1]
    whole, now = (_named(each.numbers, pulses, run.head) for each in (verdict, latest))
    return Summary(banner, [(name, whole[name] if now[name] else "") for name in whole])


def in_the_past(summary: Summary, level: str, why: str, more: str = "") -> Banner:
    """When no data come. An alarm stays, and the last numbers go into a sentence that calls them past."""
    last = summary.banner
    numbers = "; ".join(f"{name} = {value}" for name, value in summary.numbers if value)
    before = f"Before that: {last.headline}"
    headline, detail = (why, [more, before]) if last.level == GOOD else (f"{why} {before}", [more])
    detail += [last.detail, f"The last numbers: {numbers}." * bool(numbers)]
    return Banner(max(level, last.level, key=SEVERITY.index), headline, " ".join(filter(None, detail)))


def pulse_names(pulses: int, head: str) -> list[str]:
    first_to_arrive = 1 if head == NEGATIVE else pulses
    return [
        f"pulse {number}" + " (head)" * (head != UNKNOWN and number == first_to_arrive) if pulses > 1 else ""
        for number in range(1, pulses + 1)
    ]


def _badness(level: str, numbers: Numbers) -> tuple[int, int]:
    return SEVERITY.index(level), -(numbers.pulses or 0)


def _named(numbers: Numbers, pulses: int, head: str) -> dict[str, str]:
    energies = zip(pulse_names(pulses, head), numbers.energy_uj or (None,) * pulses)
    named = [(f"mean of {name}" if name else "mean energy", each, " µJ") for name, each in energies]
    if pulses > 1:
        named += [("ratio, 2 over 1", numbers.ratio, ""), ("median delay", numbers.delay_fs, " fs")]
    named += [("median duration", numbers.duration_fs, " fs")]
    return {name: f"{estimate}{unit}" if estimate else "" for name, estimate, unit in named}
