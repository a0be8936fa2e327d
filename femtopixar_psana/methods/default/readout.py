"""Energies, times, widths and power, with their errors: equation 7 of docs/method.md."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..common.columns import nearest_pulse_sums, pulse_columns
from ..common.curves import FWHM_PER_SIGMA, gaussian, unit_pulse
from ..common.template import CURRENT, LOSS, S2_EXPONENT, SPREAD
from .estimator import Estimate, Estimator
from .fit import per_pulse
from .modes import slope
from .prior import TAPER, on_axis

IMAGING_ERROR = 0.02  # of a pulse's energy: for modes that are not fitted, and tails too faint to be seen
SHEAR_ERROR = 0.3  # of each correction for shear, which is to first order
UNKNOWN_ERRORS = 0.07, 1.5  # those two, where no lasing run has shown the pulses
SHAPE_ERROR = 0.04  # in pulse widths: what the modes leave open of a strong pulse's time and width
USUAL_SPOT = 3.5  # in sigmas: what chance gives on nine shots of ten
MOST_GAIN = 2.0  # for shear, beyond which the first order means nothing


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """What calibration leaves open: each pulse's zero level (P, P), and a factor on the fit's errors."""

    zero_covariance: Tensor
    error_scale: float = 1.0


def read_out(estimator: Estimator, estimate: Estimate, uncertainty: Uncertainty) -> dict[str, Tensor]:
    """The result's columns for a batch, but for status and pulse count."""
    template, fit, step_fs = estimator.template, estimate.fit, estimator.template.step_fs
    energy_uj, power_gw, pulses = fit.energy_uj, estimate.pulses[:, :, LOSS], fit.scales.shape[1]
    # A shot that is noisier than usual outside its pulses is so under them too.
    error_scale = (
        uncertainty.error_scale
        * estimate.noise_level.maximum((estimate.spot_sigmas / USUAL_SPOT) ** 2).clamp(min=1)[:, None]
    )
    # Products of these (shots, P, draws, terms) are the covariances of the profiles' amplitudes.
    factor = fit.inverse_root().unflatten(2, (pulses, -1)).movedim(2, 1) * fit.scales[:, :, None]
    factor = (factor * error_scale[..., None, None])[..., : 1 + estimator.fit.modes]
    profiles = estimator.fit.profiles[:, : factor.shape[3], LOSS]

    lag_fs, sigma_fs = estimator.lag_fs - estimator.centroid_fs[:, None], estimator.sigma_fs
    # Noise in the wings would rule plain moments. The factors restore a Gaussian's shift and widening.
    taper = gaussian(lag_fs / (TAPER * sigma_fs[:, None]))
    weights = torch.stack([1.4 * lag_fs * taper, 2 * lag_fs**2 * taper], dim=2) * step_fs
    of_response = profiles[:, :1] @ weights
    weights = weights - of_response * step_fs
    noise_uj = estimator.fit.noise_uj[estimate.placement.place, estimator.fit.pulse]
    per_uj = energy_uj / (energy_uj**2 + noise_uj**2)  # the inverse of the energy, but safe at zero
    shift_fs, widening = ((power_gw[:, :, None] @ weights)[:, :, 0] * per_uj[..., None]).unbind(2)
    errors = (factor @ (profiles @ weights)).norm(dim=2) / torch.hypot(energy_uj, noise_uj)[..., None]
    width_fs = (sigma_fs**2 + widening - shift_fs**2).clamp(min=sigma_fs**2 / 4).sqrt()
    time_fs = template.time_fs[estimate.slot] + estimator.centroid_fs + of_response[:, 0, 0] + shift_fs

    gain, moved_fs = _without_shear(estimator, estimate, time_fs, width_fs, per_uj)
    of_energy = factor[..., 0] * gain[..., None]
    relative, of_shear = (IMAGING_ERROR, SHEAR_ERROR) if estimator.prior.learned else UNKNOWN_ERRORS
    sheared = of_shear * torch.hypot(gain - 1, moved_fs / (2 * FWHM_PER_SIGMA * sigma_fs))
    own_variance = (relative**2 + sheared**2) * energy_uj**2 + estimate.unexplained_uj**2
    covariance = of_energy @ of_energy.mT + uncertainty.zero_covariance
    covariance = covariance + energy_uj[..., None] * estimator.prior.scale_covariance * energy_uj[:, None]
    covariance = covariance + torch.diag_embed(own_variance + estimate.placement.energy_variance)
    least_fs = SHAPE_ERROR * sigma_fs
    # The fit can move a slot too, so the placements beside it are in both variances.
    time_variance = estimate.placement.time_variance.maximum(errors[..., 0] ** 2)
    # The second order of shear goes as the move over the pulse's width.
    time_variance = time_variance + (moved_fs * (moved_fs / sigma_fs).abs().clamp(min=of_shear)) ** 2

    power_variance = per_pulse((factor.mT @ factor).flatten(2).float(), estimator.power_products).clamp(min=0)
    power_variance = power_variance + uncertainty.zero_covariance.diagonal()[:, None] * profiles[:, 0] ** 2
    both = torch.stack([power_gw * gain[..., None], power_variance * gain[..., None] ** 2], dim=2)
    place = estimate.slot + moved_fs / step_fs
    before, after = (on_axis(both, place.floor().nan_to_num(0).long() + more) for more in (0, 1))
    power_gw, power_variance = (
        before.lerp(after, (place % 1)[..., None, None]).sum(1) * estimate.mask[:, None]
    ).unbind(1)

    measured, reference = template.moments(estimate.measured), template.moments(estimate.inpainted)
    s1_power_gw = measured[:, CURRENT] * (reference - measured)[:, LOSS] * estimate.mask
    of_pulses = {
        "pulse_energy_uj": gain * energy_uj,
        "pulse_energy_err_uj": covariance.diagonal(dim1=1, dim2=2).sqrt(),
        "pulse_s1_energy_uj": nearest_pulse_sums(s1_power_gw, template.time_fs, step_fs, time_fs),
        "pulse_time_fs": time_fs + moved_fs,
        "pulse_time_err_fs": (time_variance + least_fs**2).sqrt(),
        "pulse_fwhm_fs": FWHM_PER_SIGMA * width_fs,
        "pulse_fwhm_err_fs": FWHM_PER_SIGMA * least_fs.hypot(errors[..., 1] / (2 * sigma_fs)),
    }
    return pulse_columns(of_pulses, covariance) | {
        "power_gw": power_gw,
        "power_err_gw": power_variance.sqrt(),
        "s1_power_gw": s1_power_gw,
    }


def _without_shear(
    estimator: Estimator, estimate: Estimate, time_fs: Tensor, width_fs: Tensor, per_uj: Tensor
) -> tuple[Tensor, Tensor]:
    """The factor on each pulse's energy, and what to add to its time, as (shots, P).

    Electrons that lose energy arrive earlier. Along a chirp that hides part of their loss from equation S1,
    and it moves the rest by the shear times their added mean square energy for each unit of loss.
    """
    template, energy_uj = estimator.template, estimate.fit.energy_uj
    lag_fs = estimator.lag_fs - estimator.centroid_fs[:, None]
    moved_pc_fs = -(estimate.pulses[:, :, CURRENT] * lag_fs).sum(2) * template.step_fs
    shear = estimator.shear_fs_per_mev.mean() if estimator.prior.learned else per_uj * moved_pc_fs
    moments = template.moments(estimate.without_pulses)
    local = torch.stack([moments[:, CURRENT], slope(moments[:, LOSS], template.step_fs)], dim=2)
    current_ka, chirp = (unit_pulse(template.time_fs, time_fs, width_fs) @ local * template.step_fs).unbind(2)
    current_ka = current_ka.clamp(min=template.current_ka.mean() / 10)
    s2_scale = estimator.s2_scale + per_uj * (
        estimate.pulses[:, :, SPREAD].sum(2) * template.step_fs - estimator.s2_scale * energy_uj
    )
    loss_mev = estimate.pulses[:, :, LOSS].square().sum(2) * template.step_fs * per_uj / current_ka
    return (1 + shear * chirp).clamp(1 / MOST_GAIN, MOST_GAIN), shear * (
        s2_scale * current_ka ** (1 - S2_EXPONENT) + loss_mev
    )
