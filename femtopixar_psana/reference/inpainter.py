"""Fills masked slices with what they would hold without lasing."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from .linear import fill
from .template import LASING, Template
from .unet import UNet

INPUT_CHANNELS = 7


def mask_bins(centres_fs: Tensor, time_fs: Tensor, width_bins: int) -> Tensor:
    """The bins nearest to the pulses (shots, pulses): `width_bins` each, pushed apart if they meet."""
    distance = (time_fs - centres_fs[..., None]).abs().amin(1)
    return distance.argsort(dim=1, stable=True)[:, : centres_fs.shape[1] * width_bins]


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
    network: UNet

    def prepare(self, deviations: Tensor, masked_bins: Tensor) -> Inpainting:
        linear = fill(deviations, masked_bins, self.precision)
        mask = torch.zeros_like(deviations[:, :1]).scatter(2, masked_bins[:, None], 1.0)
        # Centred again, since the first centring knew what the mask hides.
        visible = self.template.centred(linear)
        surprise = (visible.flatten(1) @ self.precision / self.precision.diagonal().sqrt()).view_as(visible)
        inputs = torch.cat([visible / self.scale[:, None], surprise, mask], dim=1)
        return Inpainting(mask, linear, inputs.float())

    def correction(self, inpainting: Inpainting) -> Tensor:
        """What the U-Net adds to the linear fill; zero outside the masks and in the current."""
        correction = torch.zeros_like(inpainting.linear)
        correction[:, LASING] = self.network(inpainting.inputs) * inpainting.mask * self.scale[LASING, None]
        return correction


def untrained_inpainter(deviations: Tensor, template: Template, precision: Tensor) -> Inpainter:
    # The median over bins, as the ends of the bunch vary far more than the part that lases.
    scale = deviations.square().mean(0).sqrt().median(dim=1).values.clamp(min=1e-9)
    return Inpainter(template, precision, scale, UNet(INPUT_CHANNELS, 2, deviations.shape[2]))
