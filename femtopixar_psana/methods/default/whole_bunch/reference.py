"""A shot against its lasing-off reference, where every slice is masked and only the current is left."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ...common.template import CURRENT, LOSS, S2_EXPONENT, SPREAD
from ..inpainter import Inpainter
from ..linear import WholeFiller
from .screen import ScreenLine

DRIFTING_MODES = 8


@dataclass(frozen=True, eq=False)
class Seen:
    """`residuals` (shots, 3, bins) hold the shots' own current, and what lasing added in S1 and S2.

    S1 sums to zero. `total_uj` (shots) is the sum that it lacks, by the screen; NaN where that is unknown.
    """

    residuals: Tensor
    inpainted: Tensor  # (shots, 3, bins): the reference's deviations
    total_uj: Tensor

    @property
    def current_ka(self) -> Tensor:
        return self.residuals[:, CURRENT]

    @property
    def loss_gw(self) -> Tensor:
        return self.residuals[:, LOSS]

    @property
    def added(self) -> Tensor:
        """The current times the added variance."""
        return self.residuals[:, SPREAD] * self.current_ka ** (1 - S2_EXPONENT)

    @property
    def added_mev2(self) -> Tensor:
        """(shots): the added variance's mean over the bunch."""
        return self.added.sum(1) / self.current_ka.sum(1)


@dataclass(frozen=True, eq=False)
class WholeReference:
    """`covariance` (bins, bins) is that of S1 without lasing. It gives a shift in energy no weight.

    `drift` (modes) is the variance of each of the `drifting_modes` from run to run.
    """

    inpainter: Inpainter
    covariance: Tensor
    drift: Tensor
    screen: ScreenLine | None

    @cached_property
    def _filler(self) -> WholeFiller:
        return WholeFiller(self.inpainter.reference.precision)

    @cached_property
    def drifting_modes(self) -> Tensor:
        """(modes, bins): 1 sigma of the main ways in which S1 jitters, such as chirp and curvature."""
        current_ka = self.inpainter.reference.template.current_ka
        values, vectors = torch.linalg.eigh(centred(centred(self.covariance, current_ka).T, current_ka))
        return (vectors * values.clamp(min=0).sqrt()).T[-DRIFTING_MODES:]

    def __call__(self, deviations: Tensor, places: Tensor) -> Seen:
        """For deviations (shots, 3, bins) and `places_of` them."""
        gaussian = self.inpainter.reference
        template = gaussian.template
        every_bin = torch.arange(deviations.shape[2], device=deviations.device).expand(len(deviations), -1)
        inpainting = self.inpainter.prepare(deviations - gaussian.mean, every_bin, self._filler)
        inpainted = template.centred(
            inpainting.linear + self.inpainter.correction(inpainting) + gaussian.mean
        )
        residuals = deviations - inpainted
        residuals[:, CURRENT] = (deviations[:, CURRENT] + template.current_ka).clamp(min=0)
        unknown = torch.nan * places[:, 0]
        return Seen(
            residuals,
            inpainted,
            self.screen.total_uj(template, deviations, places) if self.screen else unknown,
        )


def loss_covariance(precision: Tensor) -> Tensor:
    """Of S1 given the current, from the precision of all three channels."""
    bins = len(precision) // 3
    return torch.cholesky_inverse(torch.linalg.cholesky(precision[bins:, bins:]))[:bins, :bins].contiguous()


def centred(power_gw: Tensor, current_ka: Tensor) -> Tensor:
    """What S1 shows of powers (..., bins) once the bunch is shifted in energy until they sum to zero."""
    return power_gw - power_gw.sum(-1, keepdim=True) / current_ka.sum(-1, keepdim=True) * current_ka
