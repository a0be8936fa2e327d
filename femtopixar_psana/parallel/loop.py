"""The event loop that every command shares."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TypeVar

from ..errors import InputError
from ..progress import Progress
from ..shot import Shot
from ..sources.source import Source
from .world import World

Outcome = TypeVar("Outcome")


def over_shots(
    source: Source, world: World, work: Callable[[Iterator[Shot]], Outcome], label: str, progress: Progress
) -> list[Outcome]:
    """Let each rank that gets events `work` through them, and return the outcomes on the root.

    Raises on every rank unless each event was read: psana may end quietly on a damaged run.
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

    def check(total: int) -> None:
        if source.count is not None and total < source.count:
            raise InputError(
                f"only {total} of the {source.count} events of {source.name} could be read; it is damaged"
            )

    total = sum(world.share(seen))
    world.together(lambda: check(total))
    return list(chain.from_iterable(world.gather(outcomes)))
