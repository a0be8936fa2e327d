"""What the event loop needs from a source."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from ..core.errors import InputError
from ..core.head import HEAD, UNKNOWN
from ..core.shot import Shot
from ..core.status import Status
from ..imaging.dark import Dark

Wanted = Callable[[int, int], bool]  # asked with an event's serial and timestamp, before its frame is read
LONGEST_GAP = 200_000  # events without a frame: 20 frames' worth, at 1 MHz and 100 Hz
LONGEST_LIVE_GAP_SECONDS = 10
RUN_BITS = 56  # from here up, serials of different runs differ even where their timestamps do not


Value = TypeVar("Value")


class Ranks(Protocol):
    """What a source needs of the job's ranks; see `parallel.world.World`."""

    rank: int
    size: int

    def owns(self, number: int) -> bool: ...

    def stripe(self, events: Iterable[Value], limit: int | None, dealt: bool) -> Iterator[Value]: ...

    def alone(self) -> Ranks: ...

    def together(self, step: Callable[[], Value]) -> Value: ...

    def from_root(self, step: Callable[[], Value]) -> Value: ...


@dataclass(frozen=True)
class Request:
    """`use` overrides detectors and calibration. With `frames_only`, beam data are not needed.

    With `sound_part`, a run that is cut short is read as far as it goes. With `live`, one that is still
    being written is followed from its latest events on. With `lagged`, an event without a frame may be given
    another's, so it is read in full. A result will do only for one who can go `without_pixels`.
    """

    max_shots: int | None = None
    frames_only: bool = False
    use: Mapping[str, str] = field(default_factory=dict)
    sound_part: bool = False
    live: bool = False
    lagged: bool = False
    without_pixels: bool = False


def plain_variable(value: Any) -> Any:
    """A scan variable as JSON can hold it."""
    value = np.asarray(value)
    return (np.ma.masked_invalid(value) if value.dtype.kind == "f" else value).tolist()


class Source(ABC):
    """Opened on all ranks together. Which rank gets which event is the source's business alone."""

    name: str
    workers: int  # the ranks that share the events
    read_from: dict[str, str]  # the detector, PV or value behind each quantity
    steps: dict[int, dict[str, Any]]  # each step's scan variables; of a stream or psana1, those met so far
    count: int | None = None  # the events that all ranks together will get, where known
    files: Sequence[Path] = ()  # none if the events cannot be read again
    runs: Sequence[int] = ()
    repeated: frozenset[int] = frozenset()  # serials that several events share
    fault: str | None = None  # why it ends before the run does
    damage: str | None = None  # that this rank has met while reading
    later_fault: str | None = None  # damage that is known to lie beyond the events asked for
    earlier: Mapping[str, Any] | None = None  # of a result: how it was made
    needs_dark = True
    simulated = False
    psana1 = False
    live = False

    @property
    def head(self) -> str:
        return self.read_from.get(HEAD, UNKNOWN)

    @abstractmethod
    def shots(self, wanted: Wanted | None = None) -> Iterator[Shot]:
        """This rank's share. Every rank must run it to its end. Unless `live`, each call starts over."""

    def next_run(self) -> bool:
        """Wait for shared memory's next run, which `shots` then gives. False if there can be none."""
        return False

    def facility_dark(self) -> Dark | None:
        """The dark that `xtcavDark` made for this run, if there is one."""
        return None

    def shortfall(self, seen: int) -> str | None:
        """What is wrong if all ranks together saw so many events. psana may end quietly on a damaged run."""
        if self.count is not None and seen < self.count and not self.damage:
            return f"only {seen} of the {self.count} events of {self.name} could be read; it is damaged"
        return self.damage or self.fault

    def first_shots(self, frames: int) -> Iterator[Shot]:
        """For a lone rank: `shots` until so many had a frame, or until the camera seems to be off."""
        gap, since = 0, time.monotonic()
        for shot in self.shots():
            yield shot
            if shot.status == Status.NO_FRAME:
                gap += 1
            else:
                gap, since, frames = 0, time.monotonic(), frames - 1
            waited = self.live and time.monotonic() - since > LONGEST_LIVE_GAP_SECONDS
            if not frames or gap == LONGEST_GAP or waited:
                return
        self._read_to_end = True

    def all_shots(self, frames: int | None = None) -> Iterator[Shot]:
        """For a lone rank: `shots` or `first_shots`, and then an error if any of those could not be read."""
        seen, self._read_to_end = 0, frames is None
        for seen, shot in enumerate(self.first_shots(frames) if frames else self.shots(), 1):  # noqa: B007
            yield shot
        if problem := self.shortfall(seen) if self._read_to_end else self.damage:
            raise InputError(problem)


class Series(Source):
    """Several whole runs, one after the other. Steps go on counting."""

    def __init__(self, name: str, parts: Sequence[Source]) -> None:
        self.name, self._parts, self.workers = name, parts, parts[0].workers
        self.read_from = {
            key: " or ".join(dict.fromkeys(part.read_from.get(key, "none") for part in parts))
            for key in dict.fromkeys(key for part in parts for key in part.read_from)
        }
        self.count = sum(part.count or 0 for part in parts)
        self.files = [path for part in parts for path in part.files]
        self.runs = [run for part in parts for run in part.runs]
        self.repeated = frozenset(
            serial ^ number << RUN_BITS for number, part in enumerate(parts) for serial in part.repeated
        )
        self.fault = "; ".join(part.fault for part in parts if part.fault) or None
        self._first_steps = [0, *accumulate(len(part.steps) for part in parts)]
        self.steps = {
            first + step: variables
            for first, part in zip(self._first_steps, parts)
            for step, variables in part.steps.items()
        }
        self.simulated = any(part.simulated for part in parts)

    def shots(self, wanted: Wanted | None = None) -> Iterator[Shot]:
        for number, part in enumerate(self._parts):
            yield from _marked(part, number << RUN_BITS, self._first_steps[number], wanted)
            self.damage = self.damage or part.damage

    def facility_dark(self) -> Dark | None:
        return self._parts[0].facility_dark()


def _marked(part: Source, mark: int, first_step: int, wanted: Wanted | None) -> Iterator[Shot]:
    for shot in part.shots(wanted and (lambda serial, stamp: wanted(serial ^ mark, stamp))):
        yield replace(shot, serial=shot.serial ^ mark, step=first_step + shot.step)
