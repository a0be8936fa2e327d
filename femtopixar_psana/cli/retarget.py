"""`femtopixar retarget`."""

from __future__ import annotations

import time
from argparse import Namespace
from dataclasses import replace

from ..files.model import load_model, write_model_file
from ..methods.adapting import retarget_model, retargetable
from ..parallel.world import World
from .common import choose_dark, claimed_output, resolve_folders, source_from
from .console import show_progress
from .learning import describe_model, read_sample, settings_from

ENOUGH_SHOTS = 3000


def run(options: Namespace, world: World) -> None:
    began = time.perf_counter()
    source = source_from(options.source, options, world, max_shots=options.max_shots or ENOUGH_SHOTS)
    world.together(lambda: resolve_folders(options, [source]))
    earlier = world.together(lambda: retargetable(load_model(options.model)))
    settings = world.together(lambda: settings_from(options))
    dark = world.from_root(lambda: choose_dark(options, [source], earlier.dark))
    with claimed_output(options, world, [source]) as output:
        lasing = read_sample(
            source, world, dark, squares=False, bunches=earlier.bunches, progress=show_progress
        )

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
