"""From the SOURCE argument to a source."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from ..parallel.world import World
from ..shot import Shot
from .address import RunAddress, parse_source
from .frames import FrameFile
from .psana1 import Psana1Source, is_psana1
from .psana2 import Psana2Source
from .source import Request, Series, Source


def open_source(text: str, world: World, request: Request) -> Source:
    """Collective. Bad input raises on every rank, before any event is read."""
    address = world.from_root(lambda: parse_source(text))
    if world.from_root(lambda: is_psana1(address)):
        return Psana1Source(text, address, world, request)
    if isinstance(address, Path) and ".xtc2" not in address.suffixes:
        path = address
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


def read_shots(
    source: str | os.PathLike[str],
    max_shots: int | None = None,
    frames_only: bool = False,
    use: Mapping[str, str] | None = None,
) -> Iterator[Shot]:
    """The shots of a SOURCE, in this process alone. A dark run needs `frames_only`."""
    return open_source(os.fspath(source), World(), Request(max_shots, frames_only, use or {})).all_shots()
