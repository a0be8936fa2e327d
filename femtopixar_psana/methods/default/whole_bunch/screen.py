"""The bunch's place on the screen against its energy before the undulator: equation 12 of docs/method.md."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ...common.sample import BEAM_MEV, SCREEN_MEV
from ...common.summary import bunch_summary
from ...common.template import Template
from ..zero_level import LEAST_CORRELATION
from .drift import drift_variance

FEWEST_SHOTS = 40
OUTLIER_SIGMAS = 5.0


@dataclass(frozen=True, eq=False)
class ScreenLine:
    """Where a bunch lands without lasing. Wakes in the undulator make that depend on its current."""

    offsets_mev: Tensor  # (3): a constant, and factors on the logarithms of charge and length
    noise_mev: float  # of one shot
    drift_mev: float  # of a run's mean

    def total_uj(self, template: Template, deviations: Tensor, places: Tensor) -> Tensor:
        """(shots): what each bunch has lost."""
        terms = _terms(template, deviations)
        return terms[:, 1].exp() * template.step_fs * (terms @ self.offsets_mev - _offset_mev(places))


def fit_screen_line(template: Template, deviations: Tensor, places: Tensor) -> ScreenLine | None:
    """From lasing-off shots in order of time. None unless the screen follows the beam's energy."""
    offset_mev = _offset_mev(places)
    read = usual(offset_mev)
    if read.sum() < FEWEST_SHOTS or not follows_beam(places):
        return None
    terms, offset_mev = _terms(template, deviations[read]), offset_mev[read]
    offsets_mev = torch.linalg.lstsq(terms, offset_mev[:, None], driver="gelsd").solution[:, 0]
    residual = offset_mev - terms @ offsets_mev
    return ScreenLine(offsets_mev, float(residual.std()), float(drift_variance(residual).sqrt()))


def follows_beam(places: Tensor, lasing: bool = False) -> bool:
    """Whether screen and reading share their jitter, as a stuck one does not. Lasing adds its own."""
    read = usual(_offset_mev(places))
    return bool(
        read.sum() > 2
        and places[read][:, [SCREEN_MEV, BEAM_MEV]].T.corrcoef()[0, 1] > LEAST_CORRELATION / (1 + lasing)
    )


def usual(readings: Tensor) -> Tensor:
    """Which readings (shots) are there, and are not wild."""
    apart = (readings - readings.nanmedian()).abs()
    return apart <= OUTLIER_SIGMAS * 1.48 * apart.nanmedian()


def _offset_mev(places: Tensor) -> Tensor:
    return places[:, SCREEN_MEV] - places[:, BEAM_MEV]


def _terms(template: Template, deviations: Tensor) -> Tensor:
    return torch.nn.functional.pad(bunch_summary(template, deviations)[:, :2], (1, 0), value=1.0)
