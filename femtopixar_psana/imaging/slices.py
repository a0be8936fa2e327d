"""A bunch reduced to sums over its time slices, and the time axis that shots are compared on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil, floor

import numpy as np

from ..core.errors import InputError
from .bunch import Bunch
from .islands import split_islands

MIN_BINS, USUAL_BINS, MAX_BINS = 24, 256, 768
AXIS_MARGIN = 1.08


@dataclass(frozen=True, eq=False)
class Slices:
    """For each camera column, the sums of charge (pC) times energy (MeV) to the powers 0, 1 and 2.

    `sums` is (3, columns).
    Column 0 lies at `start_fs` from the centre of charge. Energy counts from the crop's middle row.
    `screen_mev` is where the centre of charge lies on the sensor, and `delay_fs` how far it lies from that of
    all the bunches.
    """

    sums: np.ndarray
    start_fs: float
    fs_per_px: float
    screen_mev: float
    delay_fs: float = 0.0

    @property
    def time_fs(self) -> np.ndarray:
        return self.start_fs + self.fs_per_px * np.arange(self.sums.shape[1])


def row_energy_mev(bunch: Bunch) -> np.ndarray:
    """The energy of each row of `bunch.counts`."""
    return _powers(len(bunch.counts), abs(bunch.shot.mev_per_px))[1].copy()


@lru_cache(maxsize=256)
def _powers(rows: int, mev_per_px: float) -> np.ndarray:
    """(3, rows): of each row's energy, in the camera's order."""
    energy = (np.arange(rows, dtype=np.float32) - rows // 2) * np.float32(abs(mev_per_px))
    energy = energy if mev_per_px > 0 else energy[::-1]
    return np.array([np.ones_like(energy), energy, energy * energy])


def slice_bunch(bunch: Bunch) -> Slices:
    return _slices(bunch, [bunch.signal.counts])[0]


def slice_islands(bunch: Bunch, count: int) -> list[Slices]:
    """Those of each of so many bunches, in no order. They share the charge as they do the light."""
    parts = _slices(bunch, split_islands(bunch.signal, count))
    start_fs = np.average([part.start_fs for part in parts], weights=[part.sums[0].sum() for part in parts])
    return [replace(part, delay_fs=float(start_fs - part.start_fs)) for part in parts]


def _slices(bunch: Bunch, parts: list[np.ndarray]) -> list[Slices]:
    shot, signal = bunch.shot, bunch.signal
    powers, step_fs = _powers(len(signal.counts), shot.mev_per_px), abs(shot.fs_per_px)
    zero_mev = (signal.corner_px[0] + (shot.origin_px or (0, 0))[0]) * shot.mev_per_px - float(powers[1, 0])
    # Small arrays are flipped, so that the crop is read as it lies in memory.
    sums = [(powers @ counts)[:, :: 1 if shot.fs_per_px > 0 else -1] for counts in parts]
    totals = [(own @ _ramp(own.shape[1])).tolist() for own in sums]
    pc_per_count = np.float32(shot.charge_pc / sum(total[0][0] for total in totals))
    return [
        Slices(own * pc_per_count, -columns / light * step_fs, step_fs, zero_mev + energy / light)
        for own, ((light, columns), (energy, _), _) in zip(sums, totals)
    ]


@lru_cache(maxsize=256)
def _ramp(columns: int) -> np.ndarray:
    """(columns, 2): ones, and the column's number."""
    return np.c_[np.ones(columns), np.arange(columns)]


def choose_time_axis(
    shots: Sequence[Slices], step_fs: float | None = None, span_fs: tuple[float, float] | None = None
) -> np.ndarray:
    """An even axis that holds nearly every shot, with one camera column a bin unless that is too many."""
    if span_fs is None:
        ends = np.array([_ends_fs(shot) for shot in shots])
        span_fs = AXIS_MARGIN * np.quantile(ends[:, 0], 0.02), AXIS_MARGIN * np.quantile(ends[:, 1], 0.98)
    first, last = span_fs
    if step_fs is None:
        step_fs = max(float(np.median([s.fs_per_px for s in shots])), (last - first) / (USUAL_BINS - 3))
    start, stop = floor(first / step_fs), ceil(last / step_fs) + 1
    if not MIN_BINS <= stop - start <= MAX_BINS:
        raise InputError(
            f"a time axis from {first:.4g} to {last:.4g} fs in steps of {step_fs:.3g} fs has {stop - start} "
            f"bins, and {MIN_BINS} to {MAX_BINS} are allowed; check that the XTCAV was streaking, "
            "or set --step-fs"
        )
    return step_fs * np.arange(start, stop, dtype=float)


def _ends_fs(shot: Slices) -> np.ndarray:
    share = np.cumsum(shot.sums[0], dtype=float) / shot.sums[0].sum(dtype=float)
    return shot.time_fs[[np.argmax(share >= 0.002), np.argmax(share >= 0.998)]]
