"""A batch of time slices on a device, and their current, mean energy and energy variance."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..core.tensors import upload
from .slices import Slices

EMPTY_SHARE = 1e-3  # of the fullest slice


def packed_slices(shots: Sequence[Slices], width_step: int = 1) -> np.ndarray:
    """In one array, for one copy to a device. Empty columns fill it up to a multiple of `width_step`."""
    packed = np.zeros(
        (len(shots), 3, 1 + ceil(max(shot.sums.shape[1] for shot in shots) / width_step) * width_step)
    )
    for row, shot in zip(packed, shots):
        row[:2, 0] = shot.start_fs, shot.fs_per_px
        row[:, 1 : 1 + shot.sums.shape[1]] = shot.sums
    return packed


@dataclass(frozen=True, eq=False)
class SliceBatch:
    """As `Slices`: `sums` is (shots, 3, columns), and the others are (shots, 1)."""

    sums: Tensor
    start_fs: Tensor
    fs_per_px: Tensor

    @staticmethod
    def of(shots: Sequence[Slices], device: torch.device) -> SliceBatch:
        return SliceBatch.unpacked(upload(packed_slices(shots), device))

    @staticmethod
    def unpacked(packed: Tensor) -> SliceBatch:
        return SliceBatch(packed[..., 1:], packed[:, 0, :1], packed[:, 1, :1])

    def moments(self) -> Tensor:
        """Current (kA), mean energy (MeV) and energy variance (MeV^2), as (shots, 3, columns)."""
        charge = self.sums[:, :1]
        filled = charge > EMPTY_SHARE * charge.amax(2, keepdim=True).clamp(min=0)
        mean, square = (self.sums[:, 1:] / torch.where(filled, charge, torch.inf)).unbind(1)
        return torch.stack(
            [(charge * filled)[:, 0] / self.fs_per_px, mean, (square - mean * mean).clamp(min=0)], 1
        )

    def with_moments(self, mean_mev: Tensor, variance_mev2: Tensor) -> SliceBatch:
        """The same charge at other energies; both are (shots, columns)."""
        powers = torch.stack([torch.ones_like(mean_mev), mean_mev, variance_mev2 + mean_mev**2], dim=1)
        return SliceBatch(self.sums[:, :1] * powers, self.start_fs, self.fs_per_px)

    def on_axis(self, time_fs: Tensor) -> Tensor:
        """The moments (shots, 3, bins) on an even time axis (bins)."""
        return self._resliced(time_fs[:1, None], (time_fs[1:2] - time_fs[:1])[None], len(time_fs)).moments()

    def in_equal_slices(self, count: int) -> SliceBatch:
        """Each shot's signal region, cut into so many slices."""
        lit = (self.sums[:, 0] != 0).byte()
        first, end = lit.argmax(1, keepdim=True), lit.shape[1] - lit.flip(1).argmax(1, keepdim=True)
        step_fs = (end - first) * self.fs_per_px / count
        return self._resliced(self.start_fs + (first - 0.5) * self.fs_per_px + step_fs / 2, step_fs, count)

    def _resliced(self, start_fs: Tensor, step_fs: Tensor, count: int) -> SliceBatch:
        """The running sums are interpolated, which conserves charge and energy at any pixel size."""
        running = functional.pad(self.sums, (2, 3)).cumsum(2)
        edges_fs = start_fs + step_fs * (torch.arange(count + 1, device=running.device) - 0.5)
        position = ((edges_fs - self.start_fs) / self.fs_per_px + 0.5).clamp(0, self.sums.shape[2] + 1)[
            :, None
        ]
        index = position.long().expand(-1, 3, -1)
        f = position.frac()
        a, b, c, d = (running[..., k:].gather(2, index) for k in range(4))
        catmull_rom = b + f / 2 * (c - a + f * (2 * a - 5 * b + 4 * c - d + f * (3 * (b - c) + d - a)))
        return SliceBatch(catmull_rom.diff(dim=2), start_fs, step_fs)
