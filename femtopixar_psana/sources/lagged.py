"""A source whose camera is out of step with its beam data."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, repeat

from ..core.errors import InputError
from ..core.shot import Shot
from ..core.status import Status
from ..imaging.dark import Dark
from .source import Ranks, Source, Wanted

LAG, MOST_LAG = "lag", 16


def lag_from(text: str) -> int:
    if text.lstrip("+") not in map(str, range(-MOST_LAG, MOST_LAG + 1)):
        raise InputError(f"--use lag is {text!r}; it must be a whole number of events, up to {MOST_LAG}")
    return int(text)


class Lagged(Source):
    """Each event gets the frame of `lag` events later. Every rank reads all of `whole`, to have those."""

    def __init__(self, whole: Source, lag: int, world: Ranks) -> None:
        if whole.live:
            raise InputError("--use lag needs a finished run, as a stream drops events")
        vars(self).update({name: value for name, value in vars(whole).items() if not name.startswith("_")})
        self._whole, self._lag, self._world, self.workers = whole, lag, world, world.size
        self.psana1, self.read_from = whole.psana1, whole.read_from | {LAG: str(lag)}

    def shots(self, wanted: Wanted | None = None) -> Iterator[Shot]:
        for shot in self._world.stripe(_paired(self._whole.shots(), self._lag), None, dealt=False):
            if wanted is None or wanted(shot.serial, shot.timestamp):
                yield shot
        self.fault, self.damage, self.steps = self._whole.fault, self._whole.damage, self._whole.steps

    def facility_dark(self) -> Dark | None:
        return self._whole.facility_dark()


def _paired(shots: Iterable[Shot], lag: int) -> Iterator[Shot]:
    nothing = Shot(None, status=Status.NO_FRAME)
    window = deque([nothing] * max(-lag, 0), maxlen=abs(lag) + 1)
    for shot in chain(shots, repeat(nothing, max(lag, 0))):
        window.append(shot)
        if len(window) > abs(lag):
            event, frame = (window[0], window[-1]) if lag > 0 else (window[-1], window[0])
            of_frame = frame.status if frame.status in (Status.NO_FRAME, Status.BAD_FRAME) else Status.OK
            yield replace(
                event, image=frame.image, origin_px=frame.origin_px, status=of_frame or event.beam_status
            )
