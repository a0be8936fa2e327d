"""What a real camera does to a crop: hits, stripes, saturation, lost rows and edges."""

from __future__ import annotations

from math import log, sqrt

import cv2
import numpy as np
from scipy import ndimage

from ..core.status import Rejected, Status

HIT_SHARE, HIT_SIGMAS = 0.2, 10.0  # a hit stands so far above the light beside it, in both directions
MOST_HIT_PX = 40  # more are the bunch's own fine structure
SATURATED_PX = 5
STRIPE_ROWS, STRIPE_SIGMAS = 8, 3.0
STRIPED_SHARE = 0.25  # of the noise's variance: from here on, every column is levelled
HARD_EDGE, HARD_EDGE_PX = 0.25, 4  # of the peak: no bunch falls from there to nothing within a pixel
MOST_LOST, MOST_LOST_FROM_CORE = 0.01, 0.001  # shares of the charge
END_SHARE = 0.1  # of the charge, at either end of the bunch, where no pulse is sought
EDGE_PX = 4
ACROSS, ALONG, AROUND = (np.ones(shape, np.uint8) for shape in ((3, 1), (1, 3), (3, 3)))


def remove_hits(counts: np.ndarray, noise: float) -> None:
    """Level, in place, the specks that radiation leaves. They are at most two pixels wide."""

    def excess(beside: np.ndarray) -> np.ndarray:
        return cv2.scaleAdd(beside, -1 - HIT_SHARE, counts)

    beside, limit = cv2.morphologyEx(counts, cv2.MORPH_OPEN, ALONG), HIT_SIGMAS * noise
    if excess(beside).max() > limit:  # little else is so narrow in time
        beside = cv2.max(beside, cv2.morphologyEx(counts, cv2.MORPH_OPEN, ACROSS))
        if np.count_nonzero(hit := excess(beside) > limit) <= MOST_HIT_PX:
            counts[hit] = beside[hit]


def remove_stripes(counts: np.ndarray, noise: float) -> None:
    """Level, in place, the columns that the camera offsets on this frame. They would pass for slices.

    A stripe is narrow, and shows both above and below the bunch; a slice's faint wings are neither.
    """
    products = counts[:STRIPE_ROWS].sum(axis=0) * counts[-STRIPE_ROWS:].sum(axis=0) / STRIPE_ROWS
    everywhere = products.sum() > len(products) * STRIPED_SHARE * noise**2 * STRIPE_ROWS / 2
    if everywhere or products.max() > (STRIPE_SIGMAS * noise) ** 2:
        # Noise passes that quick test on some frames, so more rows must bear it out.
        rows = (3 if everywhere else 2) * STRIPE_ROWS
        above, below = counts[:rows].mean(axis=0), counts[-rows:].mean(axis=0)
        high_above, high_below = (side - ndimage.median_filter(side, 7) for side in (above, below))
        if np.median(high_above * high_below) > STRIPED_SHARE * noise**2 / 8:
            counts -= (above + below) / 2
            return
        limit = STRIPE_SIGMAS * noise / sqrt(STRIPE_ROWS)
        striped = (np.minimum(high_above, high_below) > limit) | (np.maximum(high_above, high_below) < -limit)
        counts[:, striped] -= (high_above + high_below)[striped] / 2


def check_saturation(raw: np.ndarray, counts: np.ndarray) -> None:
    """Pixels of the bunch must not pile up at the top of a converter's range, which may be shifted left."""
    top = float(raw.max())
    bits = f"{int(top):b}".rstrip("0") if top.is_integer() else ""
    full_scale = bits == "1" * max(len(bits), 8)
    if full_scale and np.count_nonzero((raw == top) & (counts > counts.max() / 2)) >= SATURATED_PX:
        raise Rejected(Status.SATURATED)


def check_edges(raw: np.ndarray, counts: np.ndarray, core: np.ndarray, peak: float) -> None:
    """The `core` must fade out. Where it ends abruptly, rows are lost or the screen has ended."""
    hard = (core > cv2.erode(core, AROUND)) & (counts > HARD_EDGE * peak)
    if not hard.any():
        return
    rows, columns = np.nonzero(hard)
    beside = np.unique(np.concatenate([rows - 1, rows + 1]).clip(0, len(raw) - 1))
    if (np.ptp(raw[beside], axis=1) == 0).any():
        raise Rejected(Status.CAMERA_FAULT)
    # A bunch that is only a few pixels thick has such an outline all along.
    if (
        len(rows) >= HARD_EDGE_PX
        and len(np.unique(columns)) < np.count_nonzero(core.max(axis=0)) / 2
        and _is_straight(rows, columns)
    ):
        raise Rejected(Status.CLIPPED)


def check_clipping(light: np.ndarray, at_edges: tuple[bool, bool, bool, bool]) -> None:
    """`light` is the signal region's. It may run off the frame's top, bottom, left and right a little."""
    by_column, total = light.sum(axis=0), float(light.sum())
    ahead = (by_column.cumsum() - by_column / 2) / total
    in_core, lost, lost_from_core = np.abs(ahead - 0.5) < 0.5 - END_SHARE, 0.0, 0.0
    for side, at_edge in zip((light, light[::-1], light.T, light.T[::-1]), at_edges):
        edge, inward = (float(side[row].sum()) for row in (0, min(EDGE_PX, len(side) - 1)))
        if at_edge and edge > 0:
            # A bell's tail holds about half of what an exponential of its slope would.
            beyond = edge * EDGE_PX / 2 / max(log(max(inward, edge) / edge), 0.1) / total
            lost += beyond
            lost_from_core += (
                beyond * float(side[0] @ in_core) / edge if side.strides[1] == light.strides[1] else 0
            )
    if lost > MOST_LOST or lost_from_core > MOST_LOST_FROM_CORE:
        raise Rejected(Status.CLIPPED)


def _is_straight(rows: np.ndarray, columns: np.ndarray) -> bool:
    """Whether these pixels lie along one line, and not around a bright horn."""
    return bool(np.linalg.eigvalsh(np.cov(rows, columns))[0] < 0.5)
