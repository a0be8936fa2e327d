"""A lasing run's mean power, and with it the zero level: equation 13 of docs/method.md.

S1 gives its shape, but no level: the beam's energy drifts by as much as the bunch loses.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import torch
from torch import Tensor

from ...common.curves import matern
from ..lasing_mode import in_weaker_end
from .reference import Seen, WholeReference, centred

SCREEN, MONITOR, ENDS = "beam energy", "gas monitor's mean", "ends"
# The prior: loss follows the added variance, to within this share, over this share of the bunch's core.
LAW_SCATTER, LAW_LENGTH = 0.4, 0.3
ROUGH_SHARE, ROUGH_LENGTH = 0.2, 0.04  # likewise, for what horns and edges add to that
LEAST_VARIANCE = 0.03  # of the mean one: a slice that shows none may still lose so much
END_ERROR = 1.25  # of what the law says that the weaker end loses
JUMPS = 0.0, 0.5, 1.5, 5.0  # of the reference between the runs beyond its usual drift, in a shot's sigmas
JUMP_SURPRISE = 6.0  # each is that much less likely than the one before
AGREEMENT_SIGMAS = 3.5


class Level(NamedTuple):
    """A measurement of the run's mean energy."""

    source: str
    total_uj: float
    error_uj: float


@dataclass(frozen=True, eq=False)
class MeanPower:
    """`surprise` is minus twice the logarithm of the evidence."""

    power_gw: Tensor
    covariance: Tensor
    surprise: float
    source: str = ENDS

    def given(self, level: Level, step_fs: float) -> MeanPower:
        shared = self.covariance.sum(1) * step_fs
        variance = shared.sum() * step_fs + level.error_uj**2
        apart_uj = level.total_uj - self.power_gw.sum() * step_fs
        return MeanPower(
            self.power_gw + shared * apart_uj / variance,
            self.covariance - torch.outer(shared, shared) / variance,
            self.surprise + float(apart_uj**2 / variance),
            level.source,
        )


def fit_mean_power(reference: WholeReference, seen: Seen, levels: Sequence[Level]) -> MeanPower:
    """With the first level that the images allow. A dump or a monitor that was retuned contradicts them."""
    template, modes = reference.inpainter.reference.template, reference.drifting_modes
    # Each shot is shifted by its own mean loss, and short bunches lose more.
    current_ka = seen.added_mev2.clamp(min=0) @ seen.current_ka / seen.added_mev2.clamp(min=0).sum()
    mean_gw, added = seen.loss_gw.mean(0), seen.added.mean(0)
    added = added * current_ka.sum() / added.sum()
    shape, (first, last) = centred(added, current_ka), template.core_fs
    envelope = LAW_SCATTER * (added.clamp(min=0) + LEAST_VARIANCE * current_ka)
    everywhere = END_ERROR * in_weaker_end(added, current_ka) * current_ka
    apart = (template.time_fs[:, None] - template.time_fs) / (last - first)
    correlation = matern(apart / LAW_LENGTH) + ROUGH_SHARE**2 * matern(apart / ROUGH_LENGTH)
    prior = 100 * torch.outer(added, added) + torch.outer(everywhere, everywhere)
    prior = (shape @ mean_gw / shape.square().sum()) ** 2 * (
        prior + torch.outer(envelope, envelope) * correlation
    )

    shared = centred(prior, current_ka)
    known = centred(shared.T, current_ka) + (seen.loss_gw.T.cov() + reference.covariance) / (
        2 * len(seen.loss_gw)
    )
    choices = []
    for number, jump in enumerate(JUMPS):
        covariance = known + modes.T * (reference.drift + jump**2) @ modes
        gain = torch.linalg.solve(covariance, shared.T).T
        surprise = mean_gw @ torch.linalg.solve(covariance, mean_gw) + covariance.logdet()
        choices.append(
            MeanPower(gain @ mean_gw, prior - gain @ shared.T, float(surprise) + JUMP_SURPRISE * number)
        )
    by_ends = min(choices, key=attrgetter("surprise"))
    for level in levels:
        best = min((choice.given(level, template.step_fs) for choice in choices), key=attrgetter("surprise"))
        if best.surprise <= by_ends.surprise + AGREEMENT_SIGMAS**2:
            return best
    return by_ends
