"""A whole bunch's energy, time, width and duration. Their errors are to first order in the profile."""

from __future__ import annotations

import torch
from torch import Tensor

from ...common.columns import bounded, pulse_columns
from ...common.duration import SHARES, quantile_times_fs
from .fit import Profile, WholeFit
from .reference import Seen

SLOPE_SHARE = 0.04  # of the energy, on either side of a quantile: the power there is the mean over that
FAINT_SIGMAS = 3.0
EDGE_LEVELS = 0.35, 0.5, 0.65  # of the peak; the outer two give the slope of an edge


def read_out(
    fit: WholeFit, seen: Seen, profile: Profile, floor: Tensor, error_scale: Tensor
) -> dict[str, Tensor]:
    """`floor` (bins, bins) is the covariance of lasing-off shots' power. `error_scale` is (shots, 1)."""
    template, power_gw = fit.terms.template, profile.power_gw
    time_fs, step_fs = template.time_fs, template.step_fs
    span_fs, total_uj = step_fs * len(time_fs), power_gw.sum(1, keepdim=True) * step_fs
    # Where no light stands above the noise, the time is that of the bunch.
    per_uj = total_uj / (total_uj**2 + FAINT_SIGMAS**2 * floor.sum() * step_fs**2 + 1e-12)
    centre_fs = (power_gw @ time_fs[:, None] * step_fs * per_uj).clamp(time_fs[:1], time_fs[-1:])

    shares = torch.cat(
        [torch.full_like(total_uj, q + side * SLOPE_SHARE) for side in (-1, 0, 1) for q in SHARES], 1
    )
    before, ends_fs, after = quantile_times_fs(power_gw, time_fs, shares).chunk(3, dim=1)
    earlier = (time_fs < ends_fs[..., None]).double() - shares[:, 2:4, None]
    of_duration = -(earlier * ((after - before) / (2 * SLOPE_SHARE))[..., None]).diff(dim=1)[:, 0] / total_uj

    width_fs, of_width = _width(power_gw, time_fs)
    filters = step_fs * torch.stack(
        [1 + 0 * power_gw, (time_fs - centre_fs) / total_uj, of_duration, of_width / step_fs], dim=1
    )
    errors = error_scale * (fit.variance(profile, filters) + (filters @ floor * filters).sum(2)).sqrt()
    total_err_uj, (time_err_fs, duration_err_fs, width_err_fs) = (
        errors[:, :1],
        bounded(errors[:, 1:], span_fs / 3).split(1, dim=1),
    )
    s1_power_gw = seen.loss_gw + total_uj / step_fs * seen.current_ka / seen.current_ka.sum(1, keepdim=True)
    per_pulse = {
        "pulse_energy_uj": total_uj,
        "pulse_energy_err_uj": total_err_uj,
        "pulse_s1_energy_uj": total_uj,
        "pulse_time_fs": centre_fs,
        "pulse_time_err_fs": time_err_fs,
        "pulse_fwhm_fs": width_fs,
        "pulse_fwhm_err_fs": width_err_fs,
    }
    return pulse_columns(per_pulse, total_err_uj[..., None] ** 2) | {
        "power_gw": power_gw,
        "power_err_gw": error_scale * (fit.variance(profile) + floor.diagonal()).sqrt(),
        "s1_power_gw": s1_power_gw,
        "duration_fs": ends_fs.diff()[:, 0],
        "duration_err_fs": duration_err_fs[:, 0],
    }


def _width(power_gw: Tensor, time_fs: Tensor) -> tuple[Tensor, Tensor]:
    """From the first time at half the peak to the last (shots, 1), and its gradient (shots, bins)."""
    peak_gw, peak = power_gw.max(1, keepdim=True)
    outer = power_gw.cummax(1).values.minimum(power_gw.flip(1).cummax(1).values.flip(1)) / peak_gw.abs()
    low, high = outer[:, :-1].minimum(outer[:, 1:]), outer[:, :-1].maximum(outer[:, 1:])
    widths = [
        (((high - level) / (high - low + 1e-12)).clamp(0, 1) * time_fs.diff()).sum(1, keepdim=True)
        for level in EDGE_LEVELS
    ]
    per_share = (widths[0] - widths[2]) / (EDGE_LEVELS[2] - EDGE_LEVELS[0]) / peak_gw
    nearness = 1 / ((outer - 0.5).abs() + 0.01) ** 2
    return widths[1], per_share * (nearness / nearness.sum(1, keepdim=True)).scatter_add(
        1, peak, 0 * peak_gw - 0.5
    )
