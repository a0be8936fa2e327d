"""`femtopixar dark`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from operator import attrgetter

from ..core.shot import Shot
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
from ..sources.source import Source
from .common import SIMULATED_NOTE, claimed_output, source_from
from .console import show_progress


def run(options: Namespace, world: World) -> None:
    # Twice the frames needed, as the camera may be on every second event only.
    source = source_from(
        options.source, options, world, max_shots=options.max_shots or 2 * DARK_FRAMES, frames_only=True
    )
    with claimed_output(options, world, [source]) as output:
        first = _frames(source, world, first_frames)
        dark = world.from_root(lambda: _unless_beam(first))
        if dark is None:
            source = source_from(options.source, options, world, frames_only=True)
            dropped = _frames(source, world, dropped_shots)
            dark = world.from_root(lambda: of_dropped_shots(dropped))
            world.on_root(lambda: print("The run has beam, so its dropped shots are taken."))

        def finish() -> None:
            write_dark_file(replace(dark, source=source.name, simulated=source.simulated), output)
            rows, columns = dark.counts.shape
            print(f"Wrote {output.path}: the median of {dark.frames} frames of {rows} x {columns} pixels.")
            if source.simulated:
                print(SIMULATED_NOTE)

        world.on_root(finish)


def _frames(source: Source, world: World, choose: Callable[[Iterator[Shot]], list[Shot]]) -> list[Shot]:
    shares = over_all_shots(source, world, choose, "reading", show_progress)
    return sorted(chain.from_iterable(shares), key=attrgetter("timestamp"))


def _unless_beam(shots: list[Shot]) -> Dark | None:
    try:
        return median_of(shots)
    except BeamOnScreen:
        return None
