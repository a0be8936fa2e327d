"""Tests a model against many shots: a shift of 1 sigma on each is 10 sigma over a hundred.

A worker gives each shot `SCORE_COUNT` scores. Where the model fits, each has a mean of 0 and a variance of
at most 1. They are scaled so that a mean of 1 would move a result by about its error bar.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

SCORE_COUNT = 160
TOLERANCE = 1 / 3
SIGNIFICANCE = 4.0
MOST_SCORE = 5.0  # so that a few odd shots cannot condemn a run


def as_scores(values: Tensor, unfamiliar: Tensor) -> Tensor:
    """(shots, SCORE_COUNT) from values (shots, fewer). The first passes the tolerance once over half of
    the bunches are `unfamiliar` (shots)."""
    scores = torch.cat([2 * TOLERANCE * unfamiliar[:, None], values.nan_to_num(0)], dim=1)
    return functional.pad(scores.clamp(-MOST_SCORE, MOST_SCORE), (0, SCORE_COUNT - scores.shape[1])).float()


def misfits(sums: np.ndarray, shots: np.ndarray | int, model_shots: int) -> np.ndarray:
    """Whether some mean lies significantly beyond the tolerance, for sums (..., SCORE_COUNT) over so many
    `shots` (...). The model's own means are uncertain too, as they come from `model_shots`."""
    shots = np.maximum(shots, 1)
    return np.abs(sums).max(-1) / shots > TOLERANCE + SIGNIFICANCE * np.sqrt(1 / shots + 1 / model_shots)
