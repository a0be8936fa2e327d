"""Finds out from a lasing run whether the whole bunch lases, or else how many pulses it has."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from scipy.signal import find_peaks
from torch import Tensor
from torch.nn import functional

from ..common.curves import gaussian
from ..common.summary import CURRENT_TERMS, bunch_summary
from ..common.template import CURRENT, END_SHARE, LASING, S2_EXPONENT, SPREAD, Template

LEAST_FILLING = 0.5  # beyond that, masks would leave too little of the bunch to fill them from
SMOOTHING = 0.01  # of the bunch's core
LEAST_PROMINENCE = 0.08  # of the highest peak
PEAK_SIGMAS = 5.0
DETAIL, LEAST_LIKENESS = 0.1, 0.7  # a share of the core, and a correlation
MORE_SCATTER, HEATING_ERROR = 1.3, 0.05


@dataclass(frozen=True)
class LasingMode:
    """`filling` is the share of the charge that lases, and `peaks_fs` where the mean lasing peaks."""

    filling: float
    peaks_fs: list[float]

    @property
    def whole_bunch(self) -> bool:
        return self.filling > LEAST_FILLING


def filling_of(added: Tensor, current_ka: Tensor) -> Tensor:
    """The participation ratio (...) of the current times the added variance (..., bins): 1 if even."""
    added, floor_ka = added.clamp(min=0), 0.1 * current_ka.amax(-1, keepdim=True)
    return added.sum(-1) ** 2 / ((added**2 / current_ka.maximum(floor_ka)).sum(-1) * current_ka.sum(-1))


def mode_against_off(template: Template, off: Tensor, lasing: Tensor) -> LasingMode:
    """From the deviations (shots, 3, bins) of both runs.

    A retuned laser heater also widens every slice. But it reaches the ends, and scatters as before.
    """
    (off, current_ka), (lasing, _) = _added(template, off), _added(template, lasing)
    mean, noise = lasing.mean(0) - off.mean(0), (lasing.var(0) / len(lasing) + off.var(0) / len(off)).sqrt()
    own = current_ka * template.variance_mev2
    heating = in_weaker_end(mean, current_ka) / in_weaker_end(own, current_ka)
    if (lasing.std(0) / off.std(0))[current_ka > current_ka.mean()].median() < MORE_SCATTER * (1 + heating):
        mean = mean - heating * own
        noise = noise + HEATING_ERROR * heating * own
    filling = filling_of(mean - PEAK_SIGMAS * noise, current_ka).nan_to_num(0)
    return LasingMode(float(filling), _peaks_fs(template, mean, noise))


def mode_against_monitor(template: Template, lasing: Tensor, gem_uj: Tensor) -> LasingMode:
    """With no reference: from each slice's regression on the gas monitor's readings (shots).

    A shorter bunch lases more and has other horns, so what the current explains is left out.
    """
    added, current_ka = _added(template, lasing)
    controls = functional.pad(bunch_summary(template, lasing)[:, CURRENT_TERMS], (1, 0), value=1.0)
    centred = gem_uj - controls @ (torch.linalg.pinv(controls) @ gem_uj)
    per_uj, noise = centred @ added / centred.square().sum(), added.std(0) / centred.norm()
    filling = filling_of(per_uj - noise, current_ka).nan_to_num(0)
    return LasingMode(float(filling), _peaks_fs(template, per_uj, noise))


def gains_energy(template: Template, off: Tensor, lasing: Tensor) -> bool:
    """Whether the mean S1 is the added spread upside down. Detail tells, as the chirp may drift."""
    (first, last), change = template.core_fs, lasing.mean(0) - off.mean(0)
    kernel = gaussian((template.time_fs[:, None] - template.time_fs) / (DETAIL * (last - first)))
    detail = change[LASING] - change[LASING] @ (kernel / kernel.sum(0))
    return bool(detail.corrcoef()[0, 1] < -LEAST_LIKENESS)


def ends_of(current_ka: Tensor) -> tuple[Tensor, Tensor]:
    """Which bins are the head, and which the tail, of currents (..., bins)."""
    ahead = (current_ka.cumsum(-1) - current_ka / 2) / current_ka.sum(-1, keepdim=True)
    return ahead < END_SHARE, ahead > 1 - END_SHARE


def in_weaker_end(added: Tensor, current_ka: Tensor) -> Tensor:
    """The added variance (...) of the head or the tail, from its product with the current (..., bins)."""
    head, tail = ((added * end).sum(-1) / (current_ka * end).sum(-1) for end in ends_of(current_ka))
    return head.minimum(tail).nan_to_num(0).clamp(min=0)


def _added(template: Template, deviations: Tensor) -> tuple[Tensor, Tensor]:
    """The current times the added variance (shots, bins), smoothed; and the mean current."""
    (first, last), current_ka = template.core_fs, (deviations[:, CURRENT] + template.current_ka).clamp(min=0)
    width_fs = max(SMOOTHING * (last - first), template.step_fs / 2)
    kernel = gaussian((template.time_fs[:, None] - template.time_fs) / width_fs)
    return deviations[:, SPREAD] * current_ka ** (1 - S2_EXPONENT) @ (
        kernel / kernel.sum(0)
    ), current_ka.mean(0)


def _peaks_fs(template: Template, profile: Tensor, noise: Tensor) -> list[float]:
    first, last = template.core_fs
    least = (PEAK_SIGMAS * noise).clamp(min=LEAST_PROMINENCE * profile.max()).numpy()
    peaks, _ = find_peaks(profile.clamp(min=0).numpy(), height=least, prominence=least / 2)
    return [at_fs for at_fs in template.time_fs[peaks].tolist() if first <= at_fs <= last]
