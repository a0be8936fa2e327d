"""A lasing run's mean power, and with it the zero level: equation 13 of docs/method.md.

S1 gives its shape, but no level: the beam's energy drifts by as much as the bunch loses.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import torch
from torch import Tensor

from ...common.curves import ROOT_TWO_PI, matern
from ..lasing_mode import ends_of, in_weaker_end
from .levels import AGREEMENT_SIGMAS, ENDS, Level
from .reference import Seen, WholeReference, centred

# The prior: loss follows the added variance, to within this share, over this share of the bunch's core.
LAW_SCATTER, LAW_LENGTH = 0.4, 0.3
ROUGH_SHARE, ROUGH_LENGTH = 0.2, 0.04  # likewise, for what horns and edges add to that
LEAST_VARIANCE = 0.03  # of the mean one: a slice that shows none may still lose so much
END_ERROR = 1.25  # of what the law says that the weaker end loses
JUMPS = 0.0, 0.5, 1.5, 5.0  # of the reference between the runs beyond its usual drift, in a shot's sigmas
JUMP_SURPRISE = 6.0  # each is that much less likely than the one before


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

    def without_gain_in(self, bins: Tensor) -> MeanPower:
        """The moments once it is known that these bins (bins) lose energy, and gain none."""
        shared = self.covariance @ bins
        sigma = (shared @ bins).sqrt()
        above = self.power_gw @ bins / sigma
        hazard = (-(above**2) / 2 - torch.special.log_ndtr(above)).exp() / ROOT_TWO_PI
        covariance = self.covariance - torch.outer(shared, shared) / sigma**2 * hazard * (hazard + above)
        return replace(self, power_gw=self.power_gw + shared / sigma * hazard, covariance=covariance)


def fit_mean_power(reference: WholeReference, seen: Seen, levels: Sequence[Level], loss: Tensor) -> MeanPower:
    """With the first level that the images allow. A dump or a monitor that was retuned contradicts them.

    `loss` (shots) goes as each shot's mean loss.
    """
    template, modes = reference.inpainter.reference.template, reference.drifting_modes
    # Each shot is shifted by its own mean loss, and short bunches lose more.
    current_ka = loss.clamp(min=0) @ seen.current_ka / loss.clamp(min=0).sum()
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
    best = by_ends = min(choices, key=attrgetter("surprise"))
    for level in levels:
        given = min((choice.given(level, template.step_fs) for choice in choices), key=attrgetter("surprise"))
        if given.surprise <= by_ends.surprise + AGREEMENT_SIGMAS**2:
            best = given
            break
    for end in ends_of(current_ka):
        best = best.without_gain_in(end.double())
    return best
