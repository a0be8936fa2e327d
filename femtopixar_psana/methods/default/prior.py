"""The prior on what each slot of the foil adds to a shot: equations 3 and 4 of docs/method.md."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import pi, sqrt

import torch
from torch import Tensor
from torch.nn import functional

from ..common.curves import gaussian
from ..common.template import CURRENT, LOSS, SPREAD

MEAN_OF_PEAK = sqrt(0.5)  # a Gaussian's mean height, weighed by itself
TAPER = 2.0  # in pulse widths: of the Gaussian under which a profile's moments are taken


@dataclass(frozen=True, eq=False)
class PulsePrior:
    """For P pulses in order of time. Nothing here says how strong a given shot's pulses are.

    Each profile is (P, 3, bins) or (P, modes, 3, bins), with its slot at the middle bin.
    """

    step_fs: float
    imprint: Tensor  # what a slot adds, whether or not it lases
    imprint_modes: Tensor  # 1 sigma of each way in which that varies
    response: Tensor  # what each uJ adds; its LOSS sums to 1 uJ
    reshaping: Tensor  # how its shape changes with `log_strength`; it carries no energy
    response_modes: Tensor  # 1 sigma of each way in which it varies; they carry no energy
    scale_covariance: Tensor  # (P, P): what calibration leaves open of the energies' scales, as shares
    s2_exponent: float  # by which equation S2 grows faster than the power; see `strength`
    slot_fs: Tensor  # (P): the mean time of each slot
    slot_covariance: Tensor  # (P, P)
    current_weights: Tensor  # (bins): the current's sum under them adds to the log odds of a slot
    window_fs: tuple[float, float]  # where slots may be
    typical_uj: float
    mask_bins: int
    learned: bool  # from a lasing run

    @property
    def pulses(self) -> int:
        return len(self.slot_fs)

    @property
    def lag_fs(self) -> Tensor:
        return lags_fs(self.response.shape[2], self.step_fs).to(self.response)

    @property
    def centroid_fs(self) -> Tensor:
        """(P): of the mean pulse, from its slot. It is that of the square, which noisy tails hardly move."""
        squares = self.response[:, LOSS].square()
        return squares @ self.lag_fs / squares.sum(1)

    @property
    def sigma_fs(self) -> Tensor:
        """(P): of the Gaussian with the mean pulse's sum of squares, which noisy tails hardly change."""
        return 1 / (2 * sqrt(pi) * self.response[:, LOSS].square().sum(1) * self.step_fs)

    @property
    def s2_scale(self) -> Tensor:
        """(P): equation S2 for each GW."""
        return self.response[:, SPREAD].sum(1) * self.step_fs

    @property
    def shear_fs_per_mev(self) -> Tensor:
        """(P): how much earlier electrons arrive for the energy that they lose, by the charge that moves."""
        # Tapered, as the wings hold what merely goes along with strong pulses, such as compression.
        x = (self.lag_fs - self.centroid_fs[:, None]) / (TAPER * self.sigma_fs[:, None])
        moved = (self.response[:, CURRENT] * x * gaussian(x)).sum(1) * TAPER * self.sigma_fs
        return -moved / (self.response[:, LOSS] * (1 - x**2) * gaussian(x)).sum(1)

    def log_strength(self, energy_uj: Tensor) -> Tensor:
        """The logarithm of `strength` within pulses of these energies."""
        return ((1 + MEAN_OF_PEAK * energy_uj.abs() / self.typical_uj) / (1 + MEAN_OF_PEAK)).log()

    def strength(self, s2: Tensor) -> Tensor:
        """Of each slice, for the S2 that the pulses add (..., P, bins): 1 within a typical pulse."""
        peak = self.typical_uj * self.response[:, SPREAD].abs().amax(1, keepdim=True)
        return (1 + s2.abs() / peak) / (1 + MEAN_OF_PEAK)


def lags_fs(bins: int, step_fs: float) -> Tensor:
    return (torch.arange(bins, dtype=torch.float64) - bins // 2) * step_fs


def shifted(profiles: Tensor, places: Tensor) -> Tensor:
    """Profiles (..., bins) with their middle moved to each of these bins (places): (places, ..., bins)."""
    bins = profiles.shape[-1]
    return (
        functional.pad(profiles, (bins, bins)).unfold(-1, bins, 1).movedim(-2, 0)[bins + bins // 2 - places]
    )


def on_axis(profiles: Tensor, slot: Tensor) -> Tensor:
    """Profiles (shots, P, channels, bins) about their slots, moved to these whole bins (shots, P)."""
    return _moved(profiles, slot - profiles.shape[3] // 2, profiles.shape)


def about_slots(profiles: Tensor, slot: Tensor) -> Tensor:
    """The reverse, for profiles (shots, channels, bins) on the axis."""
    return _moved(profiles[:, None], profiles.shape[2] // 2 - slot, (*slot.shape, *profiles.shape[1:]))


def _moved(profiles: Tensor, by: Tensor, shape: Sequence[int]) -> Tensor:
    bins = shape[3]
    index = (torch.arange(1, bins + 1, device=by.device) - by[..., None, None]).clamp(0, bins + 1)
    return functional.pad(profiles, (1, 1)).expand(*shape[:3], -1).gather(3, index.expand(shape))
