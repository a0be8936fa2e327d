"""The test of a model against a stream, which cannot look ahead."""

from __future__ import annotations

import numpy as np

from ..methods.common.misfit import SCORE_COUNT, misfits

WINDOW_SHOTS = np.array([25, 50, 100, 200])  # the short ones are quick, and the long ones are keen


class RunningTest:
    """It starts as if the model had fitted so far."""

    def __init__(self, model_shots: int) -> None:
        self._model_shots = model_shots
        self._totals = np.zeros((WINDOW_SHOTS[-1], SCORE_COUNT))  # cumulative, up to each of the last shots

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """For each of the next shots' scores, whether some window that ends with it rejects the model."""
        kept, new = len(self._totals), self._totals[-1] + scores.cumsum(0, dtype=float)
        totals = np.concatenate([self._totals, new])
        self._totals = totals[-kept:]
        sums = new[:, None] - totals[np.arange(kept, len(totals))[:, None] - WINDOW_SHOTS]
        return misfits(sums, WINDOW_SHOTS, self._model_shots).any(1)
