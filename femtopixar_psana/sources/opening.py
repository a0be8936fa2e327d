"""From the SOURCE argument to a source."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..files.hdf5 import kind_of
from .address import RunAddress, parse_source
from .frames import FrameFile
from .lagged import LAG, Lagged, lag_from
from .psana1.source import Psana1Source, is_psana1
from .psana2.source import Psana2Source
from .results import ResultSource
from .source import Ranks, Request, Series, Source


def open_source(text: str, world: Ranks, request: Request) -> Source:
    """Collective. Bad input raises on every rank, before any event is read."""
    use = dict(request.use)
    if lag := world.together(lambda: lag_from(use.pop(LAG, "0"))):
        return world.together(
            lambda: Lagged(
                open_source(text, world.alone(), replace(request, use=use, lagged=True)), lag, world
            )
        )
    request = replace(request, use=use)
    address = world.from_root(lambda: parse_source(text))
    if world.from_root(lambda: is_psana1(address)):
        return Psana1Source(text, address, world, request)
    if isinstance(address, Path) and ".xtc2" not in address.suffixes:
        path = address
        if (
            request.without_pixels
            and not request.lagged
            and world.from_root(lambda: kind_of(path) == "result")
        ):
            return world.together(lambda: ResultSource(path, world, request))
        return world.together(lambda: FrameFile(path, world, request))
    if not isinstance(address, RunAddress) or len(address.runs) == 1:
        return Psana2Source(text, address, world, request)
    parts: list[Source] = []
    for run in address.runs:
        left = request.max_shots and request.max_shots - sum(part.count or 0 for part in parts)
        if left != 0:
            one = replace(request, max_shots=left, live=False)
            parts.append(Psana2Source(text, replace(address, runs=(run,)), world, one))
    return Series(text, parts)
