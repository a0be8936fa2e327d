"""What the screen and the gas monitor say that a lasing run's mean energy is."""

from __future__ import annotations

from math import hypot
from typing import NamedTuple

import torch
from torch import Tensor

from ..zero_level import LEAST_CORRELATION
from .reference import Seen, WholeReference
from .screen import usual

SCREEN, MONITOR, ENDS = "beam energy", "gas monitor's mean", "ends"
FEWEST_SHOTS = 20
# Shares of the level. Each instrument's calibration is left out: it scales all results alike.
TAIL_ERROR = 0.007  # for electrons too faint to be seen on the screen
MONITOR_ERROR = 0.01
AGREEMENT_SIGMAS = 3.5
FOLLOWING_SIGMAS = 5.0  # of the correlation with a monitor that sees this light


class Level(NamedTuple):
    source: str
    total_uj: float
    error_uj: float


def levels_of(reference: WholeReference, seen: Seen, gem_uj: Tensor, others_uj: float) -> list[Level]:
    """In the order in which they are trusted. `others_uj` is the error of other bunches' part in `gem_uj`."""
    levels = []
    if reference.screen and len(total_uj := seen.total_uj[usual(seen.total_uj)]) >= FEWEST_SHOTS:
        charge_pc = float(seen.current_ka.sum(1).mean()) * reference.inpainter.reference.template.step_fs
        error_mev = hypot(reference.screen.noise_mev / len(total_uj) ** 0.5, reference.screen.drift_mev)
        mean_uj = float(total_uj.mean())
        levels.append(Level(SCREEN, mean_uj, hypot(charge_pc * error_mev, TAIL_ERROR * mean_uj)))
    if without_gain(gem_uj, seen.added_mev2) is not None:
        # Shots without a reading may be weaker or stronger than the rest.
        read = usual(gem_uj)
        mean_uj = float(gem_uj[read].mean() * seen.added_mev2.mean() / seen.added_mev2[read].mean())
        levels.append(Level(MONITOR, mean_uj, hypot(MONITOR_ERROR * mean_uj, others_uj)))
    return levels


def after_a_change(levels: list[Level], before_uj: float) -> list[Level]:
    """For a run whose mean energy is `before_uj` by the earlier law.

    A change of that law moves both levels alike. One that moves alone may have been retuned instead.
    """
    if len(levels) == 2:
        (_, first_uj, first_error), (_, second_uj, second_error) = levels
        if abs(first_uj - second_uj) <= AGREEMENT_SIGMAS * hypot(first_error, second_error):
            return levels
    wider = [each._replace(error_uj=hypot(each.error_uj, each.total_uj - before_uj)) for each in levels]
    return sorted(wider, key=lambda each: abs(each.total_uj - before_uj))


def without_gain(gem_uj: Tensor, totals: Tensor) -> Tensor | None:
    """The readings (shots) on the scale of our totals, if they follow those."""
    read = usual(gem_uj)
    if read.sum() < FEWEST_SHOTS:
        return None
    correlation = torch.stack([gem_uj, totals])[:, read].corrcoef()[0, 1]
    follows = correlation > min(LEAST_CORRELATION, FOLLOWING_SIGMAS / float(read.sum()) ** 0.5)
    return gem_uj * totals[read].mean() / gem_uj[read].mean() if follows else None
