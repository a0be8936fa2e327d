"""One shot in full, for drawing it and for the plugins."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..imaging.bunch import Bunch
from ..imaging.slices import row_energy_mev
from ..imaging.square import SIDE_PX, TOTAL_LIGHT
from ..methods.common.interface import Findings
from ..methods.common.sample import Reduced
from .reference_picture import draw_reference


@dataclass(frozen=True, eq=False)
class Reference:
    """A shot's signal region and its lasing-off twin, in counts. `masked` marks columns.

    The pictures are (energies, times), and `masked` is (times).
    The axes ascend, and count from the centre of mass.
    """

    measured: np.ndarray
    lasing_off: np.ndarray
    time_fs: np.ndarray
    energy_mev: np.ndarray
    masked: np.ndarray


@dataclass(frozen=True, eq=False)
class Inspection:
    """`row` has its numbers whatever its status, so it is for looking at, not for storing."""

    row: np.void
    time_fs: np.ndarray
    bunch: Bunch
    reduced: Reduced
    findings: Findings

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Current (kA), mean energy (MeV) and variance (MeV^2) as (3, bins), with lasing and without."""
        measured, reference = (each[0].cpu().numpy() for each in self.findings.moments())
        return measured, np.where(self.findings.mask[0].cpu().numpy() > 0, reference, measured)

    def reference(self) -> Reference:
        mask, square = self.findings.mask[0].cpu().numpy() > 0, self.reduced.square
        counts, time_fs = self.bunch.counts, self.reduced.slices.time_fs
        energy_mev = row_energy_mev(self.bunch)
        if square is not None and self.findings.pictures is not None:
            scale, pixels = counts.sum() / TOTAL_LIGHT, np.arange(SIDE_PX)
            counts = square.light.astype(np.float32) * np.unpackbits(square.packed_region, axis=1) * scale
            time_fs, energy_mev = square.start_fs + square.fs_per_px * pixels, square.mev_per_px * pixels
            masked = np.interp(time_fs, self.time_fs, mask, 0, 0) > 0.5
            picture = self.findings.pictures[0].cpu().numpy() * scale
        else:
            masked = np.interp(time_fs, self.time_fs, mask, 0, 0) > 0.5
            measured, reference = self.moments()
            _, shift_mev, widening = (
                np.interp(time_fs, self.time_fs, change) for change in reference - measured
            )
            picture = draw_reference(counts, energy_mev, masked, shift_mev, -widening)
        return Reference(
            counts, picture, time_fs, energy_mev - energy_mev @ counts.sum(1) / counts.sum(), masked
        )
