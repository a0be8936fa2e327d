"""A bunch reduced to sums over its time slices, and the time axis that shots are compared on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor

import numpy as np

from ..core.errors import InputError
from .bunch import Bunch

MIN_BINS, USUAL_BINS, MAX_BINS = 24, 256, 768
AXIS_MARGIN = 1.08


@dataclass(frozen=True, eq=False)
class Slices:
    """For each camera column, the sums of charge (pC) times energy (MeV) to the powers 0, 1 and 2.

    `sums` is (3, columns).
    Column 0 lies at `start_fs` from the centre of charge. Energy counts from the crop's middle row.
    """

    sums: np.ndarray
    start_fs: float
    fs_per_px: float

    @property
    def time_fs(self) -> np.ndarray:
        return self.start_fs + self.fs_per_px * np.arange(self.sums.shape[1])


def row_energy_mev(bunch: Bunch) -> np.ndarray:
    """The energy of each row of `bunch.counts`."""
    rows = len(bunch.counts)
    return (np.arange(rows, dtype=np.float32) - rows // 2) * np.float32(abs(bunch.shot.mev_per_px))


def slice_bunch(bunch: Bunch) -> Slices:
    shot, energy = bunch.shot, row_energy_mev(bunch)
    # Small arrays are flipped, so that the crop is read as it lies in memory.
    energy = energy if shot.mev_per_px > 0 else energy[::-1]
    sums = np.array([np.ones_like(energy), energy, energy * energy]) @ bunch.signal.counts
    sums = (sums if shot.fs_per_px > 0 else sums[:, ::-1]) * np.float32(
        shot.charge_pc / sums[0].sum(dtype=float)
    )
    centre_px = float(sums[0] @ np.arange(sums.shape[1])) / shot.charge_pc
    return Slices(sums, -centre_px * abs(shot.fs_per_px), abs(shot.fs_per_px))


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
