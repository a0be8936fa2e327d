"""What is kept of a shot once its frame is let go, and of a run for training."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from statistics import mode

import numpy as np
import torch
from torch import Tensor

from ...core.shot import Shot
from ...core.status import Rejected, Status
from ...core.tensors import upload
from ...imaging.dark import Dark
from ...imaging.moments import SliceBatch
from ...imaging.sliced_shot import SlicedShot, slice_shot
from ...imaging.slices import Slices
from ...imaging.square import Square

CHUNK_SHOTS = 256
DELAY_FS, SCREEN_MEV, BEAM_MEV = range(3)


@dataclass(frozen=True, eq=False)
class Reduced:
    """`slices` are of all the light. `islands` are those of each bunch, if there are several."""

    slices: Slices
    gem_uj: float
    beam_energy_mev: float
    order: tuple[int, int]  # timestamp and serial
    square: Square | None = None
    islands: tuple[Slices, ...] = ()
    frame_checksum: int = -1


@dataclass
class Sample:
    """The usable shots of a run, and a count of the rest by reason."""

    shots: list[Reduced] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)

    def taken(self, rows: Iterable[int]) -> Sample:
        return Sample([self.shots[row] for row in rows], self.left_out.copy())

    @property
    def bunches(self) -> int:
        """How many most of the shots have."""
        return mode([len(shot.islands) or 1 for shot in self.shots] or [1])


def reduced(shot: SlicedShot) -> Reduced:
    """Raises `Rejected` unless it is usable."""
    if shot.status or shot.slices is None:
        raise Rejected(shot.status)
    order = shot.timestamp, shot.serial
    return Reduced(
        shot.slices, shot.gem_uj, shot.beam_energy_mev, order, shot.square, shot.islands, shot.checksum
    )


def collect(
    shots: Iterable[Shot],
    dark: Dark | None,
    squares: bool = False,
    bunches: int | None = None,
    most: int | None = None,
) -> Sample:
    """Without a number of `bunches`, each shot has as many as stand apart on its frame.

    It stops at the `most` usable shots.
    """
    sample = Sample()
    for shot in shots:
        if len(sample.shots) == most:
            break
        if shot.status == Status.NO_FRAME:  # far quicker, and nearly every event at LCLS-II
            sample.left_out[shot.status.label] += 1
            continue
        try:
            sample.shots.append(reduced(slice_shot(shot, dark, squares, bunches)))
        except Rejected as rejected:
            sample.left_out[rejected.status.label] += 1
    return sample


def merge(samples: Iterable[Sample]) -> Sample:
    """In order of time, so that training does not depend on which rank read a shot."""
    whole = Sample()
    for sample in samples:
        whole.shots += sample.shots
        whole.left_out += sample.left_out
    whole.shots.sort(key=attrgetter("order"))
    return whole


def without_copies(sample: Sample) -> Sample:
    """A frame that comes again is of the shot on which it came first, and not of the readings beside it."""
    first = {shot.frame_checksum: row for row, shot in reversed(list(enumerate(sample.shots)))}
    fresh = sample.taken(sorted(first.values()))
    fresh.left_out += Counter({Status.REPEATED_FRAME.label: len(sample.shots) - len(first)})
    return fresh


def slice_batch(shots: Sequence[Reduced], device: torch.device) -> SliceBatch:
    return SliceBatch.of([shot.slices for shot in shots], device)


def places_of(shots: Sequence[Reduced], device: torch.device) -> Tensor:
    """(shots, 3): `Slices.delay_fs`, `Slices.screen_mev` and the beam's energy."""
    places = [(shot.slices.delay_fs, shot.slices.screen_mev, shot.beam_energy_mev) for shot in shots]
    return upload(np.array(places, float), device)


def chunks(shots: Sequence[Reduced], size: int = CHUNK_SHOTS) -> list[Sequence[Reduced]]:
    return [shots[first : first + size] for first in range(0, len(shots), size)]


def moments_of(shots: Sequence[Reduced], time_fs: np.ndarray | Tensor) -> Tensor:
    """(shots, 3, bins) on the axis (bins); see `SliceBatch.moments`."""
    axis = torch.as_tensor(time_fs)
    return torch.cat([slice_batch(chunk, axis.device).on_axis(axis) for chunk in chunks(shots)])


def by_reason(left_out: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {reason}" for reason, count in (+Counter(left_out)).most_common()) or "none"
