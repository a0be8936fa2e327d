"""`femtopixar dark`."""

from __future__ import annotations

from argparse import Namespace
from collections import deque
from dataclasses import replace
from itertools import chain
from operator import attrgetter

from ..files.dark import write_dark_file
from ..imaging.dark import Dark
from ..imaging.median_dark import (
    DARK_FRAMES,
    BeamOnScreen,
    dropped_shots,
    first_frames,
    median_of,
    of_dropped_shots,
)
from ..parallel.loop import over_all_shots
from ..parallel.world import World
from .common import SIMULATED_NOTE, claimed_output, source_from
from .console import show_progress


def run(options: Namespace, world: World) -> None:
    # Opened on all ranks first, as they must import psana together.
    source = source_from(options.source, options, world, frames_only=True, sound_part=True)
    with claimed_output(options, world, [source]) as output:
        dark = world.from_root(lambda: _unless_beam(options))
        if dark is None:
            shares = over_all_shots(source, world, dropped_shots, "reading", show_progress)
            dropped = sorted(chain.from_iterable(shares), key=attrgetter("timestamp"))
            dark = world.from_root(lambda: of_dropped_shots(dropped))
            world.on_root(lambda: print("The run has beam, so its dropped shots are taken."))

        def finish() -> None:
            write_dark_file(replace(dark, source=source.name, simulated=source.simulated), output)
            rows, columns = dark.counts.shape
            print(f"Wrote {output.path}: the median of {dark.frames} frames of {rows} x {columns} pixels.")
            if source.simulated:
                print(SIMULATED_NOTE)

        world.on_root(finish)


def _unless_beam(options: Namespace) -> Dark | None:
    source = source_from(options.source, options, World(), frames_only=True, sound_part=True)
    shots = source.all_shots(DARK_FRAMES)
    first = first_frames(shots)
    deque(shots, 0)  # it raises at its end, if any of them was damaged
    try:
        return median_of(first)
    except BeamOnScreen:
        return None
