"""The empty screen's light, which drifts after the dark was taken."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

SAMPLES = 4096
EMPTY_SIGMAS = 3.5
LEAST_SLOPE = 0.4  # in sigmas of the noise, from one side of the frame to the other


class Background(NamedTuple):
    """`level` is in the frame's middle, and `slopes` are across all its rows and across all its columns."""

    level: float
    noise: float
    slopes: tuple[float, float] = (0.0, 0.0)

    def subtract(self, counts: np.ndarray, window: tuple[slice, slice], shape: tuple[int, ...]) -> None:
        """In place, from this window of a frame of this shape."""
        counts -= self.level
        if any(self.slopes):
            rows, columns = (s * (np.arange(n)[w] / n - 0.5) for s, n, w in zip(self.slopes, shape, window))
            counts -= rows[:, None] + columns


def measure_background(coarse: np.ndarray) -> Background:
    """From a strided view of the frame, less the dark."""
    step = coarse.size // SAMPLES | 1  # odd, so that it does not keep to a few columns
    sample, places = coarse.ravel()[::step], _places(coarse.shape, step)
    level, noise = _level(sample)
    empty = np.abs(sample - level) < EMPTY_SIGMAS * noise
    if (
        np.abs(places @ ((sample - level) * empty)).max() * 12 / len(sample) < LEAST_SLOPE * noise
        or not empty.any()
    ):
        return Background(level, noise)
    slopes = np.linalg.lstsq(np.vstack([places, empty]).T[empty], sample[empty], rcond=None)[0][:2]
    return Background(
        *_level(sample - (slopes @ places).astype(np.float32)), (float(slopes[0]), float(slopes[1]))
    )


@lru_cache(maxsize=4)
def _places(shape: tuple[int, int], step: int) -> np.ndarray:
    """(2, samples): row and column, from -1/2 to 1/2."""
    return (np.indices(shape).reshape(2, -1)[:, ::step] / np.array(shape)[:, None] - 0.5).astype(np.float32)


def _level(sample: np.ndarray) -> tuple[float, float]:
    """And the noise."""
    whole = np.sort(sample)
    count = len(whole)
    for _ in range(3):  # the bunch only adds light, so the lower half of the sample is noise
        middle = whole[count // 2]
        sigma = middle - whole[int(0.16 * count)]
        if sigma == 0:  # that half was cut off on export; the faintest light must do
            faint = whole[(whole > middle) & (whole < middle + 0.05 * (whole[-1] - middle))]
            sigma = (np.median(faint) - middle) / 0.675 if len(faint) else 0
        count = min(count, int(whole.searchsorted(np.float32(middle + EMPTY_SIGMAS * sigma), side="right")))
    empty = whole[whole.searchsorted(np.float32(middle - EMPTY_SIGMAS * sigma)) : count]
    return float(empty.sum()) / len(empty), float(sigma)
