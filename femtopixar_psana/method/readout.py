"""Turns an estimate into the numbers and the status that users get."""

from __future__ import annotations

import torch
from torch import Tensor

from ..pulses.prior import FWHM_PER_SIGMA, unit_pulse
from ..reference.template import LOSS
from ..status import Status
from .estimator import Estimate, Estimator
from .limits import Limits

IMAGING_ERROR = 0.02  # of a pulse's energy: the electrons that lost most are too faint to be seen
RESOLVED_FWHMS = 0.8


def read_out(estimator: Estimator, estimate: Estimate, limits: Limits) -> dict[str, Tensor]:
    """The result's columns for a batch, pulses in order of time."""
    template, fit = estimator.template, estimate.fit
    sigma_fs = fit.whole.log_sigma.exp()
    shapes = unit_pulse(template.time_fs, fit.whole.time_fs, sigma_fs)
    # Charge that lasing moves along a chirp hides part of its loss from equation S1.
    (chirp,) = torch.gradient(template.moments(estimate.leftover)[:, LOSS], spacing=template.step_fs, dim=1)
    gains = (1 + fit.shear_fs_per_mev[..., None] * chirp[:, None]).clamp(0.5, 2)
    pulse_gain, gain = (shapes * gains).sum(2) / shapes.sum(2), (shapes * gains).sum(1) / shapes.sum(1)
    energy_uj = pulse_gain * fit.energy_uj
    covariance = fit.energy_covariance * pulse_gain[:, :, None] * pulse_gain[:, None, :]
    covariance = covariance + torch.diag_embed((IMAGING_ERROR * energy_uj) ** 2)
    error_uj = torch.maximum(covariance.diagonal(dim1=1, dim2=2).sqrt(), estimate.placement.doubt_uj)
    s1_power_gw = (estimate.measured - estimate.inpainted)[:, LOSS] * estimate.mask
    nearest = (template.time_fs - fit.gaussians.time_fs[..., None]).abs().argmin(1)
    per_pulse = {
        "pulse_energy_uj": energy_uj,
        "pulse_energy_err_uj": error_uj,
        "pulse_s1_energy_uj": torch.zeros_like(energy_uj).scatter_add(1, nearest, s1_power_gw)
        * template.step_fs,
        "pulse_time_fs": fit.whole.time_fs,
        "pulse_fwhm_fs": FWHM_PER_SIGMA * sigma_fs,
    }
    order = fit.whole.time_fs.argsort(dim=1)
    columns = {name: values.gather(1, order) for name, values in per_pulse.items()}
    columns |= _pair_columns(columns, covariance, order)
    columns |= {
        "power_gw": fit.signal[:, LOSS] * gain * estimate.mask,
        "power_err_gw": torch.zeros_like(gain).scatter(1, estimate.masked_bins, fit.power_err_gw) * gain,
        "s1_power_gw": s1_power_gw,
        "total_energy_uj": energy_uj.sum(1),
        "total_energy_err_uj": covariance.sum((1, 2)).sqrt(),
        "pulse_count": (fit.energy_uj > limits.detection_sigmas * fit.energy_err_uj).sum(1),
    }

    status = limits.status(template, estimator.probes, estimate.leftover, energy_uj)
    widths_fs = columns["pulse_fwhm_fs"]
    merged = (
        columns["pulse_time_fs"].diff(dim=1) < RESOLVED_FWHMS * (widths_fs[:, 1:] + widths_fs[:, :-1]) / 2
    ).any(1)
    lases = columns["total_energy_uj"] > limits.detection_sigmas * columns["total_energy_err_uj"]
    status = torch.where((status == Status.OK) & merged & lases, Status.PULSES_UNRESOLVED, status)
    finite = (
        torch.cat([energy_uj, error_uj, columns["power_gw"], columns["power_err_gw"]], dim=1)
        .isfinite()
        .all(1)
    )
    return columns | {"status": torch.where(finite, status, Status.FIT_FAILED)}


def _pair_columns(columns: dict[str, Tensor], covariance: Tensor, order: Tensor) -> dict[str, Tensor]:
    """The second pulse against the first."""
    if order.shape[1] == 1:
        return dict.fromkeys(("delay_fs", "pulse_ratio", "pulse_ratio_err"), covariance[:, 0, 0] * torch.nan)
    first, second = columns["pulse_energy_uj"][:, :2].unbind(1)
    first_err, second_err = columns["pulse_energy_err_uj"][:, :2].unbind(1)
    shared = covariance[torch.arange(len(order), device=order.device), order[:, 0], order[:, 1]]
    ratio = second / first
    ratio_err = (second_err**2 + (ratio * first_err) ** 2 - 2 * ratio * shared).sqrt() / first.abs()
    return {
        "delay_fs": columns["pulse_time_fs"].diff(dim=1)[:, 0],
        "pulse_ratio": ratio.nan_to_num(torch.nan, torch.nan, torch.nan),
        "pulse_ratio_err": ratio_err.nan_to_num(torch.nan, torch.nan, torch.nan),
    }
