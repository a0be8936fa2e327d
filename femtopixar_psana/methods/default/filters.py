"""Matched filters along the bunch, which ask whether anything there looks like a pulse."""

from __future__ import annotations

import torch
from torch import Tensor

from ..common.curves import gaussian, unit_pulse
from ..common.template import LOSS, SPREAD
from .modes import in_channel
from .prior import PulsePrior
from .reference import GaussianReference

NARROW_PLACES, WIDE_PLACES, WIDE = 56, 12, 4.0  # the wide ones, in pulse widths, see lasing all along


class MatchedFilters:
    """For LOSS, for SPREAD, and for both as in a pulse. Lasing-off residuals give responses of variance 1."""

    def __init__(self, reference: GaussianReference, prior: PulsePrior) -> None:
        time_fs, (first, last) = reference.template.time_fs, reference.template.core_fs
        sigma_fs = prior.sigma_fs.mean()
        narrow_fs, wide_fs = (
            torch.linspace(first, last, n).to(time_fs) for n in (NARROW_PLACES, WIDE_PLACES)
        )
        # The ends of the bunch jitter in ways that are far from Gaussian, so wide filters keep off them.
        inner = torch.sin(torch.pi * ((time_fs - first) / (last - first)).clamp(0, 1)) ** 2
        wide = unit_pulse(time_fs, wide_fs, WIDE * sigma_fs) * inner
        shapes = torch.cat([unit_pulse(time_fs, narrow_fs, sigma_fs), wide])
        shapes /= prior.step_fs * shapes.sum(1, keepdim=True)
        loss, spread = in_channel(LOSS, shapes), in_channel(SPREAD, shapes * prior.s2_scale.mean())
        white = torch.stack([loss, spread, loss + spread]).flatten(2) @ reference.whitening
        self.uj_per_sigma = 1 / white[2].norm(dim=1)
        self.filters = (white / white.norm(dim=2, keepdim=True)).permute(2, 0, 1).contiguous()
        reach_fs = torch.hypot(prior.slot_covariance.diagonal().sqrt(), 2 * prior.sigma_fs)
        near = gaussian((narrow_fs[:, None] - prior.slot_fs - prior.centroid_fs) / reach_fs).amax(1)
        self.nearness = torch.cat([near * prior.learned, 0 * wide_fs])  # to a pulse, from 0 to 1

    def __call__(self, white: Tensor) -> Tensor:
        """(shots, 3, places) from whitened residuals (shots, 3 bins)."""
        return torch.tensordot(white, self.filters, dims=1)
