"""`femtopixar retarget`."""

from __future__ import annotations

import time
from argparse import Namespace
from dataclasses import replace

from ..files.model import load_model, write_model_file
from ..method.targeting import retarget_model
from ..parallel.world import World
from ..sources.opening import open_source
from ..sources.source import Request
from .common import claimed_output, dark_for
from .console import show_progress
from .learning import describe_model, read_sample, settings_from

ENOUGH_SHOTS = 3000


def run(options: Namespace, world: World) -> None:
    began = time.perf_counter()
    earlier = world.together(lambda: load_model(options.model))
    settings = world.together(lambda: settings_from(options, pulses=earlier.prior.pulses))
    source = open_source(
        options.source, world, Request(options.max_shots or ENOUGH_SHOTS, use=dict(options.use))
    )
    dark = world.together(lambda: dark_for(options, [source], earlier.dark))
    with claimed_output(options, world, [source]) as output:
        lasing = read_sample(source, world, dark)

        def finish() -> None:
            model = retarget_model(earlier, lasing, settings, show_progress)
            origin = {
                "lasing_source": source.name,
                "simulated": source.simulated or model.info.get("simulated", False),
            }
            model = replace(model, dark=dark, info=model.info | origin)
            write_model_file(model, output)
            print(describe_model(model, output.path, time.perf_counter() - began))

        world.on_root(finish)
