"""A few numbers for a whole bunch, which tell whether a model has seen its like."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..reference.template import CURRENT, Template

OUTLINE_SIGMAS = 4.5
CURRENT_TERMS = slice(3)  # the columns of `outline` that lasing leaves alone
SPREAD = 5  # the column of `outline` that lasing raises


@dataclass(frozen=True, eq=False)
class UsualOutline:
    """The median outline, and how far a familiar bunch may stray from it."""

    centre: Tensor
    tolerance: Tensor

    def strays(self, template: Template, deviations: Tensor) -> Tensor:
        """In tolerances."""
        return (outline(template, deviations) - self.centre) / self.tolerance

    def familiar_current(self, template: Template, deviations: Tensor) -> Tensor:
        return (self.strays(template, deviations)[:, CURRENT_TERMS].abs() <= 1).all(1)


def outline(template: Template, deviations: Tensor) -> Tensor:
    """Six numbers: log charge, log length, skew, two chirp terms and spread."""
    channels = deviations.transpose(0, 1).clone()
    channels[CURRENT].add_(template.current_ka).clamp_(min=0)
    sums = channels @ template.outline_weights
    charge = sums[CURRENT, :, :1]
    current, loss, heat = sums / charge
    length = current[:, 2:3].sqrt()
    return torch.cat(
        [charge.log(), length.log(), current[:, 3:] / length**3, loss[:, 1:3], heat[:, :1]], dim=1
    )


def usual_outline(template: Template, deviations: Tensor) -> UsualOutline:
    outlines = outline(template, deviations)
    centre = outlines.quantile(0.5, dim=0)
    sigma = (outlines - centre).abs().quantile(0.9, dim=0) / 1.645
    harmless = outlines.new_tensor([0.12, 0.08, 0.1, 0.3, 0.3, 0.25])  # however steady the training run was
    return UsualOutline(centre, torch.maximum(OUTLINE_SIGMAS * sigma, harmless) * doubt_of(len(outlines)))


def doubt_of(shots: int) -> float:
    """A handful of shots shows too little of the jitter."""
    return 1 + 6 / shots
