"""Turns an estimate into the numbers and the status that users get."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ..common.columns import nearest_pulse_sums, pulse_columns, with_status
from ..common.curves import FWHM_PER_SIGMA, unit_pulse
from ..common.template import CURRENT, LOSS, Template
from .estimator import Estimate, Estimator
from .limits import Limits

IMAGING_ERROR = 0.02  # of a pulse's energy: the electrons that lost most are too faint to be seen


class PulseEnergies(NamedTuple):
    """(shots, pulses), their covariance, and the factor on the power in each bin."""

    energy_uj: Tensor
    covariance: Tensor
    gain: Tensor

    @property
    def error_uj(self) -> Tensor:
        return self.covariance.diagonal(dim1=1, dim2=2).sqrt()

    @property
    def significance(self) -> Tensor:
        return self.energy_uj / self.error_uj


def pulse_energies(template: Template, estimate: Estimate) -> PulseEnergies:
    fit = estimate.fit
    sigma_fs = fit.whole.log_sigma.exp()
    shapes = unit_pulse(template.time_fs, fit.whole.time_fs, sigma_fs)
    # Charge that lasing moves along a chirp hides part of its loss from equation S1.
    (chirp,) = torch.gradient(template.moments(estimate.leftover)[:, LOSS], spacing=template.step_fs, dim=1)
    gains = (1 + fit.shear_fs_per_mev[..., None] * chirp[:, None]).clamp(0.5, 2)
    pulse_gain, gain = (shapes * gains).sum(2) / shapes.sum(2), (shapes * gains).sum(1) / shapes.sum(1)
    energy_uj = pulse_gain * fit.energy_uj
    error_gain = pulse_gain * estimate.unrest
    covariance = fit.energy_covariance * error_gain[:, :, None] * error_gain[:, None, :]
    unseen_uj2 = (IMAGING_ERROR * energy_uj) ** 2 + estimate.responses.stray_uj[:, None] ** 2
    covariance = covariance + torch.diag_embed(unseen_uj2)
    lacking_uj2 = (estimate.placement.doubt_uj**2 - covariance.diagonal(dim1=1, dim2=2)).clamp(min=0)
    return PulseEnergies(energy_uj, covariance + torch.diag_embed(lacking_uj2), gain)


def read_out(estimator: Estimator, estimate: Estimate, limits: Limits) -> dict[str, Tensor]:
    """The result's columns for a batch, pulses in order of time."""
    template, fit = estimator.template, estimate.fit
    energy_uj, covariance, gain = energies = pulse_energies(template, estimate)
    measured = template.moments(estimate.measured)
    s1_power_gw = (
        measured[:, CURRENT] * (template.moments(estimate.inpainted) - measured)[:, LOSS] * estimate.mask
    )
    power_err_gw = torch.zeros_like(gain).scatter(1, estimate.masked_bins, fit.power_err_gw)
    per_pulse = {
        "pulse_energy_uj": energy_uj,
        "pulse_energy_err_uj": energies.error_uj,
        "pulse_s1_energy_uj": nearest_pulse_sums(
            s1_power_gw, template.time_fs, template.step_fs, fit.gaussians.time_fs
        ),
        "pulse_time_fs": fit.whole.time_fs,
        "pulse_fwhm_fs": FWHM_PER_SIGMA * fit.whole.log_sigma.exp(),
    }
    columns = pulse_columns(per_pulse, covariance) | {
        "power_gw": fit.signal[:, LOSS] * gain * estimate.mask,
        "power_err_gw": power_err_gw * gain * estimate.unrest,
        "s1_power_gw": s1_power_gw,
    }
    return with_status(columns, limits.status(estimator, estimate, energy_uj), limits.detection_sigmas)
