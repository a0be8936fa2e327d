"""Fills masked slices with what they would hold without lasing."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..common.curves import gaussian
from ..common.masks import as_mask
from ..common.template import CURRENT, LASING, Template
from .linear import Filler, FillTable
from .unet import UNet

# The inputs are the three channels, their detail, and the mask. Learning starts sooner with the
# current's detail foremost, as that alone shows what lies under a mask.
FIRST_ATTENTION = (0.1, 0.2, 0.2, 4.0, 0.1, 0.1, 1.0)
INPUT_CHANNELS = len(FIRST_ATTENTION)
MAX_DETAIL = 6.0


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

    template: Template
    precision: Tensor
    scale: Tensor
    high_pass: Tensor
    detail_scale: Tensor
    network: UNet

    @cached_property
    def _whole_table(self) -> FillTable:
        return FillTable(self.precision)

    def prepare(self, deviations: Tensor, masked_bins: Tensor, filler: Filler | None = None) -> Inpainting:
        linear = (filler or Filler(self._whole_table, masked_bins))(deviations)
        mask = as_mask(masked_bins, self.template.time_fs)[:, None]
        # Centred again, since the first centring knew what the mask hides.
        visible = self.template.centred(linear)
        coarse = visible / self.scale[:, None]
        # Features that move, as a foil's do, are small beside the bunch-wide jitter, and look alike
        # only with the mean current put back. Without this view, training idles for thousands of steps.
        visible[:, CURRENT] += self.template.current_ka
        detail = (visible @ self.high_pass / self.detail_scale[:, None]).clamp(-MAX_DETAIL, MAX_DETAIL)
        return Inpainting(mask, linear, torch.cat([coarse, detail, mask], dim=1).float())

    def correction(self, inpainting: Inpainting) -> Tensor:
        """What the U-Net adds to the linear fill; zero outside the masks and in the current."""
        correction = torch.zeros_like(inpainting.linear)
        correction[:, LASING] = self.network(inpainting.inputs) * inpainting.mask * self.scale[LASING, None]
        return correction


def untrained_inpainter(
    deviations: Tensor, template: Template, precision: Tensor, detail_fs: float
) -> Inpainter:
    """The network's detailed view keeps structure shorter than about `detail_fs`."""
    smoothing = gaussian((template.time_fs[:, None] - template.time_fs) / detail_fs)
    high_pass = torch.eye(len(smoothing)) - smoothing / smoothing.sum(0)
    network = UNet(INPUT_CHANNELS, 2, len(smoothing))
    with torch.no_grad():
        network.stem.weight *= torch.tensor(FIRST_ATTENTION)[:, None]
    return Inpainter(
        template, precision, _scale(deviations), high_pass, _scale(deviations @ high_pass), network
    )


def _scale(deviations: Tensor) -> Tensor:
    # The median over bins, as the ends of the bunch vary far more than the part that lases.
    return deviations.square().mean(0).sqrt().median(dim=1).values.clamp(min=1e-9)
