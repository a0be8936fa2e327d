"""Takes a model to a lasing run that it no longer fits, and learns no more than it must."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from math import inf

import torch
from torch import Tensor

from ...core.errors import InputError
from ...core.progress import Progress, silent
from ...core.sampling import subsample
from ...core.status import ADVICE, Status
from ..common.masks import check_masks
from ..common.misfit import SIGNIFICANCE, TOLERANCE
from ..common.settings import TrainSettings
from .calibration import FEWEST_READINGS, ROUNDS, Calibration, Free, Run, calibrate, with_readings
from .candidates import (
    MOST_SHOTS,
    Candidate,
    CannotAdapt,
    from_lasing_alone,
    with_new_pulses,
    with_new_reference,
)
from .guess import likeliest_width
from .lasing_mode import mode_against_monitor, mode_against_off
from .model import FastModel

EXCESS_SCATTER = 1.4  # about the gas monitor's line, beyond which the noise is learned again
ZERO_PER_SCORE = 6.0  # a changed bunch may move the zero level by so many sigmas for each that shows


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
    gem_uj = subsample(gem_uj, MOST_SHOTS).double() - model.info.get("gem_pedestal_uj", 0.0)
    moments, readings_uj = with_readings(subsample(moments, MOST_SHOTS).double(), gem_uj)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        try:
            adapted = _least_changed(model, moments, readings_uj, settings, progress)
        except CannotAdapt:
            raise
        except InputError as error:
            raise CannotAdapt(str(error)) from error
    changed = {name: getattr(settings, name) for name in ("pulses", "mask_fs", "window_fs")}
    return replace(
        adapted, dark=model.dark, info=adapted.info | {"settings": model.info["settings"] | changed}
    )


def _least_changed(
    model: FastModel, moments: Tensor, gem_uj: Tensor | None, settings: TrainSettings, progress: Progress
) -> FastModel:
    reference, deviations = model.inpainter.reference, model.template.deviations(moments)
    familiar = model.limits.summary_range.familiar_current(model.template, deviations)
    run = Run(deviations[familiar], gem_uj=None if gem_uj is None else gem_uj[familiar])
    _require_short_pulses(model, deviations, familiar, gem_uj)
    candidates: list[Candidate] = []
    try:
        if 2 * familiar.sum() <= len(familiar):
            raise CannotAdapt(ADVICE[Status.UNFAMILIAR_BUNCH], Status.UNFAMILIAR_BUNCH)
        start = Calibration(reference, likeliest_width(reference, run.lasing, settings, model.prior))
        found = calibrate(start, run, Free.PULSES, ROUNDS[Free.PULSES], settings, progress)
        first = with_new_pulses(model, found, run, moments[familiar])
        if gem_uj is None or not (first.problem or _zero_has_moved(first)):
            return first.accepted()
    except InputError as problem:
        if gem_uj is None:
            raise CannotAdapt(
                f"{problem}. To learn the bunch from a lasing run takes {FEWEST_READINGS} shots "
                "with a gas monitor",
                getattr(problem, "status", Status.MODEL_MISFIT),
            ) from problem
    else:
        _require_masked_lasing(first)
        with suppress(InputError):
            found = calibrate(start, run, Free.MEAN, ROUNDS[Free.MEAN], settings, progress)
            candidates.append(with_new_reference(found, run, moments[familiar], model.info, Free.MEAN))
    if not any(map(_keeps_its_noise, candidates)):
        time_fs = model.template.time_fs
        try:
            candidates.append(from_lasing_alone(moments, time_fs, gem_uj, settings, model.info, progress))
        except InputError:
            if not candidates:
                raise
    best = min(candidates, key=lambda each: (bool(each.problem), each.line.scatter_uj if each.line else inf))
    return best.accepted()


def _require_short_pulses(
    model: FastModel, deviations: Tensor, familiar: Tensor, gem_uj: Tensor | None
) -> None:
    if 2 * familiar.sum() > len(familiar):
        whole_bunch = mode_against_off(
            model.template, model.held_out.double(), deviations[familiar]
        ).whole_bunch
    else:
        whole_bunch = (
            gem_uj is not None and mode_against_monitor(model.template, deviations, gem_uj).whole_bunch
        )
    if whole_bunch:
        raise CannotAdapt("the whole bunch lases; train with this run as --lasing", Status.UNMASKED_LASING)


def _keeps_its_noise(candidate: Candidate) -> bool:
    return bool(not candidate.problem and candidate.line and candidate.line.error_scale < EXCESS_SCATTER)


def _zero_has_moved(candidate: Candidate) -> bool:
    """Whether the gas monitor says so. Only the sum over the pulses is measured."""
    if not (line := candidate.line) or not line.usable:
        return False
    allowed_uj = TOLERANCE * candidate.error_uj.sum() + SIGNIFICANCE / 2 * line.zero_covariance.sum().sqrt()
    return bool(line.zero_uj.sum().abs() > allowed_uj)


def _require_masked_lasing(candidate: Candidate) -> None:
    """A changed bunch shows in the scores too. Energy that is missing without that is unmasked light."""
    line = candidate.line
    assert line is not None
    allowed_uj = (1 + ZERO_PER_SCORE * candidate.largest_score) * candidate.error_uj.sum()
    if -line.zero_uj.sum() > allowed_uj + SIGNIFICANCE * line.zero_covariance.sum().sqrt():
        raise CannotAdapt(
            f"the gas monitor sees {-line.zero_uj.sum():.0f} uJ that the pulses do not hold, so the bunch "
            "lases elsewhere too; train with this run as --lasing",
            Status.UNMASKED_LASING,
        )
