"""The event loop that every command shares."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TypeVar

from ..progress import Progress
from ..shot import Shot
from ..sources.source import Source, require_all
from .world import World

Outcome = TypeVar("Outcome")


def over_shots(
    source: Source, world: World, work: Callable[[Iterator[Shot]], Outcome], label: str, progress: Progress
) -> list[Outcome]:
    """Let each rank that gets events `work` through them, and return the outcomes on the root.

    Raises on every rank unless each event was read.
    """
    seen = 0

    def counted(shots: Iterable[Shot]) -> Iterator[Shot]:
        nonlocal seen
        for shot in shots:
            seen += 1
            yield shot

    shots = counted(source.shots())
    if world.rank == world.size - 1:  # the one rank that is a worker under every way of sharing
        shots = iter(progress(shots, label, "shot", source.count, source.workers))
    first = next(shots, None)
    outcomes = [] if first is None else [work(chain([first], shots))]
    for _ in shots:  # a rank that left early would stall psana's event builder
        pass

    total = sum(world.share(seen))
    world.together(lambda: require_all(source, total))
    return list(chain.from_iterable(world.gather(outcomes)))
