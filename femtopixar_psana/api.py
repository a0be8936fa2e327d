"""Reading, training and analysis in one process. Only a psana source imports psana."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch

from .analysis.analyzer import Analyzer
from .analysis.whole_run import judge_in_memory
from .core.job import Job
from .core.progress import Progress, silent
from .core.shot import Shot
from .imaging.dark import Dark
from .methods.adapting import retarget_model
from .methods.common.interface import Model
from .methods.common.sample import collect
from .methods.common.settings import TrainSettings
from .methods.dispatch import bunches_to_find, check_runs, train_model
from .parallel.world import World
from .sources.opening import open_source
from .sources.source import Request


def train(
    shots: Iterable[Shot] | None,
    dark: Dark | None = None,
    lasing: Iterable[Shot] | None = None,
    settings: TrainSettings | None = None,
    start: Model | None = None,
    progress: Progress = silent,
    device: str | torch.device = "cpu",
) -> Model:
    """Learn the bunch from lasing-off `shots`, and the pulses from `lasing`. It may `start` from a model.

    Without `shots`, the default method learns both from `lasing`, which then needs a gas monitor.
    """
    dark, settings = dark or (start.dark if start else None), settings or TrainSettings()
    squares, job = settings.kind == "paper", Job(progress, device=torch.device(device))
    check_runs(settings, shots is not None, lasing is not None, start is not None)
    off = None if shots is None else collect(shots, dark, squares, settings.bunches)
    on = None if lasing is None else collect(lasing, dark, squares, bunches_to_find(settings, off))
    return replace(train_model(off, on, settings, start, job), dark=dark)


def retarget(
    model: Model, lasing: Iterable[Shot], settings: TrainSettings | None = None, progress: Progress = silent
) -> Model:
    """The model, adapted to another lasing run: its pulses, and its bunch too if that has changed."""
    return retarget_model(
        model, collect(lasing, model.dark, bunches=model.bunches), settings or TrainSettings(), progress
    )


def analyze(
    shots: Iterable[Shot], model: Model, dark: Dark | None = None, frozen: bool = False
) -> np.ndarray:
    """One row for each shot, in the order given, as a structured array with the result file's columns.

    Where the model does not fit a step, it is adapted to it; if it is `frozen`, those rows are flagged.
    """
    analyzer = Analyzer(model, dark)
    return judge_in_memory(analyzer, analyzer.records(shots), frozen).rows()


def read_shots(
    source: str | os.PathLike[str],
    max_shots: int | None = None,
    frames_only: bool = False,
    use: Mapping[str, str] | None = None,
) -> Iterator[Shot]:
    """The shots of a SOURCE, in this process alone. A dark run needs `frames_only`."""
    return open_source(
        os.fspath(source), World(), Request(max_shots, frames_only, use or {}, without_pixels=True)
    ).all_shots()
