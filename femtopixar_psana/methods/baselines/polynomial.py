"""The polynomial method of the paper's A7: the mean energy under the masks is a regression on the rest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular

from ...core.errors import InputError
from ...core.job import Job
from ..common.interface import Findings
from ..common.masks import MaskLayout, as_mask, mask_bins
from ..common.plain_readout import (
    Basis,
    PlainModel,
    PlainReadout,
    best_apart,
    held_out_count,
    mean_bunch,
    unit_noise,
    with_noise,
)
from ..common.sample import Reduced, slice_batch
from ..common.selection import LasingOff
from ..common.settings import TrainSettings

MAX_DEGREE = 13
LIT_SHARE = 0.2  # of the peak current; fainter slices have no steady centroid
LEAST_PIVOT = 1e-4  # of the first; below that, the slices do not determine a degree's coefficient


@dataclass(frozen=True, eq=False, repr=False)
class PolynomialModel(PlainModel):
    method = "polynomial"

    mask_bins: int

    @property
    def mask_fs(self) -> float:
        return self.mask_bins * self.template.step_fs

    def own_worker(self, device: torch.device) -> PolynomialWorker:
        return PolynomialWorker(self, device)

    def describe(self) -> list[str]:
        first, last = self.basis.window_fs
        return [
            f"Polynomials of degree up to {MAX_DEGREE}.",
            f"Masks: {self.mask_fs:.1f} fs wide, centred from {first:.1f} to {last:.1f} fs.",
        ]


class PolynomialWorker:
    """Masks are searched for as in the paper's A4, with the polynomial in the network's place."""

    batch_shots = 64

    def __init__(self, model: PolynomialModel, device: torch.device) -> None:
        self._readout, self._device = PlainReadout(model.basis, device), device
        self._width, self._pulses = model.mask_bins, model.pulses
        time_fs, (first, last) = model.template.time_fs, model.basis.window_fs
        centres_fs = time_fs.unfold(0, self._width, 1).mean(1)
        starts = ((centres_fs >= first) & (centres_fs <= last)).nonzero()
        offsets = torch.arange(len(time_fs)) - starts
        self._centres_fs = centres_fs[starts[:, 0]].to(device)
        self._candidates = ((offsets >= 0) & (offsets < self._width)).double().to(device)

    def __call__(self, batch: Sequence[Reduced], masks_fs: Tensor | None = None) -> Findings:
        time_fs = self._readout.time_fs
        measured = slice_batch(batch, self._device).on_axis(time_fs)
        current, energy, _ = measured.unbind(1)
        lit = (current > LIT_SHARE * current.amax(1, keepdim=True)).double()
        terms = chebyshev_terms(time_fs, lit)
        if masks_fs is None:
            coefficients = regress(terms, energy, lit[:, None] * (1 - self._candidates))
            loss = (coefficients @ terms.mT - energy[:, None]) * (current * lit)[:, None] * self._candidates
            masks_fs = self._centres_fs[best_apart(loss.sum(2), self._width, self._pulses)]
        mask = as_mask(mask_bins(masks_fs, time_fs, self._width), time_fs) * lit
        fitted = (regress(terms, energy, (lit - mask)[:, None]) @ terms.mT)[:, 0]
        reference = measured.clone()
        reference[:, 1] = energy.lerp(fitted, mask)
        return self._readout(measured, reference, mask, masks_fs)


def chebyshev_terms(time_fs: Tensor, lit: Tensor) -> Tensor:
    """(shots, bins, degrees), over each shot's lit span. Plain powers would fail from about degree 8."""
    first = torch.where(lit > 0, time_fs, torch.inf).amin(1, keepdim=True)
    last = torch.where(lit > 0, time_fs, -torch.inf).amax(1, keepdim=True)
    angle = ((2 * time_fs - first - last) / (last - first)).clamp(-1, 1).acos()
    return (angle[..., None] * torch.arange(MAX_DEGREE + 1, device=lit.device)).cos()


def regress(terms: Tensor, values: Tensor, used: Tensor) -> Tensor:
    """Coefficients (shots, choices, degrees), to the highest degree that converges.

    `terms` is (shots, bins, degrees), `values` (shots, bins), and `used` (shots, choices, bins).
    """
    count = terms.shape[2]
    gram = (used @ (terms[..., None] * terms[:, :, None]).flatten(2)).unflatten(2, (count, count))
    root = cholesky_ex(gram + 1e-11 * torch.eye(count).to(gram)).L
    pivots = root.diagonal(dim1=2, dim2=3)
    # The factor of a lower degree is the corner of this one, so higher degrees are simply left out.
    converges = (pivots > LEAST_PIVOT * pivots[..., :1]).cumprod(2)
    whitened = solve_triangular(root, (used @ (terms * values[..., None]))[..., None], upper=False)
    return solve_triangular(root.mT, whitened * converges[..., None], upper=True)[..., 0]


def train_polynomial(off: LasingOff, masks: MaskLayout, settings: TrainSettings, job: Job) -> PolynomialModel:
    """Only the noise is learned."""
    held = held_out_count(off)
    template, summary_range = mean_bunch(off)
    # Wherever the first masks fall, there must be room for the last.
    first, last = masks.window_fs
    lacking_fs = (2 * (settings.pulse_count - 1) * masks.bins + 2) * template.step_fs - (last - first)
    if lacking_fs > 0 and settings.window_fs:
        raise InputError(
            f"--window-fs must be {lacking_fs:.1f} fs wider to hold {settings.pulse_count} masks apart"
        )
    window_fs = first - max(lacking_fs, 0) / 2, last + max(lacking_fs, 0) / 2
    basis = Basis(
        template, summary_range, masks.sigma_fs, window_fs, unit_noise(settings.pulse_count, off.time_fs)
    )
    return with_noise(PolynomialModel(None, off.info(held), basis, None, masks.bins), off.shots[:held], job)
