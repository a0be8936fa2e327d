"""Fits the Gaussian model of lasing-off deviations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from ..common.curves import gaussian
from ..common.summary import small_sample_factor
from ..common.template import LOSS, Template, lasing_between
from .jitter import jitter_covariance
from .modes import in_channel, slope
from .reference import GaussianReference

FOLDS = 4
GLOBAL_MODES = 12
NOISE_FLOOR = 1e-4  # of a channel's variance; keeps empty bins invertible
SHIFT_VARIANCE = 1e4  # likewise; as good as infinite
MODEL_SHARES = (0.003, 0.03, 0.2, 0.7)
EARLIER_SHARES = (0.0, 0.5, 0.9)
REACHES = (0.05, 0.12, 0.3)  # of the time axis
JITTER_SHOTS = 20  # with far more, the shots' own spectra say more than the jitter model


class CovarianceFit:
    """How far to regularise a covariance, as cross-validation on these residuals (shots, 3, bins) asks.

    Many shots give a few bunch-wide modes plus correlations of limited reach. Fewer give a stationary
    process. A handful must lean on how any bunch jitters, or on an `earlier` model's covariance, which is
    zero where that model has no bins.
    """

    def __init__(self, residuals: Tensor, template: Template, earlier: Tensor | None = None) -> None:
        shots, _, bins = residuals.shape
        self._scale = residuals.square().mean((0, 2)).sqrt().clamp(min=1e-6).repeat_interleave(bins)
        scaled, units = residuals.flatten(1) / self._scale, torch.outer(self._scale, self._scale)
        window, shifts = template.current_ka / template.current_ka.max(), _shifts(template) / self._scale
        shifts = shifts / shifts.abs().amax(1, keepdim=True)
        self._always = NOISE_FLOOR * torch.eye(3 * bins) + SHIFT_VARIANCE * shifts.T @ shifts
        jitter = small_sample_factor(shots) * jitter_covariance(residuals, template, self._always * units)
        self._targets = (
            window,
            jitter / units,
            torch.zeros_like(units) if earlier is None else earlier / units,
        )
        choices = list(product(REACHES, MODEL_SHARES, (0.0,) if earlier is None else EARLIER_SHARES))
        fold = torch.arange(shots) * min(FOLDS, shots) // shots
        misfit = torch.zeros(len(choices), dtype=torch.float64)
        for held in fold.unique():
            # The template has seen the held shots too; left in, it would hand them to the others.
            mean = scaled[fold != held].mean(0)
            tested = scaled[fold == held] - mean
            for index, blend in enumerate(_blends(scaled[fold != held] - mean, *self._targets, choices)):
                root = torch.linalg.cholesky(blend + self._always)
                whitened = torch.linalg.solve_triangular(root, tested.T, upper=False)
                misfit[index] += whitened.square().sum() + 2 * len(tested) * root.diagonal().log().sum()
        self._choice = choices[int(misfit.argmin())]

    def precision(self, residuals: Tensor) -> Tensor:
        """The inverse covariance of these residuals (shots, 3, bins), flattened."""
        (blend,) = _blends(residuals.flatten(1) / self._scale, *self._targets, [self._choice])
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(blend + self._always))
        return (inverse / torch.outer(self._scale, self._scale)).contiguous()


def fit_reference(deviations: Tensor, template: Template, earlier: Tensor | None = None) -> GaussianReference:
    """From deviations (shots, 3, bins) that hold no lasing."""
    residuals = deviations - deviations.mean(0)
    precision = CovarianceFit(residuals, template, earlier).precision(residuals)
    return GaussianReference(template, deviations.mean(0), precision)


def _shifts(template: Template) -> Tensor:
    """(2, 3 bins): what moving the mean bunch in energy, and in time, adds to the deviations.

    A shot is centred in both, on values that its pulses and slots change. With no say given to these
    shifts, that cannot leak into the reference.
    """
    moments = torch.stack([template.current_ka, template.energy_mev, template.variance_mev2])
    changes = torch.stack([in_channel(LOSS, torch.ones_like(moments[0])), slope(moments, 1.0)])
    return lasing_between(moments.expand_as(changes), moments - changes).flatten(1)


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
    length = next_fast_len(2 * bins, real=True)
    spectra = torch.fft.rfft(scaled / envelope * window, length)
    pooled = torch.fft.irfft(torch.einsum("saf,sbf->abf", spectra, spectra.conj()), length)
    correlation = (pooled / (shots * window.square().sum()))[:, :, lag].transpose(1, 2).reshape(3 * bins, -1)
    return correlation * torch.outer(envelope.flatten(), envelope.flatten())
