"""Models that are learned from a lasing run alone, each with its own test on that run.

All draw on torch's random state.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from ...core.errors import InputError
from ...core.progress import Progress
from ...core.sampling import subsample
from ...core.status import ADVICE, Status
from ..common.interface import AdaptiveWorker, Model
from ..common.masks import check_masks
from ..common.misfit import misfits
from ..common.settings import TrainSettings
from ..common.summary import fit_summary_range
from ..common.template import fit_template
from .calibration import ROUNDS, Calibration, Free, Run, calibrate
from .covariance import fit_reference
from .finishing import finish_model
from .guess import likeliest_width
from .inpainter import untrained_inpainter
from .model import FastModel
from .posterior import Inference
from .prior import shifted
from .readout import Uncertainty
from .zero_level import MonitorLine

MOST_SHOTS = 1000
WEAK_SHARE = 1 / 3  # of a run: these shots stand in for lasing-off ones at the start
WEAKEST_SHARE = 0.02
CARRIED_ERROR = 0.5  # in a shot's sigmas: of a zero level that moved with the slots
# On errors from noise that was learned under pulses, of which the gas monitor checks only the sum.
UNSEEN_NOISE = 1.35
EDGE_SHARE = 0.1  # of the peak current; with more at an end of the time axis, the bunch has outgrown it


class CannotAdapt(InputError):
    """`status` is for the rows that the model cannot serve."""

    def __init__(self, reason: str, status: Status = Status.MODEL_MISFIT) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model, and how it does on the shots that it was learned from."""

    model: FastModel
    line: MonitorLine | None
    largest_score: float
    error_uj: Tensor  # (P): the median
    problem: CannotAdapt | None

    def accepted(self) -> FastModel:
        if self.problem:
            raise self.problem
        return self.model


def with_new_pulses(model: FastModel, found: Calibration, run: Run, moments: Tensor) -> Candidate:
    """`moments` (shots, 3, bins) are the run's. The reference, and so the network, stays."""
    prior, inference = found.prior, Inference(found.prior, found.reference)
    noise_uj = inference.fit.noise_uj.mean(0)
    zero_error_uj = CARRIED_ERROR * noise_uj
    if not (found.line and found.line.usable):
        # Then nothing tells the weakest pulses from a dip that has drifted.
        weakest_uj = inference(run.lasing, draw=False).energy_uj.nanquantile(WEAKEST_SHARE, dim=0)
        zero_error_uj = zero_error_uj.hypot(weakest_uj + noise_uj)
    covariance = zero_error_uj.square().diag()
    if prior.pulses == model.pulses:
        covariance = covariance + model.uncertainty.zero_covariance
    new = finish_model(
        model.inpainter,
        prior,
        replace(model.uncertainty, zero_covariance=covariance),
        model.held_out,
        model.limits.summary_range,
        model.info | {"adapted": "pulses"},
    )
    return _tested(new, found.line, moments)


def with_new_reference(
    found: Calibration, run: Run, moments: Tensor, info: dict[str, Any], free: Free
) -> Candidate:
    """Shots less a draw of their pulses stand in for lasing-off ones. The network knew the old reference."""
    reference, prior, line = found.reference, found.prior, found.line
    assert line is not None
    if not line.usable:
        raise CannotAdapt(
            f"the pulses' energy correlates with the gas monitor by only {line.correlation:.2f}, so that "
            "cannot fix their zero level; take a lasing-off run, and train on it"
        )
    posterior = Inference(prior, reference)(subsample(run.lasing, MOST_SHOTS))
    places, place = posterior.slot.unique(return_inverse=True)
    imprints = shifted(prior.imprint, places)[place, torch.arange(prior.pulses)].sum(1)
    off = reference.template.centred(reference.unwhitened(posterior.noise) + imprints + reference.mean)
    info = info | {
        "adapted": "pulses and mean bunch" if free == Free.MEAN else "pulses, mean bunch and noise",
        "zero_level": "gas monitor",
        "training_shots": len(run.lasing),
        "validation_shots": 0,
        "validation_losses": [],
    }
    error_scale = max(1.0, line.error_scale) * (UNSEEN_NOISE if free == Free.NOISE else 1)
    new = finish_model(
        untrained_inpainter(off, reference, float(prior.sigma_fs.mean())),
        prior,
        Uncertainty(line.zero_covariance, error_scale),
        off,
        fit_summary_range(reference.template, off),
        info,
    )
    return _tested(new, line, moments)


def from_lasing_alone(
    moments: Tensor,
    time_fs: Tensor,
    gem_uj: Tensor,
    settings: TrainSettings,
    info: dict[str, Any],
    progress: Progress,
) -> Candidate:
    """Each slice is regressed on the gas monitor. The intercept is the first mean bunch."""
    weak = gem_uj.argsort()[: round(WEAK_SHARE * len(gem_uj))].sort().values
    template = fit_template(moments[weak], time_fs)
    if template.current_ka[[0, -1]].max() > EDGE_SHARE * template.current_ka.max():
        raise CannotAdapt(
            "the bunch is longer than the model's time axis; train again", Status.UNFAMILIAR_BUNCH
        )
    check_masks(template, settings)
    deviations = template.deviations(moments)
    familiar = fit_summary_range(template, deviations).familiar_current(template, deviations)
    run, weak = Run(deviations[familiar], gem_uj=gem_uj[familiar]), weak[familiar[weak]]
    centred = (gem_uj - gem_uj[familiar].mean()) * familiar
    if not centred.any():
        raise CannotAdapt("the gas monitor's reading never changes; name another with --use gem=NAME")
    per_uj = torch.tensordot(centred, deviations.nan_to_num(0), dims=1) / centred.square().sum()
    reference = fit_reference(deviations[weak] - gem_uj[weak, None, None] * per_uj, template)
    start = Calibration(reference, likeliest_width(reference, run.lasing, settings))
    found = calibrate(start, run, Free.NOISE, ROUNDS[Free.NOISE], settings, progress)
    return with_new_reference(found, run, moments[familiar], info, Free.NOISE)


class OwnTest(NamedTuple):
    largest_score: float
    error_uj: Tensor
    problem: CannotAdapt | None


def _tested(model: FastModel, line: MonitorLine | None, moments: Tensor) -> Candidate:
    return Candidate(model, line, *own_test(model, moments, moments.new_zeros(len(moments), 3)))


def own_test(model: Model, moments: Tensor, places: Tensor) -> OwnTest:
    """How a model does on the shots that it was learned from; see `Candidate`."""
    worker = cast(AdaptiveWorker, model.worker(torch.device("cpu")))
    batches = list(map(worker.measure, moments.split(worker.batch_shots), places.split(worker.batch_shots)))
    sums = torch.cat([each.scores for each in batches]).sum(0)
    status, error_uj = (
        torch.cat([each.columns[name] for each in batches]) for name in ("status", "pulse_energy_err_uj")
    )
    problem = None
    if (status != Status.OK).double().mean() > 0.5:
        ((commonest, _),) = Counter(map(Status, status[status != Status.OK].tolist())).most_common(1)
        problem = CannotAdapt(ADVICE[commonest], commonest)
    elif misfits(sums.numpy(), len(moments), model.info["training_shots"]):
        problem = CannotAdapt("the model does not fit these shots even once it has learned from them")
    largest = float(sums.abs().max()) / len(moments)
    return OwnTest(largest, error_uj.nanmedian(0).values, problem)
