"""The few statistics that the report and the comparison share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import stats

FEWEST_PAIRS = 5


class Line(NamedTuple):
    """A least-squares line, Pearson's r, and the rms about the line."""

    r: float
    slope: float
    offset: float
    scatter: float


def fit_line(x: np.ndarray, y: np.ndarray) -> Line | None:
    """Both are (shots). None if too few pairs are finite, or either side never varies."""
    both = np.isfinite(x) & np.isfinite(y)
    x, y = x[both].astype(float), y[both].astype(float)
    if len(x) < FEWEST_PAIRS or not (np.ptp(x) and np.ptp(y)):
        return None
    line = stats.linregress(x, y)
    return Line(line.rvalue, line.slope, line.intercept, float(np.std(y - line.slope * x)))


def usual_range(values: np.ndarray) -> tuple[float, float]:
    """Limits for an axis that leave out the wildest values."""
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, (0.002, 0.998)) if finite.size else (0.0, 1.0)
    margin = 0.05 * (high - low) or 1.0
    return float(low - margin), float(high + margin)
