"""Bell curves of unit height and width."""

from __future__ import annotations

from math import sqrt

from torch import Tensor


def gaussian(x: Tensor) -> Tensor:
    # The floor keeps the far tails out of the denormal range, where arithmetic crawls.
    return (-0.5 * x * x).clamp(min=-60).exp()


def matern(x: Tensor) -> Tensor:
    """The correlation of a curve that has a slope everywhere, but may bend abruptly."""
    apart = (sqrt(3) * x.abs()).clamp(max=60)
    return (1 + apart) * (-apart).exp()
