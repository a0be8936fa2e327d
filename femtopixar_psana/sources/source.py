"""What the event loop needs from a source."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ..errors import InputError
from ..shot import Shot


@dataclass(frozen=True)
class Request:
    """`use` overrides detectors and calibration. With `frames_only`, beam data are not needed."""

    max_shots: int | None = None
    frames_only: bool = False
    use: Mapping[str, str] = field(default_factory=dict)


class Source(Protocol):
    """Opened on all ranks together. Which rank gets which event is the source's business alone."""

    name: str
    files: list[Path]
    count: int | None  # the events that all ranks together will get, where known
    workers: int  # the ranks that share them
    needs_dark: bool
    simulated: bool
    read_from: dict[str, str]  # the detector, PV or value behind each quantity

    def shots(self) -> Iterator[Shot]:
        """This rank's share. Every rank must run it to its end, once."""


def require_all(source: Source, seen: int) -> None:
    """psana may end quietly on a damaged run."""
    if source.count is not None and seen < source.count:
        raise InputError(
            f"only {seen} of the {source.count} events of {source.name} could be read; it is damaged"
        )
