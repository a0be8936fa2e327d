"""Reading, training and analysis in one process. Only a psana source imports psana."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch

from .analysis.analyzer import Analyzer
from .core.job import Job
from .core.progress import Progress, silent
from .core.shot import Shot
from .imaging.dark import Dark
from .methods.common.interface import Model
from .methods.common.sample import collect
from .methods.common.settings import TrainSettings
from .methods.default.adaptation import retarget_model
from .methods.dispatch import train_model
from .parallel.world import World
from .sources.opening import open_source
from .sources.source import Request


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
    return retarget_model(model, collect(lasing, model.dark), settings or TrainSettings(), progress)


def analyze(shots: Iterable[Shot], model: Model, dark: Dark | None = None) -> np.ndarray:
    """One row for each shot, as a structured array with the result file's columns."""
    return Analyzer(model, dark).analyze(shots)


def read_shots(
    source: str | os.PathLike[str],
    max_shots: int | None = None,
    frames_only: bool = False,
    use: Mapping[str, str] | None = None,
) -> Iterator[Shot]:
    """The shots of a SOURCE, in this process alone. A dark run needs `frames_only`."""
    return open_source(os.fspath(source), World(), Request(max_shots, frames_only, use or {})).all_shots()
