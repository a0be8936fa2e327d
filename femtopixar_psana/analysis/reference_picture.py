"""Draws the 2-D lasing-off reference from the inpainted slice moments."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

EDGE_COLUMNS = 3


def draw_reference(
    counts: np.ndarray,
    energy_mev: np.ndarray,
    masked: np.ndarray,
    shift_mev: np.ndarray,
    narrowing: np.ndarray,
) -> np.ndarray:
    """Redraw the `masked` columns of `counts` (rows, columns), whose rows lie at `energy_mev` (rows).

    The other arguments are (columns).

    A column keeps its charge. Its mean energy rises by `shift_mev`, and its variance falls by
    `narrowing` (MeV^2). Its shape is blended from the columns on either side of the mask, so
    that strands and halos carry on through. Where all is masked, it keeps its own.
    """
    charge = counts.sum(axis=0)
    lit = charge > 1e-3 * charge.max()
    weights = counts / np.where(lit, charge, np.inf)
    mean = energy_mev @ weights
    least = np.diff(energy_mev[:2])[0] ** 2 / 4
    variance = np.maximum(energy_mev**2 @ weights - mean**2, least)
    donors = np.flatnonzero(lit & ~masked)
    picture = counts.copy()
    runs, _ = ndimage.label(masked & lit)
    for (run,) in ndimage.find_objects(runs):
        sides = [donors[donors < run.start][-EDGE_COLUMNS:], donors[donors >= run.stop][:EDGE_COLUMNS]]
        for column in range(run.start, run.stop):
            near = np.concatenate(sides) if len(donors) > 2 * EDGE_COLUMNS else np.array([column])
            standard = (energy_mev - mean[column] - shift_mev[column]) / np.sqrt(
                max(variance[column] - narrowing[column], least)
            )
            shapes = np.array(
                [
                    np.interp(mean[d] + np.sqrt(variance[d]) * standard, energy_mev, weights[:, d], 0, 0)
                    for d in near
                ]
            )
            blend = (
                1 / np.abs(near - column).clip(1) @ (shapes / shapes.sum(axis=1, keepdims=True).clip(1e-9))
            )
            picture[:, column] = charge[column] * blend / max(blend.sum(), 1e-9)
    return picture
