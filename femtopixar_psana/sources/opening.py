"""From the SOURCE argument to a source."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from ..parallel.world import World
from ..shot import Shot
from .address import parse_source
from .frames import FrameFile
from .psana2 import Psana2Source
from .source import Request, Source, require_all


def open_source(text: str, world: World, request: Request) -> Source:
    """Collective. Bad input raises on every rank, before any event is read."""
    address = world.from_root(lambda: parse_source(text))
    if isinstance(address, Path) and ".xtc2" not in address.suffixes:
        path = address
        return world.together(lambda: FrameFile(path, world, request))
    return Psana2Source(text, address, world, request)


def read_shots(
    source: str | os.PathLike[str], max_shots: int | None = None, frames_only: bool = False
) -> Iterator[Shot]:
    """The shots of a SOURCE, in this process alone. A dark run needs `frames_only`."""
    opened = open_source(os.fspath(source), World(), Request(max_shots, frames_only))

    def checked() -> Iterator[Shot]:
        seen = 0
        for shot in opened.shots():
            seen += 1
            yield shot
        require_all(opened, seen)

    return checked()
