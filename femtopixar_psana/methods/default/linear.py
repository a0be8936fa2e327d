"""The linear fill of masked slices: their expectation under the Gaussian reference."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular

from ..common.template import CURRENT, LASING


class FillTable:
    """The part of the precision that filling needs, if no mask leaves the bins of `span`."""

    def __init__(self, precision: Tensor, span: slice = slice(None), channels: slice = LASING) -> None:
        self.bins = len(precision) // 3
        self.first, last, _ = span.indices(self.bins)
        self.channels = range(3)[channels]
        self.count = last - self.first
        self.columns = precision.view(-1, 3, self.bins)[:, channels, span].flatten(1).contiguous()


class Filler:
    """Replaces the table's channels in a batch's masked bins (shots, count) by their expectation.

    It is quicker if it is given the `covariance` that such a filler has.
    """

    def __init__(self, table: FillTable, masked_bins: Tensor, covariance: Tensor | None = None) -> None:
        self._hidden = hidden = torch.cat([masked_bins + c * table.bins for c in table.channels], dim=1)
        self._in_table = torch.cat(
            [masked_bins + (n * table.count - table.first) for n in range(len(table.channels))], dim=1
        )
        self._columns, self._covariance = table.columns, covariance
        if covariance is None:
            rows = table.columns.index_select(0, hidden.flatten()).view(*hidden.shape, -1)
            places = self._in_table[:, None].expand(-1, hidden.shape[1], -1)
            self._root = cholesky_ex(rows.gather(2, places).mT).L

    @property
    def covariance(self) -> Tensor:
        """(shots, hidden, hidden): of what is filled in."""
        return torch.cholesky_inverse(self._root)

    def __call__(self, deviations: Tensor) -> Tensor:
        known = deviations.flatten(1).scatter(1, self._hidden, 0.0)
        pull = (known @ self._columns).gather(1, self._in_table)[:, None]
        filled = (
            solve_factored(self._root, pull.mT).mT if self._covariance is None else pull @ self._covariance
        )
        return known.scatter(1, self._hidden, -filled[:, 0]).view_as(deviations)


class WholeFiller:
    """The same with every bin masked. That is one matrix for all shots."""

    def __init__(self, precision: Tensor) -> None:
        bins = len(precision) // 3
        root = cholesky_ex(precision[bins:, bins:]).L
        self._regression = -solve_factored(root, precision[bins:, :bins]).T

    def __call__(self, deviations: Tensor) -> Tensor:
        current = deviations[:, CURRENT]
        return torch.cat([current, current @ self._regression], dim=1).view_as(deviations)


def solve_factored(root: Tensor, columns: Tensor) -> Tensor:
    """As `torch.cholesky_solve`, which copies the factor, and on a GPU waits to check it."""
    return solve_triangular(root.mT, solve_triangular(root, columns, upper=False), upper=True)
