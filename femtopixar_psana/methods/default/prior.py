"""What is known about the pulses before a shot is seen."""

from __future__ import annotations

from dataclasses import dataclass
from math import sqrt

import torch
from torch import Tensor

from ..common.curves import ROOT_TWO_PI, gaussian
from ..common.template import Template

ROUGHNESS_LENGTHS = (1.0, 0.4, 0.15, 1e-3)  # in pulse sigmas; the last is single bins
ENVELOPE_SIGMAS = 1.25
MEAN_OF_PEAK = sqrt(0.5)  # a Gaussian's mean height, weighed by itself


@dataclass(frozen=True, eq=False)
class PulsePrior:
    """Pulses in order of time. Nothing here says how strong a given shot's pulses are.

    A pulse is a Gaussian plus roughness, both in proportion to its energy. `roughness` is (3, lengths):
    the flow of charge that lasing causes, structure in the power, and departures from equation S2.
    `heat_per_gw` is the scale that S2 lacks, `heat_shares` each pulse's part of that, and `heat_scatter`
    its relative jitter. Strong lasing heats more than in proportion, by the exponent `heat_bend`.
    Electrons that lose energy arrive earlier by `shear_fs_per_mev`, so the current follows the slope of
    the power. The flow's roughness is in units of `shear_range_fs_per_mev`.
    `signature` is the mark that a slot leaves in the current; see `learn_signature`.
    """

    window_fs: tuple[float, float]
    mask_bins: int
    time_fs: Tensor
    time_covariance: Tensor
    signature: Tensor
    log_sigma: Tensor
    log_sigma_scatter: Tensor
    roughness: Tensor
    shear_fs_per_mev: float
    shear_range_fs_per_mev: float
    heat_per_gw: float
    heat_shares: Tensor
    heat_bend: float
    heat_scatter: Tensor
    typical_uj: float
    learned: bool

    @property
    def pulses(self) -> int:
        return len(self.time_fs)

    @property
    def sigma_fs(self) -> float:
        return float(self.log_sigma.mean().exp())

    @property
    def peak_gw(self) -> float:
        """Of a typical pulse."""
        return self.typical_uj / (ROOT_TWO_PI * self.sigma_fs)

    def heat_scale(self, template: Template) -> Tensor:
        """The SPREAD for each GW, in each bin: that of the nearest pulse."""
        nearness = -0.5 * ((template.time_fs[:, None] - self.time_fs) / self.log_sigma.mean().exp()) ** 2
        return self.heat_per_gw * nearness.softmax(1) @ self.heat_shares

    def mixing(self, template: Template) -> Tensor:
        """The matrix from a pulse's three parts, in GW, to the deviations; both flattened."""
        same = torch.eye(len(template.time_fs)).to(template.time_fs)
        (slope,) = torch.gradient(same, spacing=template.step_fs, dim=0)
        none, heat = torch.zeros_like(same), self.heat_scale(template).diag()
        rows = (
            (self.shear_range_fs_per_mev * slope, self.shear_fs_per_mev * slope, none),
            (none, same, none),
            (none, heat, heat),
        )
        return torch.cat([torch.cat(row, dim=1) for row in rows])

    def roughness_covariance(self, time_fs: Tensor) -> Tensor:
        """(3, bins, bins), relative to the envelope of the pulse."""
        lengths_fs = self.sigma_fs * time_fs.new_tensor(ROUGHNESS_LENGTHS)
        distance = (time_fs[:, None] - time_fs) / lengths_fs[:, None, None]
        return torch.tensordot(self.roughness**2, gaussian(distance), dims=1)


def strength(of_peak: Tensor) -> Tensor:
    """What `heat_bend` is the exponent of, for a power in typical peaks: 1 within a typical pulse."""
    return (1 + of_peak.abs()) / (1 + MEAN_OF_PEAK)
