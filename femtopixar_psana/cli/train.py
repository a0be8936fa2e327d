"""`femtopixar train`. All ranks read; the root trains."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict, replace

from ..core.errors import InputError, NoLasing, TooFewLasingOff
from ..core.job import Job
from ..files.checkpoints import FileCheckpoints
from ..files.model import load_model, write_model_file
from ..imaging.dark import Dark
from ..methods.common.interface import Model
from ..methods.common.sample import Sample, by_reason, collect, merge
from ..methods.common.settings import TrainSettings
from ..methods.dispatch import bunches_to_find, check_runs, check_start, train_model
from ..parallel.world import World
from ..sources.source import Source
from .common import (
    choose_dark,
    claimed_output,
    file_digest,
    is_done,
    job_mark,
    job_name,
    resolve_folders,
    source_from,
)
from .console import note, show_progress
from .counters import Counters
from .learning import describe_model, read_sample, settings_from, training_device

# Of the run that is to be analysed: usable shots to learn from, with and without a lasing-off run.
FEWEST_LASING, ENOUGH_LASING, ENOUGH_LASING_ALONE = 20, 1000, 4000
FRAMES_PER_USABLE = 20


def run(options: Namespace, world: World) -> None:
    train(options, world)


def train(options: Namespace, world: World, as_step: bool = False) -> None:
    """`as_step` of `process`, it keeps a model that the same job has made.

    The lasing run is then the one to analyse: only its start is read, and it need not lase.
    """
    began, counters = time.perf_counter(), Counters(options.counters)
    settings = world.together(lambda: settings_from(options))
    start = world.together(lambda: load_model(options.start) if options.start else None)
    world.together(lambda: check_start(settings, start))
    world.together(lambda: check_runs(settings, bool(options.source), bool(options.lasing), bool(start)))
    device = world.on_root(lambda: training_device(options.device, settings.kind))
    off = [source_from(text, options, world, without_pixels=True) for text in options.source]
    lasing = [
        source_from(text, options, world, without_pixels=True, sound_part=as_step)
        for text in filter(None, [options.lasing])
    ]
    world.together(lambda: resolve_folders(options, off + lasing))
    dark = world.from_root(lambda: choose_dark(options, off + lasing, start.dark if start else None))
    name = world.from_root(
        lambda: job_name(options, off + lasing, dark, len(off), asdict(settings), file_digest(options.start))
    )
    if as_step and world.from_root(lambda: is_done(options.output, name, lambda path: load_model(path).info)):
        return
    with claimed_output(options, world, off + lasing, name) as output:
        squares = settings.kind == "paper"
        samples = [read_sample(source, world, dark, squares, settings.bunches, counters) for source in off]
        quiet = merge(samples) if off else None
        bunches = world.from_root(lambda: bunches_to_find(settings, quiet))
        if as_step:
            lit = world.on_root(lambda: _start_of(options, dark, squares, bunches))
        else:
            lit = read_sample(lasing[0], world, dark, squares, bunches, counters) if lasing else None

        def finish() -> None:
            job = Job(counters, note, FileCheckpoints(output.folder))
            job = replace(job, device=device) if device else job
            try:
                model = (_lasing_or_not if as_step else train_model)(quiet, lit, settings, start, job)
            except InputError as error:
                raise InputError(f"{_at_fault(error, off, lasing)}: {error}") from error
            origin = {
                "sources": [source.name for source in off],
                "source_files": [path.name for source in off for path in source.files],
                "lasing_source": options.lasing,
                "read_from": (off + lasing)[0].read_from,
                "simulated": any(source.simulated for source in off + lasing),
            }
            model = replace(model, dark=dark, info=model.info | origin | job_mark(name if as_step else None))
            write_model_file(model, output)
            print(describe_model(model, output.path, time.perf_counter() - began), flush=True)

        world.on_root(finish)


def _start_of(options: Namespace, dark: Dark | None, squares: bool, bunches: int | None) -> Sample:
    source = source_from(options.lasing, options, World(), without_pixels=True, sound_part=True)
    most = ENOUGH_LASING if options.source else ENOUGH_LASING_ALONE
    shots = show_progress(
        source.first_shots(FRAMES_PER_USABLE * most), f"reading {source.name}", "shot", None
    )
    return collect(shots, dark, squares, bunches, most)


def _lasing_or_not(
    off: Sample | None, lasing: Sample | None, settings: TrainSettings, start: Model | None, job: Job
) -> Model:
    """With a lasing-off run, there is a model even if the other run has nothing to teach."""
    try:
        if off and lasing and len(lasing.shots) < FEWEST_LASING:
            raise NoLasing(
                f"it has {len(lasing.shots)} usable shots (left out: {by_reason(lasing.left_out)})"
            )
        return train_model(off, lasing, settings, start, job)
    except NoLasing as error:
        if off is None:
            raise
        job.notify(f"The pulses cannot be learned from the run to analyse: {error}. Going on without.")
        return train_model(
            off, None, settings, start, replace(job, checkpoints=job.checkpoints.within("off"))
        )


def _at_fault(error: InputError, off: Sequence[Source], lasing: Sequence[Source]) -> str:
    names = " and ".join(source.name for source in off)
    if isinstance(error, TooFewLasingOff) or not lasing:
        return f"cannot learn from the lasing-off run {names}"
    return f"cannot learn from the lasing run {lasing[0].name}" + f", beside {names}" * bool(off)
