"""How long a run's light lasts, with the instrument's resolution and without."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from ..core.errors import InputError
from ..files.hdf5 import reading
from ..files.loading import Result
from ..files.result import ROWS
from ..methods.common.duration import duration_fs, without_resolution

BLOCK_ROWS = 1 << 12


@dataclass(frozen=True, eq=False)
class Durations:
    """Of the `rows` that lase. `limit_fs` bounds the rms resolution, and `resolution_fs` is the user's."""

    rows: np.ndarray
    measured_fs: np.ndarray
    limit_fs: float | None
    resolution_fs: float | None = None
    corrected_fs: np.ndarray | None = None

    def sentences(self) -> list[str]:
        if not len(self.rows):
            return []
        text = "From 10% to 90% of its energy, a shot lasts {:.1f} fs (two in three: {:.1f} to {:.1f})."
        sentence = text.format(*np.quantile(self.measured_fs, (0.5, 0.16, 0.84)))
        if self.corrected_fs is not None:
            less = f"Less a time resolution of {self.resolution_fs:g} fs rms, it lasts"
            return [f"{sentence} {less} {np.median(self.corrected_fs):.1f} fs."]
        limit = f", which is {self.limit_fs:.1f} fs rms or better" if self.limit_fs else ""
        return [
            f"{sentence} That includes the XTCAV's time resolution{limit}; --resolution-fs takes yours out."
        ]


def durations_of(result: Result, lases: np.ndarray, resolution_fs: float | None = None) -> Durations:
    """`lases` says which rows do. The profiles are read only if the result's own column will not serve."""
    time_fs, limit_fs = torch.from_numpy(result.time_fs), result.about["model"].get("resolution_limit_fs")
    if not resolution_fs and np.isfinite(stored_fs := result["duration_fs"][lases]).all():
        return Durations(np.flatnonzero(lases), stored_fs, limit_fs)
    if resolution_fs and resolution_fs > np.ptp(result.time_fs) / 4:
        raise InputError(
            f"--resolution-fs is {resolution_fs:g}, about as long as the bunch; give the rms, in fs"
        )
    measured, corrected = [np.empty(0)], [np.empty(0)]
    for _, block in power_blocks(result, lases):
        power_gw = torch.from_numpy(block).double()
        measured.append(duration_fs(power_gw, time_fs).numpy())
        if resolution_fs:
            corrected.append(without_resolution(power_gw, time_fs, resolution_fs).numpy())
    corrected_fs = np.concatenate(corrected) if resolution_fs else None
    return Durations(np.flatnonzero(lases), np.concatenate(measured), limit_fs, resolution_fs, corrected_fs)


def power_blocks(result: Result, chosen: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The numbers and the profiles of the chosen rows, in bounded memory."""
    with reading(result.path, "result") as file:
        for first in range(0, len(chosen), BLOCK_ROWS):
            if len(rows := np.flatnonzero(chosen[first : first + BLOCK_ROWS])):
                yield first + rows, file[ROWS]["power_gw"][first : first + BLOCK_ROWS][rows]
