"""`femtopixar train`. All ranks read; the root trains."""

from __future__ import annotations

import time
from argparse import Namespace
from dataclasses import asdict, replace
from functools import partial

from ..core.job import Job
from ..files.checkpoints import FileCheckpoints
from ..files.model import load_model, write_model_file
from ..methods.common.sample import merge
from ..methods.dispatch import bunches_to_find, check_runs, check_start, train_model
from ..parallel.world import World
from .common import choose_dark, claimed_output, file_digest, job_name, resolve_folders, source_from
from .console import note
from .counters import Counters
from .learning import describe_model, read_sample, settings_from, training_device


def run(options: Namespace, world: World) -> None:
    began, counters = time.perf_counter(), Counters(options.counters)
    settings = world.together(lambda: settings_from(options))
    start = world.together(lambda: load_model(options.start) if options.start else None)
    world.together(lambda: check_start(settings, start))
    world.together(lambda: check_runs(settings, bool(options.source), bool(options.lasing), bool(start)))
    device = world.on_root(lambda: training_device(options.device, settings.kind))
    off = [source_from(text, options, world, without_pixels=True) for text in options.source]
    lasing = [source_from(options.lasing, options, world, without_pixels=True)] if options.lasing else []
    world.together(lambda: resolve_folders(options, off + lasing))
    dark = world.from_root(lambda: choose_dark(options, off + lasing, start.dark if start else None))
    name = world.on_root(
        lambda: job_name(options, off + lasing, dark, len(off), asdict(settings), file_digest(options.start))
    )
    with claimed_output(options, world, off + lasing, name) as output:
        read = partial(
            read_sample, world=world, dark=dark, squares=settings.kind == "paper", progress=counters
        )
        quiet = merge([read(source, bunches=settings.bunches) for source in off]) if off else None
        bunches = world.from_root(lambda: bunches_to_find(settings, quiet))
        lit = read(lasing[0], bunches=bunches) if lasing else None

        def finish() -> None:
            job = Job(counters, note, FileCheckpoints(output.folder))
            job = replace(job, device=device) if device else job
            model = train_model(quiet, lit, settings, start, job)
            origin = {
                "sources": [source.name for source in off],
                "source_files": [path.name for source in off for path in source.files],
                "lasing_source": options.lasing,
                "read_from": (off + lasing)[0].read_from,
                "simulated": any(source.simulated for source in off + lasing),
            }
            model = replace(model, dark=dark, info=model.info | origin)
            write_model_file(model, output)
            print(describe_model(model, output.path, time.perf_counter() - began))

        world.on_root(finish)
