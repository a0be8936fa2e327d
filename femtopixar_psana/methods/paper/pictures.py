"""A batch of squares as the network sees them, and the slices that it gives back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...core.tensors import upload
from ...imaging.moments import SliceBatch
from ...imaging.square import SIDE_PX
from ..common.sample import Reduced


@dataclass(frozen=True, eq=False)
class Pictures:
    """`images` and `region` are (shots, 1, rows, columns); the rest is (shots, 1). Images peak near 1."""

    images: Tensor
    region: Tensor
    threshold: Tensor
    pc_per_unit: Tensor
    mev_per_px: Tensor
    fs_per_px: Tensor
    start_fs: Tensor

    @staticmethod
    def of(shots: Sequence[Reduced], peak: float, device: torch.device) -> Pictures:
        squares = [shot.square for shot in shots if shot.square]
        light = upload(np.stack([square.light for square in squares]), device)
        region = upload(np.unpackbits(np.stack([square.packed_region for square in squares]), axis=2), device)
        scales = [
            (s.threshold / peak, s.pc_per_unit * peak, s.mev_per_px, s.fs_per_px, s.start_fs) for s in squares
        ]
        return Pictures(
            light[:, None].float() / peak,
            region[:, None].bool(),
            *upload(np.array(scales), device).split(1, dim=1),
        )

    def measured(self) -> SliceBatch:
        return self._sliced(self.images * self.region)

    def drawn(self, output: Tensor, columns: slice = slice(None)) -> Tensor:
        """The network's output on these columns, zero outside its signal region and the shot's."""
        above = output > self.threshold[..., None, None]
        return output.clamp(min=0) * (self.region[..., columns] | above)

    def reference(self, measured: SliceBatch, drawn: Tensor, columns: slice = slice(None)) -> SliceBatch:
        """The shot's charge, with the energies that the network drew. Where it drew nothing, the shot's."""
        own = SliceBatch(measured.sums[..., columns], self.start_fs, self.fs_per_px)
        moments = self._sliced(drawn).moments()
        return own.with_moments(*torch.where(moments[:, :1] > 0, moments, own.moments())[:, 1:].unbind(1))

    def _sliced(self, images: Tensor) -> SliceBatch:
        rows = torch.arange(SIDE_PX, device=images.device) - SIDE_PX // 2
        powers = (rows * self.mev_per_px)[:, None] ** torch.arange(3, device=images.device)[:, None]
        return SliceBatch(
            powers @ images[:, 0].double() * self.pc_per_unit[..., None], self.start_fs, self.fs_per_px
        )


def column_mask(starts: Tensor, width: int) -> Tensor:
    """(shots, 1, 1, columns), true under the masks that begin at `starts` (shots, masks)."""
    offsets = torch.arange(SIDE_PX, device=starts.device) - starts[..., None]
    return ((offsets >= 0) & (offsets < width)).any(1)[:, None, None]
