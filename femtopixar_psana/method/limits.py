"""Which shots a model can vouch for."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..pulses.probes import Probes
from ..reference.template import CURRENT, HEAT, LOSS, Template
from ..status import Status

OUTLINE_SIGMAS = 4.5
CURRENT_TERMS = slice(3)  # the columns of `outline` that lasing leaves alone
SPREAD = 5  # the column of `outline` that lasing raises
PEAK_SIGMAS = 5.5
BAND_SIGMAS = 2.0
STRAY_SHARE = 0.15  # of the pulses' energy; less than this is their own misfit
FALSE_ALARM_RATE = 0.01


def outline(template: Template, deviations: Tensor) -> Tensor:
    """Six numbers for a whole bunch: log charge, log length, skew, two chirp terms and spread."""
    current = (deviations[:, CURRENT] + template.current_ka).clamp(min=0)
    charge = current.sum(1)
    u = template.time_fs / (template.current_ka @ template.time_fs**2 / template.current_ka.sum()).sqrt()
    length = (current @ u**2 / charge).sqrt()
    variance_mev2 = template.current_ka @ template.variance_mev2 / template.current_ka.sum()
    chirps = [deviations[:, LOSS] @ shape / charge / variance_mev2.sqrt() for shape in (u, u**2)]
    spread = deviations[:, HEAT] @ template.current_ka ** (1 / 3) / charge / variance_mev2
    return torch.stack(
        [charge.log(), length.log(), current @ u**3 / charge / length**3, *chirps, spread], dim=1
    )


def usual_outline(outlines: Tensor) -> tuple[Tensor, Tensor]:
    """The median outline, and how far a familiar bunch may stray from it."""
    centre = outlines.quantile(0.5, dim=0)
    sigma = (outlines - centre).abs().quantile(0.9, dim=0) / 1.645
    harmless = outlines.new_tensor([0.12, 0.08, 0.1, 0.3, 0.3, 0.25])  # however steady the training run was
    return centre, torch.maximum(OUTLINE_SIGMAS * sigma, harmless) * _doubt(len(outlines))


@dataclass(frozen=True, eq=False)
class Limits:
    """Set on lasing-off shots. They apply to what is left of a shot once its pulses are taken out."""

    outline_centre: Tensor
    outline_tolerance: Tensor
    peak_sigmas: float
    band_sigmas: float
    detection_sigmas: float

    def status(self, template: Template, probes: Probes, leftover: Tensor, energy_uj: Tensor) -> Tensor:
        strays = (outline(template, leftover) - self.outline_centre) / self.outline_tolerance
        responses = probes(leftover)
        own_misfit = STRAY_SHARE * energy_uj.abs().sum(1, keepdim=True) / probes.uj_per_sigma
        lases = (responses[:, 2] > own_misfit.clamp(min=self.peak_sigmas)).any(1) | (strays[:, SPREAD] > 1)
        restless = _band(responses) > (own_misfit.mean(1) / 2).clamp(min=self.band_sigmas)
        status = torch.where(restless | (strays[:, SPREAD] < -1), Status.UNFAMILIAR_BUNCH, Status.OK)
        status = torch.where(lases, Status.UNMASKED_LASING, status)
        return torch.where((strays[:, :SPREAD].abs() > 1).any(1), Status.UNFAMILIAR_BUNCH, status)


def fit_limits(
    usual: tuple[Tensor, Tensor], shots: int, held_responses: Tensor, held_significance: Tensor
) -> Limits:
    """From the `usual_outline` of the training shots, and held-out shots analysed with the search running."""
    doubt = _doubt(shots)
    enough = held_significance.numel() * FALSE_ALARM_RATE >= 2
    detection = float(held_significance.quantile(1 - FALSE_ALARM_RATE)) if enough else 3.5 * doubt
    return Limits(
        *usual,
        peak_sigmas=doubt * max(PEAK_SIGMAS, 1.4 * float(held_responses[:, 2].amax(1).quantile(0.99))),
        band_sigmas=doubt * max(BAND_SIGMAS, 1.4 * float(_band(held_responses).quantile(0.99))),
        detection_sigmas=max(detection, 2.33),
    )


def _band(responses: Tensor) -> Tensor:
    return responses[:, :2].square().mean((1, 2)).sqrt()


def _doubt(shots: int) -> float:
    """A handful of shots shows too little of the jitter."""
    return 1 + 6 / shots
