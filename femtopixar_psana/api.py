"""Training and analysis on numpy frames. Nothing here imports psana or MPI."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from .analyzer import Analyzer
from .imaging.dark import Dark
from .method.model import Model
from .method.selection import collect
from .method.settings import TrainSettings
from .method.targeting import retarget_model
from .method.training import train_model
from .progress import Progress, silent
from .shot import Shot


def train(
    shots: Iterable[Shot],
    dark: Dark | None = None,
    lasing: Iterable[Shot] | None = None,
    settings: TrainSettings | None = None,
    start: Model | None = None,
    progress: Progress = silent,
) -> Model:
    """Learn the bunch from lasing-off `shots`, and the pulses from `lasing`. It may `start` from a model."""
    dark = dark or (start.dark if start else None)
    on = None if lasing is None else collect(lasing, dark)
    return replace(
        train_model(collect(shots, dark), on, settings or TrainSettings(), start, progress), dark=dark
    )


def retarget(
    model: Model, lasing: Iterable[Shot], settings: TrainSettings | None = None, progress: Progress = silent
) -> Model:
    """The same network, with pulse positions and shapes learned from another lasing run."""
    settings = settings or TrainSettings(pulses=model.prior.pulses)
    return retarget_model(model, collect(lasing, model.dark), settings, progress)


def analyze(shots: Iterable[Shot], model: Model, dark: Dark | None = None) -> np.ndarray:
    """One row for each shot, as a structured array with the result file's columns."""
    return Analyzer(model, dark).analyze(shots)
