"""Bell curves: of unit height and width, and as pulses."""

from __future__ import annotations

from math import log, pi, sqrt

from torch import Tensor

FWHM_PER_SIGMA = sqrt(8 * log(2))
ROOT_TWO_PI = sqrt(2 * pi)


def gaussian(x: Tensor) -> Tensor:
    # The floor keeps the far tails out of the denormal range, where arithmetic crawls.
    return (-0.5 * x * x).clamp(min=-60).exp()


def matern(x: Tensor) -> Tensor:
    """The correlation of a curve that has a slope everywhere, but may bend abruptly."""
    apart = (sqrt(3) * x.abs()).clamp(max=60)
    return (1 + apart) * (-apart).exp()


def unit_pulse(time_fs: Tensor, centre_fs: Tensor, sigma_fs: Tensor) -> Tensor:
    """The power in GW of a Gaussian pulse of 1 uJ; (..., bins) for centres and sigmas (...)."""
    sigma_fs = sigma_fs[..., None]
    return gaussian((time_fs - centre_fs[..., None]) / sigma_fs) / (ROOT_TWO_PI * sigma_fs)
