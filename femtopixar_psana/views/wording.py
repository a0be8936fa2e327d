"""A run's numbers in sentences."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ..core.status import Status
from .losses import count_bunches
from .numbers import Numbers

NEARLY_ALL = 0.9
_PULSES = {1: "One pulse", 2: "Two pulses", 3: "Three pulses"}


def percent(share: float) -> str:
    """Never 0% for some, nor 100% for not all."""
    if 0 < share < 0.01:
        return f"{100 * share:.1g}%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def usable(counts: Counter[Status]) -> str:
    events, bunches = sum(counts.values()), count_bunches(counts)
    if bunches == events:
        return f"{counts[Status.OK]:,} of {events:,} shots are usable."
    frames = f"Of {events:,} events, {events - counts[Status.NO_FRAME]:,} have a frame"
    return f"{frames}, {bunches:,} show a bunch, and {counts[Status.OK]:,} are usable."


def headline(numbers: Numbers, steps: Sequence[Numbers]) -> str:
    """For a run that lases."""
    text = _pulses(numbers)
    name, word = ("duration_fs", "long") if numbers.pulses == 1 else ("delay_fs", "apart")
    if estimate := getattr(numbers, name):
        text += f", {estimate.value:.1f} fs {word}"
    elif span := _span(name, steps):
        text += f", {span} {word}"
    if numbers.lasing_share and numbers.lasing_share < NEARLY_ALL:
        text += f", above the noise in {percent(numbers.lasing_share)} of the shots"
    return text + f", over {len(steps)} steps" * bool(steps)


def answer(numbers: Numbers, steps: Sequence[Numbers]) -> list[str]:
    if not numbers.lasing_share:
        return []
    energies = " and ".join(str(each) for each in numbers.energy_uj if each)
    sentences = [
        f"{_pulses(numbers)}; {percent(numbers.lasing_share)} of the usable shots lase above the noise. "
        f"Mean energy over all usable shots: {energies} µJ."
    ]
    slots, real = len(numbers.energy_uj), sum(map(bool, numbers.energy_uj))
    if real < slots:
        empty = " and ".join(str(number) for number, each in enumerate(numbers.energy_uj, 1) if not each)
        sentences.append(f"The model looks for {slots} pulses, but finds only noise for number {empty}.")
    if real > (numbers.pulses or 0):
        sentences.append(f"It finds {real} in turn, but hardly a shot holds them all.")
    if numbers.ratio:
        sentences.append(f"Ratio of the mean energies, pulse 2 over pulse 1: {numbers.ratio}.")
    for name, label in (
        ("delay_fs", "Delay"),
        ("duration_fs", "Duration, from 10% to 90% of the energy and with the XTCAV's resolution"),
    ):
        if estimate := getattr(numbers, name):
            sentences.append(f"{label}: {estimate} fs; single shots scatter by {estimate.jitter:.1f} fs rms.")
        elif span := _span(name, steps):
            sentences.append(f"{label}: {span}, by step.")
    return sentences


def _pulses(numbers: Numbers) -> str:
    return _PULSES.get(numbers.pulses or 0, f"{numbers.pulses} pulses")


def _span(name: str, steps: Sequence[Numbers]) -> str:
    values = [estimate.value for step in steps if (estimate := getattr(step, name))]
    return f"{min(values):.1f} to {max(values):.1f} fs" if values else ""
