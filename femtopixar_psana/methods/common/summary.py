"""A few numbers for a whole bunch, which tell whether a model has seen its like."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from .template import CURRENT, Template

TOLERANCE_SIGMAS = 4.5
CURRENT_TERMS = slice(3)  # the columns of `bunch_summary` that lasing leaves alone
SPREAD_TERM = 5  # the column of `bunch_summary` that lasing raises


@dataclass(frozen=True, eq=False)
class SummaryRange:
    """The median summary (6), and how far a familiar bunch may depart from it."""

    centre: Tensor
    tolerance: Tensor

    def residuals(self, template: Template, deviations: Tensor) -> Tensor:
        """(shots, 6), in tolerances, for deviations (shots, 3, bins)."""
        return (bunch_summary(template, deviations) - self.centre) / self.tolerance

    def familiar_current(self, template: Template, deviations: Tensor) -> Tensor:
        return (self.residuals(template, deviations)[:, CURRENT_TERMS].abs() <= 1).all(1)


def bunch_summary(template: Template, deviations: Tensor) -> Tensor:
    """(shots, 6) from (shots, 3, bins): log charge, log length, skew, two chirp terms and spread."""
    channels = deviations.transpose(0, 1).clone()
    channels[CURRENT].add_(template.current_ka).clamp_(min=0)
    sums = channels @ template.summary_weights
    charge = sums[CURRENT, :, :1]
    current, loss, spread = sums / charge
    length = current[:, 2:3].sqrt()
    return torch.cat(
        [charge.log(), length.log(), current[:, 3:] / length**3, loss[:, 1:3], spread[:, :1]], dim=1
    )


def fit_summary_range(template: Template, deviations: Tensor) -> SummaryRange:
    """From lasing-off deviations (shots, 3, bins)."""
    summaries = bunch_summary(template, deviations)
    centre = summaries.quantile(0.5, dim=0)
    sigma = (summaries - centre).abs().quantile(0.9, dim=0) / 1.645
    harmless = summaries.new_tensor([0.12, 0.08, 0.1, 0.3, 0.3, 0.25])  # however steady the training run was
    return SummaryRange(
        centre, torch.maximum(TOLERANCE_SIGMAS * sigma, harmless) * small_sample_factor(len(summaries))
    )


def small_sample_factor(shots: int) -> float:
    """A handful of shots shows too little of the jitter."""
    return 1 + 6 / shots
