"""The signal region: the paper's median filter, at the cost of a few byte additions.

A region is a uint8 image of 0 and 1.
"""

from __future__ import annotations

import cv2
import numpy as np

ISLAND_SHARE = 0.05  # of the largest; a lesser island is noise, a spark or a reflection
MEDIAN_VOTES = 5  # of nine: where so many exceed a threshold the median does, so nothing is sorted


def median_above(counts: np.ndarray, threshold: float) -> np.ndarray:
    """Where the 3 x 3 median exceeds a positive threshold, with zeros beyond the edge."""
    above = (counts > threshold).view(np.uint8)
    votes = cv2.boxFilter(above, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT)
    return (votes >= MEDIAN_VOTES).view(np.uint8)


def main_islands(region: np.ndarray) -> np.ndarray:
    """The region without its specks."""
    count, islands = cv2.connectedComponents(region, connectivity=8)
    if count <= 2:
        return region
    areas = np.bincount(islands[region.view(bool)])
    first, *others = np.flatnonzero(areas >= ISLAND_SHARE * areas.max()).tolist()
    kept = islands == first
    for label in others:
        kept |= islands == label
    return kept.view(np.uint8)


def widen(region: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Dilate a region by a rectangle."""
    return cv2.dilate(region, np.ones((2 * rows + 1, 2 * columns + 1), np.uint8))
