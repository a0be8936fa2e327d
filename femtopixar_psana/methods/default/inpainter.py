"""Fills masked slices with what they would hold without lasing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..common.curves import gaussian
from ..common.masks import as_mask
from ..common.template import CURRENT, LASING
from .linear import Filler, FillTable
from .reference import GaussianReference
from .unet import UNet

# The inputs are the three channels, their detail, and the mask. Learning starts sooner with the
# current's detail foremost, as that alone shows what lies under a mask.
FIRST_ATTENTION = (0.1, 0.2, 0.2, 4.0, 0.1, 0.1, 1.0)
INPUT_CHANNELS = len(FIRST_ATTENTION)
MAX_DETAIL = 6.0
DETAIL_WIDTHS = 2.2  # the detailed view keeps structure shorter than so many pulse widths


@dataclass(frozen=True, eq=False)
class Inpainting:
    """For a batch: the mask (shots, 1, bins), the linear fill, and the U-Net's inputs."""

    mask: Tensor
    linear: Tensor
    inputs: Tensor


@dataclass(frozen=True, eq=False)
class Inpainter:
    """The linear model fills first, and the U-Net adds what is not linear.

    So a network with too few shots to learn from does no harm. The current is never masked.
    """

    reference: GaussianReference
    scale: Tensor
    high_pass: Tensor
    detail_scale: Tensor
    network: UNet

    @cached_property
    def _whole_table(self) -> FillTable:
        return FillTable(self.reference.precision)

    def prepare(
        self, residuals: Tensor, masked_bins: Tensor, filler: Callable[[Tensor], Tensor] | None = None
    ) -> Inpainting:
        linear = (filler or Filler(self._whole_table, masked_bins))(residuals)
        mask = as_mask(masked_bins, self.reference.template.time_fs)[:, None]
        # Centred again, since the first centring knew what the mask hides.
        visible = self.reference.template.centred(linear)
        coarse = visible / self.scale[:, None]
        # Features that move, as a foil's do, are small beside the bunch-wide jitter, and look alike
        # only with the mean current put back. Without this view, training idles for thousands of steps.
        visible[:, CURRENT] += self.reference.template.current_ka
        detail = (visible @ self.high_pass / self.detail_scale[:, None]).clamp(-MAX_DETAIL, MAX_DETAIL)
        return Inpainting(mask, linear, torch.cat([coarse, detail, mask], dim=1).float())

    def correction(self, inpainting: Inpainting) -> Tensor:
        """What the U-Net adds to the linear fill; zero outside the masks and in the current."""
        correction = torch.zeros_like(inpainting.linear)
        correction[:, LASING] = self.network(inpainting.inputs) * inpainting.mask * self.scale[LASING, None]
        return correction


def untrained_inpainter(residuals: Tensor, reference: GaussianReference, sigma_fs: float) -> Inpainter:
    """For pulses of this rms width. It gives the linear fill."""
    time_fs = reference.template.time_fs
    smoothing = gaussian((time_fs[:, None] - time_fs) / (DETAIL_WIDTHS * sigma_fs))
    high_pass = torch.eye(len(smoothing)) - smoothing / smoothing.sum(0)
    network = UNet(INPUT_CHANNELS, 2, len(smoothing))
    with torch.no_grad():
        network.stem.weight *= torch.tensor(FIRST_ATTENTION)[:, None]
    return Inpainter(reference, _scale(residuals), high_pass, _scale(residuals @ high_pass), network)


def _scale(residuals: Tensor) -> Tensor:
    # The median over bins, as the ends of the bunch vary far more than the part that lases.
    return residuals.square().mean(0).sqrt().median(dim=1).values.clamp(min=1e-9)
