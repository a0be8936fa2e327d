"""How far estimates lie from what they should be, beside their error bars."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

SIGMA_EDGES = np.linspace(-4.5, 4.5, 19)  # of a histogram, whose outer bins take all beyond


class Residuals(NamedTuple):
    """`shots` counts the independent ones. `mean_err` is 1 sigma, and `error_bar` the rms of the error bars.

    `within_one` and `within_two` are the shares that lie within so many of their own error bars.
    """

    shots: int
    mean: float
    mean_err: float
    rms: float
    error_bar: float
    within_one: float
    within_two: float


def summarise(residual: np.ndarray, error: np.ndarray, shot: np.ndarray | None = None) -> Residuals:
    """All are (rows). Rows of one `shot` share its noise."""
    sigmas, shot = np.abs(residual / error), np.arange(len(residual)) if shot is None else shot
    figures = (
        residual.mean(),
        error_of_sum(residual - residual.mean(), shot) / len(residual),
        rms(residual),
        rms(error),
        np.mean(sigmas <= 1),
        np.mean(sigmas <= 2),
    )
    return Residuals(len(np.unique(shot)), *map(float, figures))


def histogram(sigmas: np.ndarray) -> list[int]:
    return np.histogram(sigmas.clip(SIGMA_EDGES[0], SIGMA_EDGES[-1]), SIGMA_EDGES)[0].tolist()


def slope_through_zero(x: np.ndarray, y: np.ndarray, shot: np.ndarray | None = None) -> tuple[float, float]:
    """And its 1 sigma, whatever the size of each row's noise. The arguments are as in `summarise`."""
    slope, shot = x @ y / (x @ x), np.arange(len(x)) if shot is None else shot
    return float(slope), error_of_sum(x * (y - slope * x), shot) / float(x @ x)


def error_of_sum(terms: np.ndarray, shot: np.ndarray) -> float:
    """For terms about their mean."""
    return float(np.linalg.norm(np.bincount(shot, terms)))


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=float))))
