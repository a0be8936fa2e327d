"""Makes a model of any method from lasing-off shots and, if there is one, a lasing run; or adapts one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..core.errors import InputError
from ..core.job import Job
from ..core.tensors import one_thread
from .baselines.classical import train_classical
from .baselines.polynomial import train_polynomial
from .common.interface import Model
from .common.sample import Sample
from .common.selection import LasingOff, choose_lasing_off
from .common.settings import TrainSettings
from .default import adaptation, calibration, candidates
from .default.model import FastModel
from .default.screening import mask_layout, pulse_scores
from .default.training import train_fast, train_on_lasing
from .paper.training import train_paper

CannotAdapt = candidates.CannotAdapt
FEWEST_TO_ADAPT, MOST_TO_ADAPT = calibration.FEWEST_READINGS, candidates.MOST_SHOTS
_TRAINERS: dict[str, Callable[[LasingOff, Sample | None, TrainSettings, Job], Model]] = {
    "paper": train_paper,
    "classical": train_classical,
    "polynomial": partial(train_polynomial, find_masks=mask_layout),
}


def check_start(settings: TrainSettings, start: Model | None) -> None:
    if start and not (settings.kind == "fast" and isinstance(start, FastModel)):
        raise InputError(
            f"--start takes a fast model to a fast model, not a {start.method} to a {settings.kind} one"
        )
    if start and settings.step_fs:
        raise InputError("--start keeps the earlier model's time step; leave out --step-fs")


def check_runs(settings: TrainSettings, off: bool, lasing: bool, start: bool) -> None:
    """Each says whether it is given."""
    if not (off or lasing):
        raise InputError("give a lasing-off SOURCE, or --lasing SOURCE, or best both")
    if not off and settings.kind != "fast":
        raise InputError(
            f"a {settings.kind} model needs lasing-off shots; only the default learns without them"
        )
    if not off and start:
        raise InputError(
            "to take a model to a lasing run alone, use `femtopixar retarget` in place of --start"
        )


def train_model(
    off: Sample | None, lasing: Sample | None, settings: TrainSettings, start: Model | None, job: Job
) -> Model:
    check_start(settings, start)
    check_runs(settings, off is not None, lasing is not None, start is not None)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        model = _trained(off, lasing, settings, start, job)
    return replace(model, info=model.info | {"settings": asdict(replace(settings, pulses=model.pulses))})


def adapt_model(model: Model, moments: Tensor, gem_uj: Tensor) -> Model:
    """For shots with these `Findings.slice_moments` and readings. Raises `CannotAdapt`."""
    with one_thread():  # so that the sums, and with them the model, are the same in every process
        return adaptation.adapt(adaptation.retargetable(model), moments, gem_uj)


def describe_adaptation(model: Model) -> dict[str, Any]:
    """What an adapted model has learned, as JSON can hold it."""
    fast = adaptation.retargetable(model)
    return {
        "learned": fast.info["adapted"],
        "pulse_time_fs": fast.pulse_time_fs,
        "pulse_fwhm_fs": fast.pulse_fwhm_fs,
        "zero_from_gas_monitor": fast.zero_from_gas_monitor,
        "noise_floor_uj": fast.info["noise_floor_uj"],
    }


def _trained(
    off: Sample | None, lasing: Sample | None, settings: TrainSettings, start: Model | None, job: Job
) -> Model:
    if off is None:
        assert lasing is not None
        return train_on_lasing(lasing, settings, job)
    on_axis = replace(settings, step_fs=start.template.step_fs) if start else settings
    chosen = choose_lasing_off(off, lasing, on_axis, pulse_scores)
    if settings.kind == "fast":
        return train_fast(chosen, lasing, settings, start if isinstance(start, FastModel) else None, job)
    return _TRAINERS[settings.kind](chosen, lasing, settings, job)
