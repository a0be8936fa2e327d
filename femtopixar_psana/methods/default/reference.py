"""The Gaussian model of a bunch without its slots: equation 2 of docs/method.md."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..common.template import Template


@dataclass(frozen=True, eq=False)
class GaussianReference:
    """The `mean` (3, bins) and `precision` (3 bins, 3 bins) of deviations from the template."""

    template: Template
    mean: Tensor
    precision: Tensor

    @cached_property
    def whitening(self) -> Tensor:
        """Flattened residuals times this have unit covariance."""
        return torch.linalg.cholesky(self.precision)

    def unwhitened(self, white: Tensor) -> Tensor:
        """(shots, 3 bins) back to (shots, 3, bins)."""
        flat = torch.linalg.solve_triangular(self.whitening, white, upper=False, left=False)
        return flat.unflatten(1, (3, -1))

    def amplitude_noise(self, shapes: Tensor, channel: int) -> Tensor:
        """The 1 sigma of the best estimate of each shape's amplitude (shapes, bins) in one channel."""
        bins = shapes.shape[1]
        return (shapes @ self.precision.view(3, bins, 3, bins)[channel, :, channel] * shapes).sum(1).rsqrt()
