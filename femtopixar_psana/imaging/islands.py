"""Tells twin bunches apart on the screen, wherever they lie in time and energy."""

from __future__ import annotations

import cv2
import numpy as np

from ..core.status import Rejected, Status
from .signal import Signal

BINNING = 2
LEAST_SHARE = 0.1  # of the light; a lesser island is the tip of a horn
HIGHEST_VALLEY = 0.25  # of a column's usual peak; above that, one bunch would fall apart


def count_islands(signal: Signal) -> int:
    """Those with empty screen between them."""
    return 1 if signal.pieces == 1 else len(_islands(_binned(signal), signal.threshold)[1])


def split_islands(signal: Signal, count: int) -> list[np.ndarray]:
    """The counts (rows, columns) of each of so many bunches, in no order. Raises `Rejected`.

    Where tails touch, the threshold rises until they part. Fainter light goes to the nearest island.
    """
    light, level = _binned(signal), signal.threshold
    labels, islands = _islands(light, level)
    while len(islands) < count:
        peaks, level = light.max(axis=0), 2 * level
        if level > HIGHEST_VALLEY * np.median(peaks[peaks > signal.threshold]):
            raise Rejected(Status.BUNCH_COUNT)
        labels, islands = _islands(light, level)
    distances = [cv2.distanceTransform((labels != i).view(np.uint8), cv2.DIST_L1, 3) for i in islands[:count]]
    rows, columns = signal.counts.shape
    nearest = np.argmin(distances, axis=0).astype(np.uint8)
    nearest = cv2.resize(nearest, (columns, rows), interpolation=cv2.INTER_NEAREST_EXACT)
    return [signal.counts * (nearest == island) for island in range(count)]


def _binned(signal: Signal) -> np.ndarray:
    return cv2.resize(signal.counts, None, fx=1 / BINNING, fy=1 / BINNING, interpolation=cv2.INTER_AREA)


def _islands(light: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's label, and the labels that hold a bunch, the brightest first."""
    _, labels = cv2.connectedComponents((light > level).view(np.uint8))
    sums = np.bincount(labels.ravel().astype(np.intp), light.ravel())[1:]
    return labels, 1 + np.argsort(-sums)[: np.count_nonzero(sums >= LEAST_SHARE * sums.sum())]
