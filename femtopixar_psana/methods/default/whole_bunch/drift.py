"""How far the machine drifts from one run to the next, as told by how far it does within one."""

from __future__ import annotations

import torch
from torch import Tensor

STRETCHES = 8
CHANCE = 2.0  # the stretches' means may scatter so many times the expected variance by chance


def drift_variance(residuals: Tensor) -> Tensor:
    """(...) from residuals (shots, ...) in order of time."""
    means = torch.stack([each.mean(0) for each in residuals.tensor_split(min(STRETCHES, len(residuals)))])
    by_chance = residuals.var(0) / len(residuals)
    # The difference of two runs has twice the variance of one.
    return by_chance + 2 * (means.var(0) - CHANCE * len(means) * by_chance).clamp(min=0)
