"""Which shots a model can vouch for."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ...core.status import Status
from ..common.columns import detection_threshold
from ..common.summary import SPREAD_TERM, SummaryRange, small_sample_factor
from .estimator import Estimate, Estimator

PEAK_SIGMAS = 5.5
BAND_SIGMAS = 2.0
NEGATIVE_SIGMAS = 4.5
STRAY_SHARE = 0.15  # of the pulses' energy; less than this is their own misfit


@dataclass(frozen=True, eq=False)
class Limits:
    """Set on lasing-off shots. They apply to what is left of a shot once its pulses are taken out."""

    usual: SummaryRange
    peak_sigmas: float
    band_sigmas: float
    detection_sigmas: float

    def status(self, estimator: Estimator, estimate: Estimate, energy_uj: Tensor) -> Tensor:
        strays, responses = self.usual.residuals(estimator.template, estimate.leftover), estimate.responses
        own_misfit = STRAY_SHARE * energy_uj.abs().sum(1, keepdim=True) / estimator.probes.uj_per_sigma
        lases = (responses.peaks > own_misfit.clamp(min=self.peak_sigmas)).any(1) | (
            strays[:, SPREAD_TERM] > 1
        )
        restless = responses.band > (own_misfit.mean(1) / 2).clamp(min=self.band_sigmas)
        # No pulse gives energy back, so such a mask lies on a feature that the model has not seen.
        restless = restless | (estimate.significance < -NEGATIVE_SIGMAS).any(1)
        status = torch.where(restless | (strays[:, SPREAD_TERM] < -1), Status.UNFAMILIAR_BUNCH, Status.OK)
        status = torch.where(lases, Status.UNMASKED_LASING, status)
        return torch.where((strays[:, :SPREAD_TERM].abs() > 1).any(1), Status.UNFAMILIAR_BUNCH, status)


def fit_limits(usual: SummaryRange, shots: int, held: Estimate, significance: Tensor) -> Limits:
    """From so many training shots, and held-out ones analysed with the search running."""
    doubt = small_sample_factor(shots)
    return Limits(
        usual,
        peak_sigmas=doubt * max(PEAK_SIGMAS, 1.4 * float(held.responses.peaks.amax(1).quantile(0.99))),
        band_sigmas=doubt * max(BAND_SIGMAS, 1.4 * float(held.responses.band.quantile(0.99))),
        detection_sigmas=detection_threshold(significance, doubt),
    )
