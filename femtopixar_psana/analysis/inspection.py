"""One shot in full, for drawing it and for the plugins."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..core.columns import blank_rows
from ..core.tensors import download
from ..imaging.bunch import Bunch
from ..imaging.islands import split_islands
from ..imaging.slices import row_energy_mev
from ..imaging.square import SIDE_PX, TOTAL_LIGHT
from ..methods.common.interface import Findings, Model
from ..methods.common.sample import Reduced
from ..methods.common.twins import TwinModel, in_order
from .records import rows_dtype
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
    model: Model
    bunch: Bunch
    reduced: Reduced
    find: Callable[[], Findings]

    @property
    def findings(self) -> Findings:
        """Worked out when first asked for."""
        return self.find()

    @property
    def time_fs(self) -> np.ndarray:
        return self.model.time_fs

    def bunches(self) -> list[Inspection]:
        """Each bunch as if it were alone, with times from its own centre of charge."""
        if not isinstance(self.model, TwinModel):
            return [self]
        bunch, model, islands = self.bunch, self.model, self.reduced.islands
        lights, parts = split_islands(bunch.signal, model.bunches), []
        for place, (number, part) in enumerate(zip(in_order(islands, model.by_energy), model.parts)):
            rows = blank_rows(1, rows_dtype(part))
            for name, values in download(self.findings.parts[place].columns)().items():
                rows[name] = values
            alone = replace(bunch, signal=replace(bunch.signal, counts=lights[number]))
            parts.append(
                Inspection(
                    rows[0],
                    part,
                    alone,
                    replace(self.reduced, slices=islands[number]),
                    partial(self._of_bunch, place),
                )
            )
        return parts

    def _of_bunch(self, place: int) -> Findings:
        return self.findings.parts[place]

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Current (kA), mean energy (MeV) and variance (MeV^2) as (3, bins), with lasing and without."""
        measured, reference = (each[0].cpu().numpy() for each in self.findings.moments())
        return measured, np.where(self.findings.mask[0].cpu().numpy() > 0, reference, measured)

    def reference(self) -> Reference:
        mask, square = self.findings.mask[0].cpu().numpy() > 0, self.reduced.square
        counts, time_fs = self.bunch.counts, self.reduced.slices.time_fs
        energy_mev = row_energy_mev(self.bunch)
        if self.findings.parts:
            each = [bunch.reference() for bunch in self.bunches()]
            picture = np.sum([one.lasing_off for one in each], axis=0)
            masked = np.any([one.masked for one in each], axis=0)
        elif square is not None and self.findings.pictures is not None:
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
