"""The last step of every method: from pulses to the result's columns."""

from __future__ import annotations

import torch
from torch import Tensor

from ...core.status import Status

RESOLVED_FWHMS = 0.8
FALSE_ALARM_RATE = 0.01
UNKNOWN_ASYMMETRY = 1.0  # the error of one that may be anything


def nearest_pulse_sums(power_gw: Tensor, time_fs: Tensor, step_fs: float, pulse_fs: Tensor) -> Tensor:
    """The energy of profiles (shots, bins), with each bin given to the nearest pulse (shots, pulses)."""
    nearest = (time_fs - pulse_fs[..., None]).abs().min(1).indices  # argmin is far slower
    return torch.zeros_like(pulse_fs).scatter_add(1, nearest, power_gw) * step_fs


def pulse_columns(per_pulse: dict[str, Tensor], covariance: Tensor) -> dict[str, Tensor]:
    """The pulses in order of time, their sum, and the second against the first.

    Each of `per_pulse` is (shots, pulses), and the energies' `covariance` is (shots, pulses, pulses).
    """
    order = per_pulse["pulse_time_fs"].argsort(dim=1)
    columns = {name: values.gather(1, order) for name, values in per_pulse.items()}
    columns["total_energy_uj"] = columns["pulse_energy_uj"].sum(1)
    columns["total_energy_err_uj"] = covariance.sum((1, 2)).sqrt()
    if order.shape[1] == 1:
        none = covariance[:, 0, 0] * torch.nan
        return columns | dict.fromkeys(
            ("delay_fs", "delay_err_fs", "pulse_ratio", "pulse_ratio_err", "asymmetry", "asymmetry_err"), none
        )
    first, second = columns["pulse_energy_uj"][:, :2].unbind(1)
    first_err, second_err = columns["pulse_energy_err_uj"][:, :2].unbind(1)
    shared = covariance[torch.arange(len(order), device=order.device), order[:, 0], order[:, 1]]
    ratio = second / first
    ratio_err = (second_err**2 + (ratio * first_err) ** 2 - 2 * ratio * shared).sqrt() / first.abs()
    asymmetry, asymmetry_err = _asymmetry(first, second, first_err, second_err, shared)
    return columns | {
        "delay_fs": columns["pulse_time_fs"].diff(dim=1)[:, 0],
        "delay_err_fs": columns["pulse_time_err_fs"][:, :2].norm(dim=1),
        "asymmetry": asymmetry,
        "asymmetry_err": asymmetry_err,
        "pulse_ratio": ratio.float().nan_to_num(torch.nan, torch.nan, torch.nan),
        "pulse_ratio_err": ratio_err.float().nan_to_num(torch.nan, torch.nan, torch.nan),
    }


def _asymmetry(
    first: Tensor, second: Tensor, first_err: Tensor, second_err: Tensor, shared: Tensor
) -> tuple[Tensor, Tensor]:
    """And its error, from the energies (shots), their errors and their covariance."""
    first, second = first.clamp(min=0), second.clamp(min=0)
    total = first + second
    variance = 4 * ((first * second_err) ** 2 + (second * first_err) ** 2 - 2 * first * second * shared)
    error = bounded(variance.sqrt() / total**2, UNKNOWN_ASYMMETRY)
    return torch.where(total > 0, (second - first) / total, 0), torch.where(
        total > 0, error, UNKNOWN_ASYMMETRY
    )


def bounded(error: Tensor, prior_error: Tensor | float) -> Tensor:
    """An error to first order grows without limit as a pulse fades. What was known beforehand limits it."""
    return (error**-2 + prior_error**-2).rsqrt()


def with_status(
    columns: dict[str, Tensor], status: Tensor, detection_sigmas: float, must_resolve: bool = True
) -> dict[str, Tensor]:
    """Add the pulse count, and to the method's `status` (shots) the reasons that the numbers give.

    Without `must_resolve`, the profile and the total do not hang on telling the pulses apart.
    """
    widths_fs = columns["pulse_fwhm_fs"]
    gaps_fs = columns["pulse_time_fs"].diff(dim=1)
    merged = (gaps_fs < RESOLVED_FWHMS / 2 * (widths_fs[:, 1:] + widths_fs[:, :-1])).any(1)
    lases = columns["total_energy_uj"] > detection_sigmas * columns["total_energy_err_uj"]
    if must_resolve:
        status = torch.where((status == Status.OK) & merged & lases, Status.PULSES_UNRESOLVED, status)
    names = (
        "pulse_energy_uj",
        "pulse_energy_err_uj",
        "pulse_time_fs",
        "power_gw",
        "power_err_gw",
        "s1_power_gw",
    )
    finite = torch.cat([columns[name] for name in names], dim=1).float().isfinite().all(1)
    return columns | {
        "status": torch.where(finite | (status != Status.OK), status, Status.FIT_FAILED),
        "pulse_count": (columns["pulse_energy_uj"] > detection_sigmas * columns["pulse_energy_err_uj"]).sum(
            1
        ),
    }


def detection_threshold(held_significance: Tensor, inflation: float) -> float:
    """The energy, in sigmas, that lasing-off pulses (shots, pulses) pass at the false-alarm rate."""
    enough = held_significance.numel() * FALSE_ALARM_RATE >= 2
    return max(float(held_significance.quantile(1 - FALSE_ALARM_RATE)) if enough else 3.5 * inflation, 2.33)
