"""The dots and lines of the page's history plots."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core.status import Status
from ..losses import BAD_LOSS, count_statuses, main_loss
from ..numbers import detect, numbers_of
from .summary import pulse_names

MOST_DOTS, STRETCHES, SHORTEST_STRETCH = 1200, 20, 30
OF_LIGHT = {"duration": "duration_fs", "ratio": "pulse_ratio", "delay": "delay_fs"}


def trends_of(rows: np.ndarray, frames: int, window: int, head: str) -> dict[str, Any]:
    """`rows` end with frame number `frames`. Each stretch is tested by itself for what is only noise.

    Stretches and dots go by the frames' numbers, so that nothing shimmers as it scrolls.
    """
    numbers, pulses = np.arange(frames - len(rows), frames) + 1, rows["pulse_energy_uj"].shape[1]
    new_step = np.flatnonzero(np.diff(rows["step"])) + 1
    starts = np.flatnonzero(numbers[1:] % max(SHORTEST_STRETCH, window // STRETCHES) == 0) + 1
    stretches = np.split(np.arange(len(rows)), np.union1d(starts, new_step[-STRETCHES:]))
    energy_uj, dots, lines = np.full((len(stretches), pulses), np.nan), {}, {}
    for name in OF_LIGHT:
        dots[name], lines[name] = np.full(len(rows), np.nan), np.full(len(stretches), np.nan)
    for place, own in enumerate(stretches):
        usable = own[rows["status"][own] == Status.OK]
        if not len(usable) or main_loss(count_statuses(rows["status"][own]))[0] >= BAD_LOSS:
            continue
        shots: Any = rows[usable]
        seen, found = detect(shots), numbers_of(shots)
        if found.pulses is not None:
            energy_uj[place] = shots["pulse_energy_uj"].mean(0)
        for name, chosen, estimate in (
            ("duration", seen.lasing, found.duration_fs),
            ("ratio", seen.paired, found.ratio),
            ("delay", seen.paired, found.delay_fs),
        ):
            dots[name][usable[chosen]] = shots[OF_LIGHT[name]][chosen]
            lines[name][place] = estimate.value if estimate else np.nan
    drawn = numbers % -(-len(rows) // MOST_DOTS) == 0
    series = {
        "energy": [
            {"label": label, "dots": rows["pulse_energy_uj"][drawn, pulse], "trend": energy_uj[:, pulse]}
            for pulse, label in enumerate(pulse_names(pulses, head))
        ]
    }
    for name in OF_LIGHT if pulses > 1 else ["duration"]:
        series[name] = [{"label": "", "dots": dots[name][drawn], "trend": lines[name]}]
    x = numbers - frames
    return {
        "series": series,
        "first_x": -len(rows),
        "dots_x": x[drawn],
        "trend_x": np.array([x[own].mean() for own in stretches]),
        "steps_x": x[new_step[-STRETCHES:]],
    }
