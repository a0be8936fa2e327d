"""From slice moments to pulses: search, inpaint, fit. Every tensor stays on one device."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...pulses.fit import Fit, PulseFit
from ...pulses.prior import PulsePrior
from ...pulses.probes import make_probes
from ...pulses.search import MaskSearch, Placement
from ...reference.inpainter import Inpainter, mask_bins
from ...reference.linear import Filler, FillTable

WIDTH_PASSES = 2  # a guessed width gives the roughness a wrong envelope, so the fit starts over from its own


@dataclass(frozen=True, eq=False)
class Estimate:
    """`measured`, `inpainted` and `leftover` are deviations that share one energy offset.

    `inpainted` is the U-Net's reference. `leftover` is the shot less its fitted pulses.
    """

    placement: Placement
    masked_bins: Tensor
    mask: Tensor
    measured: Tensor
    inpainted: Tensor
    fit: Fit
    leftover: Tensor


class Estimator:
    """Unless `tied`, the fit takes the energies of LOSS and HEAT to have nothing to do with each other."""

    def __init__(self, inpainter: Inpainter, prior: PulsePrior, tied: bool = True) -> None:
        self.inpainter, self.prior, self.template = inpainter, prior, inpainter.template
        self.search = MaskSearch(prior, inpainter.precision, self.template)
        loose = replace(prior, heat_scatter=torch.full_like(prior.heat_scatter, 100))
        self.fit = PulseFit(prior if tied else loose, inpainter.precision, self.template)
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
        return Estimate(placement, masked_bins, inpainting.mask[:, 0], measured, inpainted, fit, leftover)
