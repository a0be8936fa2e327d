"""Fits the Gaussian model of lasing-off deviations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product

import torch
from torch import Tensor

from ..common.curves import gaussian
from ..common.template import LOSS, Template
from .jitter import jitter_covariance

FOLDS = 4
GLOBAL_MODES = 12
NOISE_FLOOR = 1e-4  # of a channel's variance; keeps empty bins invertible
MODEL_SHARES = (0.003, 0.03, 0.2, 0.7)
EARLIER_SHARES = (0.0, 0.5, 0.9)
REACHES = (0.05, 0.12, 0.3)  # of the time axis
JITTER_SHOTS = 20  # with far more, the shots' own spectra say more than the jitter model
DOUBT_SHOTS = 4  # with so many, the jitter model's variance is doubled


def fit_precision(deviations: Tensor, template: Template, earlier: Tensor | None = None) -> Tensor:
    """The inverse covariance of flattened deviations, regularised as far as cross-validation asks.

    Many shots give a few bunch-wide modes plus correlations of limited reach. Fewer give a stationary
    process. A handful must lean on how any bunch jitters, or on an `earlier` model's covariance, which is
    zero where that model has no bins.
    """
    shots, _, bins = deviations.shape
    scale = deviations.square().mean((0, 2)).sqrt().clamp(min=1e-6).repeat_interleave(bins)
    scaled, units = deviations.flatten(1) / scale, torch.outer(scale, scale)
    # Lasing shifts the energy that a shot was centred on. With no say given to a common shift,
    # that cannot leak into the reference.
    shift, window = deviations.new_zeros(3, bins), template.current_ka / template.current_ka.max()
    shift[LOSS] = window
    always = NOISE_FLOOR * torch.eye(3 * bins) + 1e4 * torch.outer(shift.flatten(), shift.flatten())
    jitter = (1 + DOUBT_SHOTS / shots) * jitter_covariance(deviations, template, always * units) / units
    earlier_shares = (0.0,) if earlier is None else EARLIER_SHARES
    earlier = torch.zeros_like(units) if earlier is None else earlier / units
    choices = list(product(REACHES, MODEL_SHARES, earlier_shares))
    fold = torch.arange(shots) * min(FOLDS, shots) // shots
    misfit = torch.zeros(len(choices), dtype=torch.float64)
    for held in fold.unique():
        # The template has seen the held shots too; left in, it would hand them to the others.
        mean = scaled[fold != held].mean(0)
        tested = scaled[fold == held] - mean
        for index, blend in enumerate(_blends(scaled[fold != held] - mean, window, jitter, earlier, choices)):
            root = torch.linalg.cholesky(blend + always)
            whitened = torch.linalg.solve_triangular(root, tested.T, upper=False)
            misfit[index] += whitened.square().sum() + 2 * len(tested) * root.diagonal().log().sum()
    (blend,) = _blends(scaled, window, jitter, earlier, [choices[int(misfit.argmin())]])
    return (torch.cholesky_inverse(torch.linalg.cholesky(blend + always)) / units).contiguous()


def _blends(
    flat: Tensor,
    window: Tensor,
    jitter: Tensor,
    earlier: Tensor,
    choices: Sequence[tuple[float, float, float]],
) -> Iterator[Tensor]:
    shots, bins = len(flat), len(jitter) // 3
    inflation = (shots + 1) / max(shots - 1, 1)  # the mean is estimated too
    sample = inflation * flat.T @ flat / shots
    values, vectors = (
        part[..., 3 * bins - min(GLOBAL_MODES, shots // 20) :] for part in torch.linalg.eigh(sample)
    )
    modes = vectors * values @ vectors.T
    lag = torch.arange(bins)[:, None] - torch.arange(bins)
    stationary = inflation * _stationary(flat.view(shots, 3, bins), window, lag)
    trust = (shots / (shots + JITTER_SHOTS)) ** 2
    for reach, share, earlier_share in choices:
        taper = gaussian(lag.double() / (reach * bins)).repeat(3, 3)
        model = jitter.lerp(taper * stationary, trust)
        own = (1 - share) * (modes + taper * (sample - modes)) + share * model
        keep = (1 - earlier_share * (earlier.diagonal() > 0).double()).sqrt()
        yield own * torch.outer(keep, keep) + earlier_share * earlier


def _stationary(scaled: Tensor, window: Tensor, lag: Tensor) -> Tensor:
    """Spectra pooled along the bunch. They learn early how microbunching ties the channels together."""
    shots, _, bins = scaled.shape
    smoothing = gaussian(lag.double() / (0.06 * bins))
    envelope = (scaled.square().mean(0) @ smoothing / smoothing.sum(0) + NOISE_FLOOR).sqrt()
    spectra = torch.fft.rfft(scaled / envelope * window, 2 * bins)
    pooled = torch.fft.irfft(torch.einsum("saf,sbf->abf", spectra, spectra.conj()))
    correlation = (pooled / (shots * window.square().sum()))[:, :, lag].transpose(1, 2).reshape(3 * bins, -1)
    return correlation * torch.outer(envelope.flatten(), envelope.flatten())
