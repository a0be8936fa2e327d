"""The mean lasing-off bunch, and a shot's deviation from it in the units of lasing."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

CURRENT, LOSS, SPREAD = range(3)
LASING = slice(LOSS, SPREAD + 1)
S2_EXPONENT = 2 / 3  # the paper's equation S2
END_SHARE = 0.05  # of the charge


@dataclass(frozen=True, eq=False)
class Template:
    """Mean slice moments on the model's time axis; each is (bins).

    Its methods take and give moments and deviations as (shots, 3, bins).
    """

    time_fs: Tensor
    current_ka: Tensor
    energy_mev: Tensor
    variance_mev2: Tensor
    step_fs: float = field(init=False)
    _moments: Tensor = field(init=False)

    def __post_init__(self) -> None:
        # A plain number, so that using it never waits for a GPU.
        object.__setattr__(self, "step_fs", float(self.time_fs[1] - self.time_fs[0]))
        object.__setattr__(
            self, "_moments", torch.stack([self.current_ka, self.energy_mev, self.variance_mev2])[None]
        )

    @property
    def core_fs(self) -> tuple[float, float]:
        """The bunch without its ends, which vary too much to be inferred from the rest."""
        share = self.current_ka.cumsum(0) / self.current_ka.sum()
        first, last = self.time_fs[
            torch.searchsorted(share, share.new_tensor([END_SHARE, 1 - END_SHARE]))
        ].tolist()
        return first, last

    @property
    def spread_mev(self) -> Tensor:
        """The rms slice spread."""
        return (self.current_ka @ self.variance_mev2 / self.current_ka.sum()).sqrt()

    @property
    def resolution_limit_fs(self) -> float:
        """The rms time resolution is no worse: a blur limits how sharply the current's logarithm bends."""
        lit, log_current = (
            self.current_ka > END_SHARE * self.current_ka.max(),
            self.current_ka.clamp(min=1e-9).log(),
        )
        bend = (2 * log_current[2:-2] - log_current[4:] - log_current[:-4])[lit[4:] & lit[:-4]]
        return 2 * self.step_fs / float(bend.max().clamp(min=1e-6).sqrt())

    @cached_property
    def summary_weights(self) -> Tensor:
        """(3, bins, 4): sums over each channel that measure a whole bunch, in units of the mean one."""
        current = self.current_ka
        u = self.time_fs / (current @ self.time_fs**2 / current.sum()).sqrt()
        powers = u[:, None] ** torch.arange(4, device=u.device)
        spread = (current ** (1 - S2_EXPONENT) / self.spread_mev**2)[:, None] * powers
        return torch.stack([powers, powers / self.spread_mev, spread])

    def moments(self, deviations: Tensor) -> Tensor:
        """The inverse of `deviations`, but for the energy offset."""
        current = deviations[:, CURRENT] + self.current_ka
        divisor = current.clamp(min=1e-3 * self.current_ka.max())
        energy = self.energy_mev - deviations[:, LOSS] / divisor
        return torch.stack(
            [current, energy, self.variance_mev2 + deviations[:, SPREAD] / divisor**S2_EXPONENT], 1
        )

    def deviations(self, moments: Tensor) -> Tensor:
        """`lasing_between` the shots and the template, less a shift of each whole bunch in energy."""
        return self.centred(lasing_between(moments, self._moments))

    def centred(self, deviations: Tensor) -> Tensor:
        """Shift the whole bunch in energy until its LOSS sums to zero: beam energy jitters freely."""
        current = deviations[:, CURRENT] + self.current_ka
        shift_mev = deviations[:, LOSS].sum(1, keepdim=True) / current.sum(1, keepdim=True)
        result = deviations.clone()
        result[:, LOSS] -= shift_mev * current
        return result


def lasing_between(measured: Tensor, reference: Tensor) -> Tensor:
    """Two sets of moments (shots, 3, bins) as their difference in CURRENT (kA), LOSS (GW) and SPREAD.

    LOSS is equation S1:    current * (reference's mean energy - mean energy)
    SPREAD is equation S2:  current^(2/3) * (variance - reference's variance), which lacks a scale

    A pulse adds its own shape to each, whatever the current.
    """
    current = measured[:, CURRENT]
    return (measured - reference) * torch.stack([torch.ones_like(current), -current, current**S2_EXPONENT], 1)


def fit_template(moments: Tensor, time_fs: Tensor) -> Template:
    """The charge-weighted mean of moments (shots, 3, bins) on the axis (bins)."""
    current, energy, variance = moments.unbind(1)
    weight = current.sum(0).clamp(min=1e-12)
    mean_energy = torch.zeros_like(time_fs)
    for _ in range(3):  # each shot's energy offset is known only against the mean of all
        offset = (current * (energy - mean_energy)).sum(1, keepdim=True) / current.sum(1, keepdim=True)
        mean_energy = (current * (energy - offset)).sum(0) / weight
    return Template(time_fs, current.mean(0), mean_energy, (current * variance).sum(0) / weight)
