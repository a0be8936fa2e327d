"""Priors for pulses that have not been learned: Gaussians of a guessed width, anywhere in the window."""

from __future__ import annotations

from dataclasses import replace
from math import log

import torch
from torch import Tensor

from ...core.sampling import subsample
from ..common.curves import FWHM_PER_SIGMA, unit_pulse
from ..common.masks import DEFAULT_MASK_SHARE, MIN_MASK_BINS
from ..common.settings import TrainSettings
from ..common.template import LOSS, SPREAD, Template
from .modes import UNKNOWN, USUAL, Scatter, first_scatter, response_to, with_scatter
from .prior import PulsePrior, lags_fs
from .reference import GaussianReference
from .search import MaskSearch
from .slot_hints import slot_times_fs

MASK_PER_FWHM = 2.5
GUESSED_MASK_PER_FWHM = 3.0  # a mask chosen by eye errs on the wide side
TYPICAL_SIGMAS = 8.0  # a pulse's signal to noise, until one has been seen
HINT_SCATTER = 0.2  # of a mask
SCAN_SHOTS, SCAN_WIDTHS = 48, 7


def width_in_bins(template: Template, settings: TrainSettings, sigma_fs: float) -> int:
    """Of the mask for pulses of this width."""
    bins = round((settings.mask_fs or MASK_PER_FWHM * FWHM_PER_SIGMA * sigma_fs) / template.step_fs)
    return min(max(bins, MIN_MASK_BINS), len(template.time_fs) // (settings.pulse_count + 1))


def without_lasing(reference: GaussianReference, settings: TrainSettings) -> PulsePrior:
    template = reference.template
    mask_fs = settings.mask_fs or DEFAULT_MASK_SHARE * (template.core_fs[1] - template.core_fs[0])
    prior = _gaussian(
        reference,
        replace(settings, mask_fs=mask_fs),
        mask_fs / GUESSED_MASK_PER_FWHM / FWHM_PER_SIGMA,
        UNKNOWN,
    )
    slots_fs = slot_times_fs(template, prior.pulses, prior.window_fs, mask_fs)
    if slots_fs is None:
        return prior
    covariance = torch.eye(prior.pulses).to(slots_fs) * (HINT_SCATTER * mask_fs) ** 2
    return replace(prior, slot_fs=slots_fs, slot_covariance=covariance)


def likeliest_width(
    reference: GaussianReference, lasing: Tensor, settings: TrainSettings, earlier: PulsePrior | None = None
) -> PulsePrior:
    """For lasing deviations (shots, 3, bins). An `earlier` prior lends its imprint, S2 scale and shear."""
    template, residuals = reference.template, subsample(lasing, SCAN_SHOTS) - reference.mean
    widest_fs = (template.core_fs[1] - template.core_fs[0]) / (settings.pulse_count + 2) / FWHM_PER_SIGMA
    widths_fs = torch.linspace(log(min(template.step_fs, widest_fs)), log(widest_fs), SCAN_WIDTHS).exp()
    priors = [_gaussian(reference, settings, sigma_fs, USUAL, earlier) for sigma_fs in widths_fs.tolist()]
    # The odds of searches with different noise models cannot be compared.
    trials = [(prior, MaskSearch(prior, reference, tolerant=False)(residuals)) for prior in priors]
    prior, found = max(trials, key=lambda trial: float(trial[1].evidence.nan_to_num(0).mean()))
    return replace(prior, typical_uj=max(prior.typical_uj, float(found.energy_uj.square().mean().sqrt())))


def _gaussian(
    reference: GaussianReference,
    settings: TrainSettings,
    sigma_fs: float,
    scatter: Scatter,
    earlier: PulsePrior | None = None,
) -> PulsePrior:
    template, pulses = reference.template, settings.pulse_count
    time_fs, (first, last) = template.time_fs, settings.window_fs or template.core_fs
    shapes = unit_pulse(
        time_fs, time_fs[(time_fs >= first) & (time_fs <= last)], time_fs.new_tensor(sigma_fs)
    )
    s1_noise, s2_noise = (float(reference.amplitude_noise(shapes, each).median()) for each in (LOSS, SPREAD))
    each, lag_fs = time_fs.new_ones(pulses), lags_fs(len(time_fs), template.step_fs)
    none = time_fs.new_zeros(pulses, 3, len(time_fs))
    centre_fs, s2_scale, shear, imprint = 0 * each, s2_noise / s1_noise * each, 0 * each, none
    if earlier and earlier.learned:
        nearest = torch.arange(pulses) * earlier.pulses // pulses
        centre_fs, s2_scale, shear, imprint = (
            values[nearest]
            for values in (earlier.centroid_fs, earlier.s2_scale, earlier.shear_fs_per_mev, earlier.imprint)
        )
    prior = PulsePrior(
        step_fs=template.step_fs,
        imprint=imprint,
        imprint_modes=none[:, None],
        response=response_to(
            unit_pulse(lag_fs, centre_fs, sigma_fs * each), s2_scale, shear, template.step_fs
        ),
        reshaping=none,
        response_modes=none[:, None],
        scale_covariance=0 * each.diag(),
        s2_exponent=earlier.s2_exponent if earlier else 0.0,
        slot_fs=(first + last) / 2 * each,
        slot_covariance=(last - first) ** 2 * each.diag(),
        current_weights=0 * time_fs,
        window_fs=(first, last),
        typical_uj=TYPICAL_SIGMAS * s1_noise,
        mask_bins=width_in_bins(template, settings, sigma_fs),
        learned=False,
    )
    return with_scatter(prior, float(template.spread_mev), first_scatter(pulses, scatter))
