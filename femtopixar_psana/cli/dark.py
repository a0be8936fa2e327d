"""`femtopixar dark`."""

from __future__ import annotations

from argparse import Namespace
from collections import deque
from dataclasses import replace
from itertools import chain
from operator import attrgetter

from ..files.dark import load_dark, write_dark_file
from ..files.hdf5 import kind_of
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
from ..parallel.world import AgreedError, World
from ..sources.source import Source
from .common import SIMULATED_NOTE, claimed_output, source_from
from .console import show_progress


def run(options: Namespace, world: World) -> None:
    make_dark_file(options, world)


def make_dark_file(options: Namespace, world: World, as_step: bool = False) -> None:
    """`as_step` of `process`, it keeps a file that holds the same dark."""
    # Opened on all ranks first, as they must import psana together.
    source = source_from(options.source, options, world, frames_only=True, sound_part=True)
    if as_step and options.output.exists():
        dark = _measured(source, options, world)
        if world.from_root(
            lambda: kind_of(options.output) == "dark" and load_dark(options.output).sha256 == dark.sha256
        ):
            return
    with claimed_output(options, world, [source]) as output:
        dark = _measured(source, options, world)

        def finish() -> None:
            write_dark_file(replace(dark, source=source.name, simulated=source.simulated), output)
            rows, columns = dark.counts.shape
            print(f"Wrote {output.path}: the median of {dark.frames} frames of {rows} x {columns} pixels.")
            if source.simulated and not as_step:
                print(SIMULATED_NOTE)

        world.on_root(finish)


def _measured(source: Source, options: Namespace, world: World) -> Dark:
    try:
        if dark := world.from_root(lambda: _unless_beam(options)):
            return dark
        shares = over_all_shots(source, world, dropped_shots, "reading", show_progress)
        dropped = sorted(chain.from_iterable(shares), key=attrgetter("timestamp"))
        dark = world.from_root(lambda: of_dropped_shots(dropped))
    except AgreedError as error:
        raise AgreedError(f"cannot make a dark of {source.name}: {error}") from error
    world.on_root(lambda: print("The run has beam, so its dropped shots are taken."))
    return dark


def _unless_beam(options: Namespace) -> Dark | None:
    source = source_from(options.source, options, World(), frames_only=True, sound_part=True)
    shots = source.all_shots(DARK_FRAMES)
    framed = (shot for shot in shots if shot.image is not None)
    first = first_frames(
        show_progress(framed, "reading", "frame", min(DARK_FRAMES, source.count or DARK_FRAMES))
    )
    deque(shots, 0)  # it raises at its end, if any of them was damaged
    try:
        return median_of(first)
    except BeamOnScreen:
        return None
