"""The signal region: the paper's median filter, at the cost of a few byte additions."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

ISLAND_SHARE = 0.05  # of the largest; a lesser island is noise, a spark or a reflection
_NEIGHBOURS = np.ones((3, 3), bool)


def median_above(counts: np.ndarray, threshold: float) -> np.ndarray:
    """Where the 3 x 3 median exceeds a positive threshold, with zeros beyond the edge.

    That is the case exactly where five of the nine pixels do, so nothing has to be sorted.
    """
    above = np.zeros((counts.shape[0] + 2, counts.shape[1] + 2), np.uint8)
    above[1:-1, 1:-1] = counts > threshold
    triples = above[:-2] + above[1:-1] + above[2:]
    return triples[:, :-2] + triples[:, 1:-1] + triples[:, 2:] >= 5


def main_islands(region: np.ndarray) -> np.ndarray:
    """The region without its specks."""
    islands, count = ndimage.label(region, _NEIGHBOURS)
    if count <= 1:
        return region
    areas = np.bincount(islands[region])
    return (areas >= ISLAND_SHARE * areas.max()).take(islands)


def widen(region: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Dilate a region by a rectangle."""
    wide = region.copy()
    for view, reach in ((wide, rows), (wide.T, columns)):
        done = 0
        while done < reach:
            shift = min(done + 1, reach - done)
            view[shift:] |= view[:-shift]
            view[:-shift] |= view[shift:]
            done += shift
    return wide
