"""A model only sees that a shot is odd. The remedy follows from the cause, so that is looked for here."""

from __future__ import annotations

import numpy as np

from ..core.status import Rejected, Status
from ..imaging.sliced_shot import SlicedShot
from ..imaging.slices import Slices
from ..methods.common.interface import Model
from ..methods.common.twins import TwinModel

FEWEST_COLUMNS = 32  # over the bunch's core
COARSEST = 1.5  # in steps of the model's time axis: a pixel that is no wider was good enough to train on
SIZE_TOLERANCE = 0.2
MUCH_NEARER = 0.4
# No model could be adapted to such shots.
HOPELESS = Status.ENERGY_FLIPPED, Status.TRANSPOSED, Status.BUNCH_COUNT


class Causes:
    def __init__(self, model: Model) -> None:
        self._bunches, template = model.bunches, model.template
        own = model.parts[0].template if isinstance(model, TwinModel) else template
        self._widest_fs = max(COARSEST * own.step_fs, (own.core_fs[1] - own.core_fs[0]) / FEWEST_COLUMNS)
        self._time_fs, current_ka, energy_mev, variance_mev2 = (
            each.numpy()
            for each in (template.time_fs, template.current_ka, template.energy_mev, template.variance_mev2)
        )
        self._energy_mev = energy_mev - np.average(energy_mev, weights=current_ka)
        self._sizes = np.sqrt(
            np.average([self._time_fs**2, self._energy_mev**2 + variance_mev2], 1, current_ka)
        )

    def check_streak(self, shot: SlicedShot) -> None:
        if shot.slices and abs(shot.fs_per_px) > self._widest_fs:
            raise Rejected(Status.WEAK_STREAK)

    def named(self, status: int, shot: SlicedShot, slices: Slices) -> int:
        """For a shot that the model has flagged with this status."""
        charge, first, second = slices.sums.astype(float)
        total = charge.sum()
        centre_mev, pixel = first.sum() / total, np.array([slices.fs_per_px, abs(shot.mev_per_px)])
        sizes_px = (
            np.sqrt(np.abs([charge @ slices.time_fs**2 / total, second.sum() / total - centre_mev**2]))
            / pixel
        )

        def fits(sizes_px: np.ndarray) -> bool:
            return bool(np.all(np.abs(sizes_px * pixel / self._sizes - 1) < SIZE_TOLERANCE))

        if fits(sizes_px[::-1]) and not fits(sizes_px):
            return Status.TRANSPOSED
        usual, own = (
            charge * np.interp(slices.time_fs, self._time_fs, self._energy_mev),
            first - centre_mev * charge,
        )
        if fits(sizes_px) and np.abs(own + usual).sum() < MUCH_NEARER * np.abs(own - usual).sum():
            return Status.ENERGY_FLIPPED
        # A further island alone is no reason to flag, as trapped electrons make one too.
        if shot.pieces <= self._bunches:
            return status
        return Status.BUNCH_COUNT if shot.apart > self._bunches else Status.CAMERA_FAULT
