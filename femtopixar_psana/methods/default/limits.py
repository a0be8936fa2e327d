"""Which shots a model can vouch for, and the scores by which it is tested against a run."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ...core.status import Status
from ..common.columns import detection_threshold
from ..common.misfit import TOLERANCE, as_scores
from ..common.summary import CURRENT_TERMS, SPREAD_TERM, SummaryRange, small_sample_factor
from .estimator import Estimate, Estimator

PEAK_SIGMAS, NOISE_LEVEL = 5.5, 2.5  # the least limits
SPREAD_WEIGHT = 1.5  # so that a mean of about one sigma of a shot reaches the tolerance
SPOT_OVER_PULSE = 2.0  # a strong pulse excites a spot's filter as much as its own
MARGIN = 1.4  # on what 99% of held-out shots stay within


@dataclass(frozen=True, eq=False)
class Limits:
    """Set on lasing-off shots. They apply to what is left of a shot once its pulses are taken out."""

    summary_range: SummaryRange
    peak_sigmas: float
    noise_level: float
    detection_sigmas: float

    def judge(self, estimator: Estimator, estimate: Estimate, significance: Tensor) -> tuple[Tensor, Tensor]:
        """Each shot's status and scores, given its pulses' energies in sigmas (shots, P)."""
        summary = self.summary_range.residuals(estimator.template, estimate.without_pulses)
        outside = summary.abs() > 1
        # No pulse gives energy back, so such a mask lies on a feature that the model has not seen.
        odd = (estimate.noise_level > self.noise_level) | (significance < -PEAK_SIGMAS).any(1)
        noise = torch.where(odd, 1, estimate.robust_noise_level.clamp(min=1))
        pulse = estimate.responses[:, 2].amax(1)
        lases = (pulse > noise * self.peak_sigmas) | (summary[:, SPREAD_TERM] > 1)
        status = torch.where(odd | outside.any(1), Status.UNFAMILIAR_BUNCH, Status.OK)
        status = torch.where(lases & ~outside[:, :SPREAD_TERM].any(1), Status.UNMASKED_LASING, status)
        # A spot explains far more than a pulse could, on a usual bunch. A lesser one widens the error bars.
        limit = estimate.robust_noise_level.clamp(min=1) * self.peak_sigmas
        spot = estimate.spot_sigmas > SPOT_OVER_PULSE * pulse.maximum(limit)
        status = torch.where(spot & ~outside[:, :SPREAD_TERM].any(1), Status.CAMERA_FAULT, status)

        # Away from the pulses, and in the slots' times, only a whole sigma matters.
        weights = TOLERANCE + (1 - TOLERANCE) * estimator.filters.nearness
        slot_fs = estimator.template.time_fs[estimate.slot] - estimator.prior.slot_fs
        values = [
            (estimate.responses[:, :2] * weights).flatten(1),
            estimate.shape_scores,
            SPREAD_WEIGHT * summary[:, SPREAD_TERM, None],  # for lasing all along
            TOLERANCE * slot_fs @ estimator.slot_whitening.T,
            TOLERANCE * estimate.noise_level.log2().clamp(min=0)[:, None],
        ]
        # Another charge or length says all there is to say about a shot.
        comparable = ~outside[:, CURRENT_TERMS].any(1, keepdim=True)
        return status, as_scores(torch.cat(values, dim=1) * comparable, outside.any(1))


def fit_limits(summary_range: SummaryRange, shots: int, held: Estimate, significance: Tensor) -> Limits:
    """From so many training shots, and held-out ones analysed with the search running."""
    inflation = small_sample_factor(shots)
    return Limits(
        summary_range,
        inflation * max(PEAK_SIGMAS, MARGIN * float(held.responses[:, 2].amax(1).quantile(0.99))),
        inflation * max(NOISE_LEVEL, MARGIN * float(held.noise_level.quantile(0.99))),
        detection_threshold(significance, inflation),
    )
