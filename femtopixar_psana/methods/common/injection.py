"""Makes a measured lasing-off shot lase: each slice loses energy and gains spread."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...imaging.slices import Slices
from .sample import Reduced


def lased(
    shot: Reduced, time_fs: np.ndarray, loss_mev: np.ndarray, added_mev2: np.ndarray, shear_fs_per_mev: float
) -> Reduced:
    """The loss and the added variance of each slice are (bins), on the axis `time_fs`.

    Half of a slice's electrons change by one sigma more than the mean, and half by one less. Each half
    arrives earlier by the shear times what it has lost. The bunch lands lower on the screen.
    """
    slices = shot.slices
    charge, first, second = slices.sums.astype(float)
    loss, added = (np.interp(slices.time_fs, time_fs, each, 0, 0) for each in (loss_mev, added_mev2))
    columns, sums = np.arange(len(charge)), np.zeros(slices.sums.shape)
    for change in (-loss - np.sqrt(added), -loss + np.sqrt(added)):
        half = (
            np.array([charge, first + change * charge, second + change * (2 * first + change * charge)]) / 2
        )
        arrival = np.clip(columns + shear_fs_per_mev * change / slices.fs_per_px, 0, columns[-1])
        sums += [_deposited(each, arrival) for each in half]
    moved_fs = (sums[0] - charge) @ slices.time_fs / charge.sum()
    screen_mev = slices.screen_mev - loss @ charge / charge.sum()
    return replace(
        shot, slices=replace(slices, sums=sums, start_fs=slices.start_fs - moved_fs, screen_mev=screen_mev)
    )


def as_shot(moments: np.ndarray, time_fs: np.ndarray, place: np.ndarray) -> Reduced:
    """The shot that has these moments (3, bins) on the axis, and this row of `places_of`."""
    (current, energy, variance), step_fs = moments.astype(float), float(time_fs[1] - time_fs[0])
    delay_fs, screen_mev, beam_mev = place.tolist()
    sums = step_fs * current * np.array([np.ones_like(energy), energy, variance + energy**2])
    return Reduced(Slices(sums, float(time_fs[0]), step_fs, screen_mev, delay_fs), np.nan, beam_mev, (0, 0))


def _deposited(values: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Each value is shared between the two columns beside its position."""
    column, beyond, size = position.astype(int), position % 1, len(values) + 1
    return (
        np.bincount(column, values * (1 - beyond), size) + np.bincount(column + 1, values * beyond, size)
    )[:-1]
