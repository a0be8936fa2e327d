"""Makes a model of any method from lasing-off shots and, if there is one, a lasing run."""

from __future__ import annotations

from dataclasses import asdict, replace

import torch

from ..errors import InputError
from ..job import Job
from .fast.model import FastModel
from .fast.training import train_fast
from .model import Model
from .paper.training import train_paper
from .rivals.classical import train_classical
from .rivals.polynomial import train_polynomial
from .sample import Sample
from .selection import choose_lasing_off
from .settings import TrainSettings

_TRAINERS = {"paper": train_paper, "classical": train_classical, "polynomial": train_polynomial}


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
            off, lasing, replace(settings, step_fs=start.template.step_fs) if start else settings
        )
        if settings.kind == "fast":
            earlier = start.inpainter if isinstance(start, FastModel) else None
            model: Model = train_fast(chosen, lasing, settings, earlier, job)
        else:
            model = _TRAINERS[settings.kind](chosen, lasing, settings, job)
    return replace(model, info=model.info | {"settings": asdict(settings)})
