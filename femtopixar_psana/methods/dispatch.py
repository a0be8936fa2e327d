"""Makes a model of any method from lasing-off shots and, if there is one, a lasing run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial

import torch

from ..core.errors import InputError
from ..core.job import Job
from .baselines.classical import train_classical
from .baselines.polynomial import train_polynomial
from .common.interface import Model
from .common.sample import Sample
from .common.selection import LasingOff, choose_lasing_off
from .common.settings import TrainSettings
from .default.model import FastModel
from .default.screening import mask_layout, pulse_scores
from .default.training import train_fast
from .paper.training import train_paper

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


def train_model(
    off: Sample, lasing: Sample | None, settings: TrainSettings, start: Model | None, job: Job
) -> Model:
    check_start(settings, start)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        chosen = choose_lasing_off(
            off,
            lasing,
            replace(settings, step_fs=start.template.step_fs) if start else settings,
            pulse_scores,
        )
        if settings.kind == "fast":
            earlier = start.inpainter if isinstance(start, FastModel) else None
            model: Model = train_fast(chosen, lasing, settings, earlier, job)
        else:
            model = _TRAINERS[settings.kind](chosen, lasing, settings, job)
    return replace(model, info=model.info | {"settings": asdict(replace(settings, pulses=model.pulses))})
