"""A Gaussian model of lasing-off deviations: the first guess at a masked slice, and the noise model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product

import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular

from .template import LASING, LOSS, Template

FOLDS = 4
DRIFT_REACH, DRIFT_SHOTS, KINK_SHOTS = 0.25, 12, 18
GLOBAL_MODES = 12
NOISE_FLOOR = 1e-4  # of a channel's variance; keeps empty bins invertible
STATIONARY_SHARES = (0.003, 0.03, 0.2, 0.6, 1.0)
EARLIER_SHARES = (0.0, 0.5, 0.9)
CROSS_SHOTS = 30  # with fewer shots than this, what ties one channel to another is mostly chance
REACHES = (0.05, 0.12, 0.3)  # of the time axis


def gaussian(x: Tensor) -> Tensor:
    # The floor keeps the far tails out of the denormal range, where arithmetic crawls.
    return (-0.5 * x * x).clamp(min=-60).exp()


def fit_precision(deviations: Tensor, template: Template, earlier: Tensor | None = None) -> Tensor:
    """The inverse covariance of flattened deviations, regularised as far as cross-validation asks.

    Many shots give a few bunch-wide modes plus correlations of limited reach. A handful can only
    give a stationary process, whose spectrum is pooled along the bunch, or lean on an `earlier`
    model's covariance, which is zero where that model has no bins.
    """
    shots, _, bins = deviations.shape
    scale = deviations.square().mean((0, 2)).sqrt().clamp(min=1e-9)
    scaled, units = deviations / scale[:, None], torch.outer(*[scale.repeat_interleave(bins)] * 2)
    window = template.current_ka / template.current_ka.max()
    earlier_shares = (0.0,) if earlier is None else EARLIER_SHARES
    earlier = torch.zeros_like(units) if earlier is None else earlier / units
    choices = list(product(REACHES, STATIONARY_SHARES, earlier_shares))
    fold = torch.arange(shots) * min(FOLDS, shots) // shots
    misfit = torch.zeros(len(choices), dtype=torch.float64)
    for held in fold.unique():
        # The template has seen the held shots too; left in, it would hand them to the others.
        mean = scaled[fold != held].mean(0)
        tested = (scaled[fold == held] - mean).flatten(1)
        for index, covariance in enumerate(
            _covariances(scaled[fold != held] - mean, window, earlier, choices)
        ):
            root = torch.linalg.cholesky(covariance)
            whitened = torch.linalg.solve_triangular(root, tested.T, upper=False)
            misfit[index] += whitened.square().sum() + 2 * len(tested) * root.diagonal().log().sum()
    (covariance,) = _covariances(scaled, window, earlier, [choices[int(misfit.argmin())]])
    return (torch.cholesky_inverse(torch.linalg.cholesky(covariance)) / units).contiguous()


def _covariances(
    scaled: Tensor, window: Tensor, earlier: Tensor, choices: Sequence[tuple[float, float, float]]
) -> Iterator[Tensor]:
    shots, _, bins = scaled.shape
    flat = scaled.flatten(1)
    inflation = (shots + 1) / max(shots - 1, 1)  # the mean is estimated too
    sample = inflation * flat.T @ flat / shots
    values, vectors = (
        part[..., 3 * bins - min(GLOBAL_MODES, shots // 20) :] for part in torch.linalg.eigh(sample)
    )
    modes = vectors * values @ vectors.T
    lag = torch.arange(bins)[:, None] - torch.arange(bins)

    smoothing = gaussian(lag.double() / (0.06 * bins))
    envelope = (scaled.square().mean(0) @ smoothing / smoothing.sum(0) + NOISE_FLOOR).sqrt()
    spectra = torch.fft.rfft(scaled / envelope * window, 2 * bins)
    pooled = torch.fft.irfft(torch.einsum("saf,sbf->abf", spectra, spectra.conj()))
    pooled *= (torch.eye(3) + (1 - torch.eye(3)) * shots / (shots + CROSS_SHOTS))[..., None]
    correlation = (pooled / (shots * window.square().sum()))[:, :, lag].transpose(1, 2).reshape(sample.shape)
    stationary = inflation * correlation * torch.outer(envelope.flatten(), envelope.flatten())

    # Lasing shifts the energy that a shot was centred on. With no say given to a common shift,
    # that cannot leak into the reference.
    shift = torch.zeros(3, bins, dtype=torch.float64)
    shift[LOSS] = window
    always = NOISE_FLOOR * torch.eye(3 * bins) + 1e4 * torch.outer(shift.flatten(), shift.flatten())
    # A short run shows few of the ways in which the bunch drifts, so allow for any smooth one.
    apart = lag.double().abs() / (DRIFT_REACH * bins)
    drift = (1 + apart) * torch.exp(-apart) * torch.outer(window, window)
    always += inflation * DRIFT_SHOTS / (shots + 4) * torch.block_diag(0 * drift, drift, drift)
    # Nor can it show that the bunch is smooth. With kinks allowed, a fill trusts its edges' slopes less.
    kinked = (KINK_SHOTS / (shots + 4)) ** 2 * torch.exp(-apart) * torch.outer(window, window)
    kinks = torch.block_diag(0 * kinked, kinked, kinked)
    for reach, share, earlier_share in choices:
        taper = gaussian(lag.double() / (reach * bins)).repeat(3, 3)
        own = (1 - share) * (modes + taper * (sample - modes)) + share * taper * stationary + kinks
        keep = (1 - earlier_share * (earlier.diagonal() > 0).double()).sqrt()
        yield own * torch.outer(keep, keep) + earlier_share * earlier + always


def amplitude_noise(shapes: Tensor, channel: int, precision: Tensor) -> Tensor:
    """The 1 sigma of the best estimate of each shape's amplitude (shapes, bins) in one channel."""
    bins = shapes.shape[1]
    return (shapes @ precision.view(3, bins, 3, bins)[channel, :, channel] * shapes).sum(1).rsqrt()


class FillTable:
    """The part of the precision that filling needs, if no mask leaves the bins of `span`."""

    def __init__(self, precision: Tensor, span: slice = slice(None)) -> None:
        self.bins = len(precision) // 3
        self.first, last, _ = span.indices(self.bins)
        self.count = last - self.first
        self.columns = precision.view(-1, 3, self.bins)[:, LASING, span].flatten(1).contiguous()


class Filler:
    """Replaces LOSS and HEAT in a batch's masked bins (shots, count) by their expectation given all else."""

    def __init__(self, table: FillTable, masked_bins: Tensor) -> None:
        self._hidden = hidden = torch.cat([masked_bins + table.bins, masked_bins + 2 * table.bins], dim=1)
        self._in_table = torch.cat([masked_bins, masked_bins + table.count], dim=1) - table.first
        self._columns, places = table.columns, self._in_table[:, None].expand(-1, hidden.shape[1], -1)
        rows = table.columns.index_select(0, hidden.flatten()).view(*hidden.shape, -1)
        self._root = cholesky_ex(rows.gather(2, places).mT).L

    def __call__(self, deviations: Tensor) -> Tensor:
        known = deviations.flatten(1).scatter(1, self._hidden, 0.0)
        filled = solve_factored(self._root, (known @ self._columns).gather(1, self._in_table)[..., None])
        return known.scatter(1, self._hidden, -filled[..., 0]).view_as(deviations)


def solve_factored(root: Tensor, columns: Tensor) -> Tensor:
    """As `torch.cholesky_solve`, which copies the factor, and on a GPU waits to check it."""
    return solve_triangular(root.mT, solve_triangular(root, columns, upper=False), upper=True)
