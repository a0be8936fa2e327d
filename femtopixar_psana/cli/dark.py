"""`femtopixar dark`."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace
from itertools import chain
from operator import attrgetter

from ..files.dark import write_dark_file
from ..imaging.median_dark import DARK_FRAMES, first_frames, make_dark
from ..parallel.loop import over_all_shots
from ..parallel.world import World
from .common import SIMULATED_NOTE, claimed_output, source_from
from .console import show_progress


def run(options: Namespace, world: World) -> None:
    # Twice the frames needed, as the camera may be on every second event only.
    source = source_from(
        options.source, options, world, max_shots=options.max_shots or 2 * DARK_FRAMES, frames_only=True
    )
    with claimed_output(options, world, [source]) as output:
        shares = over_all_shots(source, world, first_frames, "reading", show_progress)

        def finish() -> None:
            dark = make_dark(sorted(chain.from_iterable(shares), key=attrgetter("timestamp")))
            write_dark_file(replace(dark, source=source.name, simulated=source.simulated), output)
            rows, columns = dark.counts.shape
            print(f"Wrote {output.path}: the median of {dark.frames} frames of {rows} x {columns} pixels.")
            if source.simulated:
                print(SIMULATED_NOTE)

        world.on_root(finish)
