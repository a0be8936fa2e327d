"""From a calibration to a model: the limits behind the statuses, and the noise floor."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...core.tensors import concatenate
from ..common.summary import SummaryRange
from .estimator import Estimate, Estimator
from .inpainter import Inpainter
from .limits import fit_limits
from .model import FastModel
from .posterior import BATCH_SHOTS
from .prior import PulsePrior
from .readout import Uncertainty, read_out

MOST_HELD_OUT = 500


def estimated(
    inpainter: Inpainter, prior: PulsePrior, deviations: Tensor, uncertainty: Uncertainty | None = None
) -> tuple[Estimate, Tensor, Tensor]:
    """The estimate of deviations (shots, 3, bins), and its energies and their errors (shots, P)."""
    estimator, parts = Estimator(inpainter, prior), []
    for batch in deviations.split(BATCH_SHOTS):
        found = estimator(batch.double())
        columns = read_out(estimator, found, uncertainty or Uncertainty(0 * prior.slot_covariance))
        parts.append((found, columns["pulse_energy_uj"], columns["pulse_energy_err_uj"]))
    estimates, energies, errors = zip(*parts)
    return concatenate(estimates), torch.cat(energies), torch.cat(errors)


def finish_model(
    inpainter: Inpainter,
    prior: PulsePrior,
    uncertainty: Uncertainty,
    off: Tensor,
    summary_range: SummaryRange,
    info: dict[str, Any],
) -> FastModel:
    """`off` (shots, 3, bins) are lasing-off deviations, which are analysed with the search running."""
    off = off[:MOST_HELD_OUT].float()
    held, energy_uj, error_uj = estimated(inpainter, prior, off, uncertainty)
    limits = fit_limits(summary_range, info["training_shots"], held, energy_uj / error_uj)
    floor_uj = energy_uj.square().mean(0).sqrt().tolist() if info["validation_shots"] else None
    return FastModel(None, info | {"noise_floor_uj": floor_uj}, inpainter, prior, uncertainty, limits, off)
