"""The paper's crop: a square centred on the centre of mass, dark-subtracted, with its noise left in."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..core.status import Rejected, Status
from .bunch import Bunch

SIDE_PX = 240
TOTAL_LIGHT = 1000.0  # puts the pixels well within the range of a half float
MOST_CUT_OFF = 0.005  # of the light, above or below the square


@dataclass(frozen=True, eq=False)
class Square:
    """The bunch's `light` sums to `TOTAL_LIGHT` whatever the camera's gain. Both axes ascend.

    `light` is (240, 240), and `packed_region` its signal region in bits, (240, 30).
    Column 0 lies at `start_fs` from the centre of charge. `threshold` is that of the signal region.
    """

    light: np.ndarray
    packed_region: np.ndarray
    threshold: float
    pc_per_unit: float
    fs_per_px: float
    mev_per_px: float
    start_fs: float


def cut_square(bunch: Bunch) -> Square:
    counts, shot = bunch.counts, bunch.shot
    total = float(counts.sum(dtype=float))
    row, column = (counts.sum(axis=1 - axis) @ np.arange(counts.shape[axis]) / total for axis in (0, 1))
    top, left = round(row) - SIDE_PX // 2, round(column) - SIDE_PX // 2
    if counts[max(top, 0) : top + SIDE_PX].sum() < (1 - MOST_CUT_OFF) * total:
        raise Rejected(Status.CLIPPED)
    region = np.pad(counts != 0, SIDE_PX)[SIDE_PX + top :, SIDE_PX + left :][:SIDE_PX, :SIDE_PX]
    return Square(
        (bunch.square(top, left, SIDE_PX) * (TOTAL_LIGHT / total)).astype(np.float16),
        np.packbits(region, axis=1),
        bunch.signal.threshold * TOTAL_LIGHT / total,
        shot.charge_pc / TOTAL_LIGHT,
        abs(shot.fs_per_px),
        abs(shot.mev_per_px),
        (left - column) * abs(shot.fs_per_px),
    )
