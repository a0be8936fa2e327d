"""`femtopixar train`. All ranks read; the root trains."""

from __future__ import annotations

import time
from argparse import Namespace
from dataclasses import replace

from ..files.model import load_model, write_model_file
from ..method.selection import merge
from ..method.training import train_model
from ..parallel.world import World
from ..sources.opening import open_source
from ..sources.source import Request
from .common import claimed_output, dark_for
from .console import show_progress
from .learning import describe_model, read_sample, settings_from


def run(options: Namespace, world: World) -> None:
    began = time.perf_counter()
    settings = world.together(lambda: settings_from(options))
    request = Request(options.max_shots, use=dict(options.use))
    off = [open_source(text, world, request) for text in options.source]
    lasing = [open_source(options.lasing, world, request)] if options.lasing else []
    start = world.together(lambda: load_model(options.start) if options.start else None)
    dark = world.together(lambda: dark_for(options, off + lasing, start.dark if start else None))
    with claimed_output(options, world, off + lasing) as output:
        off_sample = merge([read_sample(source, world, dark) for source in off])
        lasing_sample = read_sample(lasing[0], world, dark) if lasing else None

        def finish() -> None:
            model = train_model(off_sample, lasing_sample, settings, start, show_progress)
            origin = {
                "sources": [source.name for source in off],
                "lasing_source": options.lasing,
                "read_from": off[0].read_from,
                "simulated": any(source.simulated for source in off + lasing),
            }
            model = replace(model, dark=dark, info=model.info | origin)
            write_model_file(model, output)
            print(describe_model(model, output.path, time.perf_counter() - began))

        world.on_root(finish)
