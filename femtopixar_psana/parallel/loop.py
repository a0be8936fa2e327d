"""The event loop that every command shares."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TypeVar

import numpy as np

from ..core.progress import Progress
from ..core.shot import Shot
from ..sources.source import Source
from .world import AgreedError, World

Outcome = TypeVar("Outcome")
Work = Callable[[Iterator[Shot]], Outcome]


def over_all_shots(
    source: Source, world: World, work: Work[Outcome], label: str, progress: Progress
) -> list[Outcome]:
    """As `over_shots`, but it raises on every rank unless each event was read."""
    outcomes, fault = over_shots(source, world, work, label, progress, np.empty(0, np.int64))
    if fault:
        raise AgreedError(fault)
    return outcomes


def over_shots(
    source: Source, world: World, work: Work[Outcome], label: str, progress: Progress, done: np.ndarray
) -> tuple[list[Outcome], str | None]:
    """Let each rank that gets events `work` through them, but for those whose serials are `done` (sorted).

    Returns the outcomes on the root, and on every rank why the source ended early, if it did.
    """
    seen = 0

    def counted(shots: Iterable[Shot]) -> Iterator[Shot]:
        nonlocal seen
        for shot in shots:
            seen += 1
            yield shot

    def pending(serial: int, _: int) -> bool:
        return bool(done[min(int(done.searchsorted(np.int64(serial))), len(done) - 1)] != serial)

    shots = counted(source.shots(pending if len(done) else None))
    if world.rank == world.size - 1:  # the one rank that is a worker under every way of sharing
        left = None if source.count is None else source.count - len(done)
        shots = iter(progress(shots, label, "shot", left, source.workers))
    first = next(shots, None)
    outcomes = [] if first is None else [work(chain([first], shots))]
    for _ in shots:  # a rank that left early would stall psana's event builder
        pass

    faults = world.share(source.shortfall(len(done) + sum(world.share(seen))))
    return list(chain.from_iterable(world.gather(outcomes))), max(faults, key=lambda fault: len(fault or ""))
