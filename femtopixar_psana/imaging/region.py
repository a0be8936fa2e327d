"""The signal region: the paper's median filter, on bytes.

A region is a uint8 image (rows, columns) of 0 and 1.
"""

from __future__ import annotations

import cv2
import numpy as np

ISLAND_SHARE = 0.05  # of the largest; a lesser island is noise, a spark or a reflection


def median_above(counts: np.ndarray, threshold: float) -> np.ndarray:
    """Where the 3 x 3 median exceeds a threshold. That is the median of where the pixels do."""
    return cv2.medianBlur((counts > threshold).view(np.uint8), 3)


def main_islands(region: np.ndarray) -> tuple[np.ndarray, int]:
    """The region without its specks, and how many islands that has."""
    # Tracing outlines touches far fewer pixels than labelling does.
    outlines, _ = cv2.findContours(region, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    if len(outlines) <= 1:
        return region, len(outlines)
    areas = [cv2.contourArea(outline) + len(outline) / 2 + 1 for outline in outlines]  # Pick's theorem
    least = ISLAND_SHARE * max(areas)
    specks = [outline for outline, area in zip(outlines, areas) if area < least]
    return cv2.drawContours(region.copy(), specks, -1, (0,), cv2.FILLED), len(outlines) - len(specks)


def widen(region: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Dilate a region by a rectangle."""
    return cv2.dilate(region, np.ones((2 * rows + 1, 2 * columns + 1), np.uint8))
