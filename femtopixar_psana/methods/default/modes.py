"""The ways in which a pulse and a slot's imprint vary from shot to shot."""

from __future__ import annotations

from dataclasses import replace
from math import pi
from typing import NamedTuple

import torch
from torch import Tensor

from ..common.curves import unit_pulse
from ..common.template import CURRENT, LOSS, SPREAD
from .prior import PulsePrior, shifted

ENVELOPE = 1.25  # in pulse widths: spikes reach a little beyond the mean pulse
PEDESTAL = 2.5  # likewise: tails, which shear draws out of a strong pulse
PEDESTAL_SHARE = 0.4  # of the spikes' rms
WAVENUMBERS = 0.9 * torch.arange(1.0, 8.0, dtype=torch.float64)  # of spikes, for each pulse width


class Scatter(NamedTuple):
    """The rms of each kind of mode, as a share of the pulse; for spikes, at the lowest wavenumber."""

    shift: float
    width: float
    s2_scale: float
    shear: float
    spikes: float  # in the power
    s2_spikes: float  # in equation S2 alone
    flow: float  # in the charge that lasing moves

    def of_modes(self) -> Tensor:
        """In the order of `response_modes`."""
        spectrum = (WAVENUMBERS[0] / WAVENUMBERS).sqrt().repeat_interleave(2)
        spectrum = torch.cat([PEDESTAL_SHARE * spectrum[:2], spectrum])  # the pedestal's come first
        return torch.cat([spectrum.new_tensor(self[:4]), *(size * spectrum for size in self[4:])])


# Where a lasing run starts from, and what must be allowed for without one. Chosen on simulated beams,
# but for the spikes of unknown pulses, which are as large as the frames from FLASH need.
USUAL = Scatter(shift=0.2, width=0.15, s2_scale=0.5, shear=0.1, spikes=0.15, s2_spikes=0.1, flow=0.03)
UNKNOWN = Scatter(shift=0.2, width=0.2, s2_scale=1.5, shear=1.2, spikes=0.4, s2_spikes=0.4, flow=0.6)
USUAL_IMPRINT = 0.3, 0.1  # in the order of `imprint_modes`


def slope(profiles: Tensor, step_fs: float) -> Tensor:
    return torch.gradient(profiles, spacing=step_fs, dim=-1)[0]


def in_channel(channel: int, profiles: Tensor) -> Tensor:
    """(..., bins) as (..., 3, bins), with nothing in the other channels."""
    return profiles[..., None, :] * (torch.arange(3) == channel)[:, None]


def response_to(power_gw: Tensor, s2_scale: Tensor, shear_fs_per_mev: Tensor, step_fs: float) -> Tensor:
    """What powers (P, ..., bins) add to the channels, as (P, ..., 3, bins). The others are (P)."""
    s2_scale, shear = (each.view(-1, *[1] * (power_gw.ndim - 1)) for each in (s2_scale, shear_fs_per_mev))
    return torch.stack([shear * slope(power_gw, step_fs), power_gw, s2_scale * power_gw], dim=-2)


def without_energy(profiles: Tensor, response: Tensor, step_fs: float) -> Tensor:
    return profiles - response * (profiles[..., LOSS, :].sum(-1) * step_fs)[..., None, None]


def response_modes(prior: PulsePrior, spread_mev: float) -> Tensor:
    """(P, modes, 3, bins), each about as large as the response itself."""
    response, step_fs, sigma_fs = prior.response, prior.step_fs, prior.sigma_fs[:, None, None]
    x = (prior.lag_fs - prior.centroid_fs[:, None, None]) / sigma_fs
    phase, resolved = WAVENUMBERS[:, None] * x, WAVENUMBERS[:, None] * step_fs < pi * sigma_fs
    envelope = unit_pulse(prior.lag_fs, prior.centroid_fs, ENVELOPE * prior.sigma_fs)[:, None]
    spikes = torch.stack([phase.sin() * resolved, phase.cos() * resolved], dim=2).flatten(1, 2) * envelope

    pedestal = unit_pulse(prior.lag_fs, prior.centroid_fs, PEDESTAL * prior.sigma_fs)[:, None]
    spikes = torch.cat([pedestal, pedestal * x / PEDESTAL, spikes], dim=1)

    def moved_charge(power_gw: Tensor) -> Tensor:
        """By a shear of one pulse width for each slice spread of loss."""
        return in_channel(CURRENT, slope(power_gw, step_fs) * sigma_fs / spread_mev)

    whole = [-sigma_fs * slope(response, step_fs), -sigma_fs * slope(response * x, step_fs)]
    modes = [
        torch.stack([*whole, in_channel(SPREAD, response[:, SPREAD])], dim=1),
        moved_charge(response[:, None, LOSS]),
        response_to(spikes, prior.s2_scale, prior.shear_fs_per_mev, step_fs),
        in_channel(SPREAD, spikes * prior.s2_scale[:, None, None]),
        moved_charge(spikes),
    ]
    return without_energy(torch.cat(modes, dim=1), response[:, None], step_fs)


def imprint_modes(prior: PulsePrior) -> Tensor:
    """(P, 2, 3, bins): a shift by one bin, and a change of depth."""
    return torch.stack([slope(prior.imprint, 1.0), prior.imprint], dim=1)


def with_scatter(prior: PulsePrior, spread_mev: float, scatter: Tensor) -> PulsePrior:
    """With the modes of its profiles, at these sizes (P, modes): the response's, then the imprint's."""
    modes = torch.cat([response_modes(prior, spread_mev), imprint_modes(prior)], dim=1)
    of_response, of_imprint = (modes * scatter[..., None, None]).tensor_split([-len(USUAL_IMPRINT)], dim=1)
    return replace(prior, response_modes=of_response, imprint_modes=of_imprint)


def first_scatter(pulses: int, of_response: Scatter = USUAL) -> Tensor:
    """As `with_scatter` takes it."""
    return torch.cat([of_response.of_modes(), WAVENUMBERS.new_tensor(USUAL_IMPRINT)]).repeat(pulses, 1)


def principal_modes(modes: Tensor, whitening: Tensor, bin_at: Tensor) -> tuple[Tensor, Tensor]:
    """For modes (P, modes, 3, bins) at these bins (P): their rotation (P, modes, modes) into components
    that fall in signal to noise, and those squared ratios (P, modes)."""
    white = (
        torch.stack([shifted(each, at[None])[0] for each, at in zip(modes, bin_at)]).flatten(2) @ whitening
    )
    ratios, rotation = torch.linalg.eigh(white @ white.mT)
    return rotation.flip(2).mT, ratios.flip(1)
