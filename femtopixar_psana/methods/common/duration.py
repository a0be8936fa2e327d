"""How long the light lasts: from 10% to 90% of a shot's energy."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from .columns import bounded
from .curves import FWHM_PER_SIGMA, gaussian

SHARES = 0.1, 0.9
CHORD_SIGMAS = 2.0  # a quantile leaps from one pulse to the next, so its slope is taken over this far


def quantile_times_fs(power_gw: Tensor, time_fs: Tensor, shares: Tensor) -> Tensor:
    """When profiles (shots, bins) have delivered these shares (shots, count) of their energy.

    It is the time spent below the share, which is also defined where noise makes the running sum fall.
    """
    running = functional.pad(power_gw, (1, 0)).cumsum(1)
    running = (running / running[:, -1:])[:, None]
    low, rise = running[..., 1:].minimum(running[..., :-1]), running.diff().abs() + 1e-12
    below = ((shares[..., None] - low) / rise).clamp(0, 1).sum(2)
    return time_fs[:1] + (time_fs[1:2] - time_fs[:1]) * (below - 0.5)


def duration_fs(power_gw: Tensor, time_fs: Tensor) -> Tensor:
    """(shots), for profiles (shots, bins)."""
    shares = torch.stack([torch.full_like(power_gw[:, 0], share) for share in SHARES], dim=1)
    return quantile_times_fs(power_gw, time_fs, shares).diff()[:, 0]


def without_resolution(power_gw: Tensor, time_fs: Tensor, resolution_fs: float) -> Tensor:
    """Durations (shots) less a Gaussian blur of this rms: blurring once more shows what it has added."""
    kernel = gaussian((time_fs[:, None] - time_fs) / resolution_fs)
    once, twice = (
        duration_fs(each, time_fs) for each in (power_gw, power_gw @ (kernel / kernel.sum(1).max()))
    )
    return (2 * once**2 - twice**2).clamp(min=0).sqrt()


def with_duration(columns: Mapping[str, Tensor], time_fs: Tensor) -> dict[str, Tensor]:
    """The profile's duration, with the error that those of its pulses' energies, times and widths give."""
    power_gw, energy_uj, error_uj = (
        columns[name] for name in ("power_gw", "pulse_energy_uj", "pulse_energy_err_uj")
    )
    shares = torch.stack([torch.full_like(power_gw[:, 0], share) for share in SHARES], dim=1)
    ends_fs, sigma_fs = (
        quantile_times_fs(power_gw, time_fs, shares),
        columns["pulse_fwhm_fs"] / FWHM_PER_SIGMA,
    )
    x = (ends_fs[..., None] - columns["pulse_time_fs"][:, None]) / sigma_fs[:, None]  # (shots, 2, pulses)
    of_energy = (torch.special.ndtr(x) - shares[..., None]) * (error_uj / energy_uj.sum(1, keepdim=True))[
        :, None
    ]
    reach = CHORD_SIGMAS * of_energy.norm(dim=2) + 1e-3
    chord = torch.cat([shares - reach, shares + reach], dim=1).clamp(0.01, 0.99)
    before, after = quantile_times_fs(power_gw, time_fs, chord).chunk(2, dim=1)
    weight = functional.normalize(
        energy_uj.abs()[:, None] * gaussian(x) / sigma_fs[:, None], p=1, dim=2, eps=1e-300
    )
    moves = [
        of_energy * ((after - before) / (2 * reach))[..., None],
        weight * columns["pulse_time_err_fs"][:, None],
        weight * x.clamp(-2, 2) * columns["pulse_fwhm_err_fs"][:, None] / FWHM_PER_SIGMA,
    ]
    error_fs = torch.cat(moves, dim=2).diff(dim=1).norm(dim=(1, 2))
    span_fs = time_fs[-1:] - time_fs[:1]
    return {**columns, "duration_fs": ends_fs.diff()[:, 0], "duration_err_fs": bounded(error_fs, span_fs / 3)}
