"""From slice moments to pulses: search, inpaint, fit. Every tensor stays on one device."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..common.masks import mask_bins
from .fit import Fit, PulseFit
from .inpainter import Inpainter
from .linear import Filler, FillTable
from .prior import PulsePrior
from .probes import Responses, make_probes
from .search import MaskSearch, Placement

WIDTH_PASSES = 2  # a guessed width gives the roughness a wrong envelope, so the fit starts over from its own


@dataclass(frozen=True, eq=False)
class Estimate:
    """`measured`, `inpainted` and `leftover` are deviations that share one energy offset.

    `inpainted` is the U-Net's reference. `leftover` is the shot less its fitted pulses, and
    `responses` are the probes' to that.
    """

    placement: Placement
    masked_bins: Tensor
    mask: Tensor
    measured: Tensor
    inpainted: Tensor
    correction: Tensor
    fit: Fit
    leftover: Tensor
    responses: Responses

    @property
    def unrest(self) -> Tensor:
        """(shots, 1). A shot that is noisier than usual outside its masks is so under them too."""
        return self.responses.band.clamp(min=1)[:, None]

    @property
    def significance(self) -> Tensor:
        return self.fit.energy_uj / (self.unrest * self.fit.energy_err_uj)


class Estimator:
    def __init__(self, inpainter: Inpainter, prior: PulsePrior) -> None:
        self.inpainter, self.prior, self.template = inpainter, prior, inpainter.template
        self.search = MaskSearch(prior, inpainter.precision, self.template)
        self.fit = PulseFit(prior, inpainter.precision, self.template)
        self.probes = make_probes(self.template, inpainter.precision, prior)
        # Masks that meet are pushed apart, and at an end of the axis they are pushed inward.
        ends = self.template.time_fs.new_tensor([[prior.window_fs[0]], [prior.window_fs[1]]])
        reached = mask_bins(ends, self.template.time_fs, prior.pulses * prior.mask_bins + 2)
        self.fill_table = FillTable(inpainter.precision, slice(int(reached.min()), int(reached.max()) + 1))

    @torch.no_grad()
    def __call__(self, deviations: Tensor, masks_fs: Tensor | None = None) -> Estimate:
        # The masks are placed in double precision, before the network runs: its rounding, which
        # varies with batch and device, can never tip a choice.
        placement = self.search(deviations, masks_fs)
        masked_bins = mask_bins(placement.pulses.time_fs, self.template.time_fs, self.prior.mask_bins)
        # Tails outside the masks would pull the reference down, so the context goes without them.
        context = self.template.centred(deviations - placement.signal)
        filler = Filler(self.fill_table, masked_bins)
        inpainting = self.inpainter.prepare(context, masked_bins, filler)
        correction = self.inpainter.correction(inpainting)
        measured = context + placement.signal
        corrected = measured - correction
        placement = self.search.reweighed(placement, corrected)
        start = placement.pulses
        for _ in range(0 if self.prior.learned else WIDTH_PASSES):
            start = self.fit.pulses(corrected, start, placement.expected)
        fit = self.fit(corrected, start, placement.expected, masked_bins)
        leftover = measured - fit.signal
        inpainted = filler(leftover) + correction
        mask, responses = inpainting.mask[:, 0], self.probes(leftover)
        return Estimate(
            placement, masked_bins, mask, measured, inpainted, correction, fit, leftover, responses
        )
