"""How pulses may depart from their Gaussians within the masks, integrated out of the fit."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular


class Roughness:
    """For one batch. Its values are in GW, flattened over (3 parts, pulses, mask bins).

    `precision` is the data's, over (3 parts, bins) twice. `information` is the prior's, (3, mask bins,
    mask bins), relative to `envelope` (shots, pulses, mask bins), which starts at the bins `first`.
    """

    def __init__(self, precision: Tensor, information: Tensor, first: Tensor, envelope: Tensor) -> None:
        shots, pulses, width = envelope.shape
        bins, device = len(precision) // 3, first.device
        starts = (first[:, None] + bins * torch.arange(3, device=device)[:, None]).flatten(1)
        self.where = (starts[..., None] + torch.arange(width, device=device)).flatten(1)
        # Each row of a block is a run of the precision's values, so whole runs are copied.
        runs = precision.view(-1).unfold(0, width, 1)
        total = runs.index_select(0, (len(precision) * self.where[:, :, None] + starts[:, None]).flatten())
        total = total.view(shots, 3 * pulses, width, 3 * pulses, width)
        inverse = 1 / envelope
        prior = information[:, None] * (inverse[..., :, None] * inverse[..., None, :])[:, None]
        total.diagonal(dim1=1, dim2=3).add_(prior.flatten(1, 2).permute(0, 2, 3, 1))
        self._root = cholesky_ex(total.flatten(3).flatten(1, 2).mT).L
        self._envelope = envelope

    def log_volume(self) -> Tensor:
        return self._root.diagonal(dim1=1, dim2=2).log().sum(1) + 3 * self._envelope.log().sum((1, 2))

    def whiten(self, columns: Tensor) -> Tensor:
        """Columns over the values, turned so that their products are covariances."""
        return solve_triangular(self._root, columns, upper=False)

    def explained(self, responses: Tensor) -> Tensor:
        """The same for rows of responses over all bins, (shots, rows, 3 * bins)."""
        return self.whiten(responses.gather(2, self.where[:, None].expand(-1, responses.shape[1], -1)).mT)

    def values(self, whitened: Tensor) -> Tensor:
        return solve_triangular(self._root.mT, whitened, upper=True)[..., 0]
