"""Learns a model from a lasing run alone: from nothing, or from a model that no longer fits it."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ...core.errors import InputError
from ...core.progress import Progress, silent
from ...core.sampling import subsample
from ...core.status import ADVICE, Status
from ..common.interface import Model
from ..common.masks import check_masks
from ..common.misfit import SIGNIFICANCE, TOLERANCE, misfits
from ..common.sample import Sample, by_reason, moments_of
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

MOST_SHOTS, FEWEST_SHOTS = 1000, 150
WEAK_SHARE = 1 / 3  # of a run: these shots stand in for lasing-off ones at the start
WEAKEST_SHARE = 0.02
CARRIED_ERROR = 0.5  # in a shot's sigmas: of a zero level that moved with the slots
EXCESS_SCATTER = 1.4  # about the gas monitor's line, beyond which the noise is learned again
# On errors from noise that was learned under pulses, of which the gas monitor checks only the sum.
UNSEEN_NOISE = 1.35
EDGE_SHARE = 0.1  # of the peak current; with more at an end of the time axis, the bunch has outgrown it
ZERO_PER_SCORE = 6.0  # a changed bunch may move the zero level by so many sigmas for each that shows


class CannotAdapt(InputError):
    """`status` is for the rows that the model cannot serve."""

    def __init__(self, reason: str, status: Status = Status.MODEL_MISFIT) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True, eq=False)
class _Trial:
    """A model, and how it does on the shots that it was learned from."""

    calibration: Calibration
    model: FastModel
    largest_score: float
    error_uj: Tensor  # (P): the median
    problem: CannotAdapt | None


def retargetable(model: Model) -> FastModel:
    if not isinstance(model, FastModel):
        raise InputError(
            f"only a fast model learns where the pulses are, and this is a {model.method} one; train again"
        )
    return model


def retarget_model(model: Model, lasing: Sample, settings: TrainSettings, progress: Progress) -> FastModel:
    model, shots = retargetable(model), subsample(lasing.shots, MOST_SHOTS)
    if not shots:
        raise InputError(f"the lasing run has no usable shot (left out: {by_reason(lasing.left_out)})")
    gem_uj = torch.tensor([shot.gem_uj for shot in shots], dtype=torch.float64)
    return adapt(model, moments_of(shots, model.time_fs), gem_uj, settings, progress)


def adapt(
    model: FastModel,
    moments: Tensor,
    gem_uj: Tensor,
    settings: TrainSettings | None = None,
    progress: Progress = silent,
) -> FastModel:
    """The model for shots with these moments (shots, 3, bins) and gas-monitor readings (shots).

    It learns no more than it must: the pulses, then the mean bunch too, then everything. `info["adapted"]`
    says which. The same shots give the same model. Raises `CannotAdapt`.
    """
    settings = replace(settings or TrainSettings(), pulses=(settings and settings.pulses) or model.pulses)
    check_masks(model.template, settings)
    moments = subsample(moments, MOST_SHOTS).double()
    gem_uj = subsample(gem_uj, MOST_SHOTS).double() - model.info.get("gem_pedestal_uj", 0.0)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        try:
            adapted = _least_changed(model, moments, gem_uj, settings, progress)
        except CannotAdapt:
            raise
        except InputError as error:
            raise CannotAdapt(str(error)) from error
    changed = {name: getattr(settings, name) for name in ("pulses", "mask_fs", "window_fs")}
    return replace(
        adapted, dark=model.dark, info=adapted.info | {"settings": model.info["settings"] | changed}
    )


def from_lasing_alone(
    moments: Tensor,
    time_fs: Tensor,
    gem_uj: Tensor,
    settings: TrainSettings,
    info: dict[str, Any],
    progress: Progress,
) -> FastModel:
    """It draws on torch's random state."""
    trial = _from_nothing(moments, time_fs, gem_uj, settings, info, progress)
    if trial.problem:
        raise trial.problem
    return trial.model


def _least_changed(
    model: FastModel, moments: Tensor, gem_uj: Tensor, settings: TrainSettings, progress: Progress
) -> FastModel:
    reference, monitored = model.inpainter.reference, gem_uj.isfinite()
    enough = int(monitored.sum()) >= FEWEST_SHOTS
    if enough:
        moments, gem_uj = moments[monitored], gem_uj[monitored]
    deviations = model.template.deviations(moments)
    familiar = model.limits.summary_range.familiar_current(model.template, deviations)
    problem: InputError = CannotAdapt(ADVICE[Status.UNFAMILIAR_BUNCH], Status.UNFAMILIAR_BUNCH)
    trials: list[_Trial] = []
    if 2 * familiar.sum() > len(familiar):
        run = Run(deviations[familiar], gem_uj=gem_uj[familiar] if enough else None)
        try:
            start = Calibration(reference, likeliest_width(reference, run.lasing, settings, model.prior))
            found = calibrate(start, run, Free.PULSES, ROUNDS[Free.PULSES], settings, progress)
            first = _tried(found, _with_new_pulses(model, found, run), moments[familiar])
        except InputError as error:
            problem = error
        else:
            if not first.problem and not _zero_has_moved(first):
                return first.model
            problem = first.problem or problem
            if enough:
                _require_masked_lasing(first)
                with suppress(InputError):
                    found = calibrate(start, run, Free.MEAN, ROUNDS[Free.MEAN], settings, progress)
                    trials.append(
                        _tried(
                            found, _with_new_reference(found, run, model.info, Free.MEAN), moments[familiar]
                        )
                    )
    if not enough:
        raise CannotAdapt(
            f"{problem}. To learn the bunch from a lasing run takes {FEWEST_SHOTS} shots with a gas monitor",
            getattr(problem, "status", Status.MODEL_MISFIT),
        )
    if not any(not each.problem and _line(each).error_scale < EXCESS_SCATTER for each in trials):
        try:
            trials.append(
                _from_nothing(moments, model.template.time_fs, gem_uj, settings, model.info, progress)
            )
        except InputError:
            if not trials:
                raise
    best = min(trials, key=lambda each: (bool(each.problem), _line(each).scatter_uj))
    if best.problem:
        raise best.problem
    return best.model


def _from_nothing(
    moments: Tensor,
    time_fs: Tensor,
    gem_uj: Tensor,
    settings: TrainSettings,
    info: dict[str, Any],
    progress: Progress,
) -> _Trial:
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
    return _tried(found, _with_new_reference(found, run, info, Free.NOISE), moments[familiar])


def _with_new_pulses(model: FastModel, found: Calibration, run: Run) -> FastModel:
    """The reference, and so the network, stays."""
    prior, inference = found.prior, Inference(found.prior, found.reference)
    noise_uj = inference.fit.noise_uj.mean(0)
    zero_error_uj = CARRIED_ERROR * noise_uj
    if not _fixes_zero(found.line):
        # Then nothing tells the weakest pulses from a dip that has drifted.
        weakest_uj = inference(run.lasing, draw=False).energy_uj.nanquantile(WEAKEST_SHARE, dim=0)
        zero_error_uj = zero_error_uj.hypot(weakest_uj + noise_uj)
    covariance = zero_error_uj.square().diag()
    if prior.pulses == model.pulses:
        covariance = covariance + model.uncertainty.zero_covariance
    uncertainty, info = (
        replace(model.uncertainty, zero_covariance=covariance),
        model.info | {"adapted": "pulses"},
    )
    return finish_model(model.inpainter, prior, uncertainty, model.held_out, model.limits.summary_range, info)


def _with_new_reference(found: Calibration, run: Run, info: dict[str, Any], free: Free) -> FastModel:
    """Shots less a draw of their pulses stand in for lasing-off ones. The network knew the old reference."""
    reference, prior, line = found.reference, found.prior, found.line
    assert line is not None
    if not _fixes_zero(line):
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
    return finish_model(
        untrained_inpainter(off, reference, float(prior.sigma_fs.mean())),
        prior,
        Uncertainty(
            line.zero_covariance, max(1.0, line.error_scale) * (UNSEEN_NOISE if free == Free.NOISE else 1)
        ),
        off,
        fit_summary_range(reference.template, off),
        info,
    )


def _tried(found: Calibration, model: FastModel, moments: Tensor) -> _Trial:
    worker = model.worker(torch.device("cpu"))
    batches = [worker.measure(batch) for batch in moments.split(worker.batch_shots)]
    sums = sum(each.scores.sum(0) for each in batches if each.scores is not None)
    status, error_uj = (
        torch.cat([each.columns[name] for each in batches]) for name in ("status", "pulse_energy_err_uj")
    )
    problem = None
    if (status != Status.OK).double().mean() > 0.5:
        ((commonest, _),) = Counter(map(Status, status[status != Status.OK].tolist())).most_common(1)
        problem = CannotAdapt(ADVICE[commonest], commonest)
    elif misfits(torch.as_tensor(sums).numpy(), len(moments), model.info["training_shots"]):
        problem = CannotAdapt("the model does not fit these shots even once it has learned from them")
    largest = float(torch.as_tensor(sums).abs().max()) / len(moments)
    return _Trial(found, model, largest, error_uj.nanmedian(0).values, problem)


def _line(trial: _Trial) -> MonitorLine:
    assert trial.calibration.line is not None
    return trial.calibration.line


def _fixes_zero(line: MonitorLine | None) -> bool:
    return line is not None and line.usable


def _zero_has_moved(trial: _Trial) -> bool:
    """Whether the gas monitor says so. Only the sum over the pulses is measured."""
    line = trial.calibration.line
    if not line or not _fixes_zero(line):
        return False
    allowed_uj = TOLERANCE * trial.error_uj.sum() + SIGNIFICANCE / 2 * line.zero_covariance.sum().sqrt()
    return bool(line.zero_uj.sum().abs() > allowed_uj)


def _require_masked_lasing(trial: _Trial) -> None:
    """A changed bunch shows in the scores too. Energy that is missing without that is unmasked light."""
    line = _line(trial)
    allowed_uj = (1 + ZERO_PER_SCORE * trial.largest_score) * trial.error_uj.sum()
    if -line.zero_uj.sum() > allowed_uj + SIGNIFICANCE * line.zero_covariance.sum().sqrt():
        raise CannotAdapt(
            f"the gas monitor sees {-line.zero_uj.sum():.0f} uJ that the pulses do not hold, so the bunch "
            "lases elsewhere too; train with --method classical",
            Status.UNMASKED_LASING,
        )
