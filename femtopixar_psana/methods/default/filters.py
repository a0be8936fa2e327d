"""Matched filters along the bunch, which ask whether anything there looks like a pulse."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from ..common.curves import gaussian, unit_pulse
from ..common.template import LOSS, S2_EXPONENT, SPREAD
from .modes import in_channel
from .prior import PulsePrior
from .reference import GaussianReference

NARROW_PLACES, WIDE_PLACES, WIDE = 56, 12, 4.0  # the wide ones, in pulse widths, see lasing all along
# A spot's rms width in bins, and its place in slice spreads. Wide ones are burns, which need light to show.
SPOTS = (2.5, -3.0), (2.5, -1.5), (2.5, 0.0), (2.5, 1.5), (2.5, 3.0), (4.5, -1.2), (4.5, 0.0), (4.5, 1.2)
REACH = 3.0  # in widths: how far a pulse disturbs what a fit leaves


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
        spots = _spots(reference, narrow_fs).flatten(0, 1).flatten(1) @ reference.whitening
        unit = functional.normalize(torch.cat([white.flatten(0, 1), spots]), dim=1)
        self._filters = (reference.whitening @ unit.T).float()  # they only judge, so that is precise enough
        self.time_fs = torch.cat([narrow_fs, wide_fs])
        self.sigma_fs = torch.cat([sigma_fs + 0 * narrow_fs, WIDE * sigma_fs + 0 * wide_fs])
        jitter_fs = prior.slot_covariance.diagonal().sqrt()[:, None]
        near = gaussian(
            (narrow_fs - (prior.slot_fs + prior.centroid_fs)[:, None]) / jitter_fs.hypot(REACH * sigma_fs)
        )
        self.nearness = torch.cat([near.amax(0) * prior.learned, 0 * wide_fs])  # to a pulse, from 0 to 1
        # What a response may say about a pulse's energy. A pulse that was not learned may be anywhere.
        self.pulse_uj_per_sigma = self.uj_per_sigma * (self.nearness if prior.learned else 1)

    def seen_sigmas(self, energy_uj: Tensor, time_fs: Tensor) -> Tensor:
        """(shots, places): about how much of these pulses (shots, P) and their tails each filter sees."""
        near = gaussian((self.time_fs - time_fs[..., None]) / (REACH * self.sigma_fs))
        return (energy_uj.abs()[:, None] @ near)[:, 0] / self.uj_per_sigma

    def __call__(self, residuals: Tensor) -> tuple[Tensor, Tensor]:
        """The responses (shots, 3, places) to residuals (shots, 3, bins); and (shots, spots, places)."""
        both = (residuals.flatten(1).float() @ self._filters).double()
        pulses, spots = both.tensor_split([3 * len(self.time_fs)], dim=1)
        return pulses.unflatten(1, (3, -1)), spots.unflatten(1, (len(SPOTS), -1))


def _spots(reference: GaussianReference, times_fs: Tensor) -> Tensor:
    """(spots, places, 3, bins): what a small spot of extra light on the screen adds to the deviations."""
    template = reference.template
    spread_mev, (widths, offsets) = template.variance_mev2.sqrt(), times_fs.new_tensor(SPOTS).T[..., None]
    widening = (
        (offsets**2 - 1)
        * spread_mev**2
        * template.current_ka.clamp(min=template.current_ka.mean() / 10) ** (S2_EXPONENT - 1)
    )
    channels = torch.stack([torch.ones_like(widening), -offsets * spread_mev, widening], dim=1)
    return (
        channels[:, None]
        * gaussian((template.time_fs - times_fs[:, None]) / (widths[..., None] * template.step_fs))[
            :, :, None
        ]
    )
