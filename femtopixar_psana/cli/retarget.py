"""`femtopixar retarget`."""

from __future__ import annotations

import time
from argparse import Namespace
from dataclasses import replace

from ..files.model import load_model, write_model_file
from ..methods.adapting import retarget_model, retargetable
from ..methods.common.sample import collect
from ..parallel.world import World
from .common import choose_dark, claimed_output, first_shots, resolve_folders, source_from
from .console import show_progress
from .learning import describe_model, settings_from

ENOUGH_FRAMES = 3000


def run(options: Namespace, world: World) -> None:
    world.on_root(lambda: _retarget(options))


def _retarget(options: Namespace) -> None:
    began = time.perf_counter()
    source = source_from(options.source, options, World(), sound_part=True, without_pixels=True)
    resolve_folders(options, [source])
    earlier, settings = retargetable(load_model(options.model)), settings_from(options)
    dark = choose_dark(options, [source], earlier.dark)
    with claimed_output(options, World(), [source]) as output:
        lasing = collect(first_shots(source, options, ENOUGH_FRAMES), dark, bunches=earlier.bunches)
        model = retarget_model(earlier, lasing, settings, show_progress)
        simulated = source.simulated or model.info.get("simulated", False)
        model = replace(
            model, dark=dark, info=model.info | {"lasing_source": source.name, "simulated": simulated}
        )
        write_model_file(model, output)
        print(describe_model(model, output.path, time.perf_counter() - began))
