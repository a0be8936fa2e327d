"""Training and analysis on numpy frames. Nothing here imports psana or MPI."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch

from .analyzer import Analyzer
from .imaging.dark import Dark
from .job import Job
from .methods.fast.targeting import retarget_model
from .methods.model import Model
from .methods.sample import collect
from .methods.settings import TrainSettings
from .methods.training import train_model
from .progress import Progress, silent
from .shot import Shot


def train(
    shots: Iterable[Shot],
    dark: Dark | None = None,
    lasing: Iterable[Shot] | None = None,
    settings: TrainSettings | None = None,
    start: Model | None = None,
    progress: Progress = silent,
    device: str | torch.device = "cpu",
) -> Model:
    """Learn the bunch from lasing-off `shots`, and the pulses from `lasing`. It may `start` from a model."""
    dark, settings = dark or (start.dark if start else None), settings or TrainSettings()
    squares, job = settings.kind == "paper", Job(progress, device=torch.device(device))
    on = None if lasing is None else collect(lasing, dark, squares)
    return replace(train_model(collect(shots, dark, squares), on, settings, start, job), dark=dark)


def retarget(
    model: Model, lasing: Iterable[Shot], settings: TrainSettings | None = None, progress: Progress = silent
) -> Model:
    """The same network, with pulse positions and shapes learned from another lasing run."""
    return retarget_model(
        model, collect(lasing, model.dark), settings or TrainSettings(pulses=model.pulses), progress
    )


def analyze(shots: Iterable[Shot], model: Model, dark: Dark | None = None) -> np.ndarray:
    """One row for each shot, as a structured array with the result file's columns."""
    return Analyzer(model, dark).analyze(shots)
