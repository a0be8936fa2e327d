"""Finds the light on a strided view of the frame, then touches only its crop."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from ..core.shot import LARGE_FRAME_PX
from ..core.status import Rejected, Status
from .background import Background, measure_background
from .faults import check_clipping, check_edges, check_saturation, remove_hits, remove_stripes
from .region import main_islands, median_above, widen

STRIDE = 4
THRESHOLD_SIGMAS = 2.0
THRESHOLD_OF_PEAK = 0.01  # rules where the noise is tiny
MIN_PEAK_SIGMAS = 8.0
WING_SHARE = 0.2  # of the region's mean height
MIN_AREA_PX = 100
MOST_COUNTS = 1e15  # so that sums and products stay finite
CLIPPING = 2.0  # in thresholds; a fainter halo may run off the frame
MARGIN_ROWS, MARGIN_COLUMNS = 32, 18


@dataclass(frozen=True, eq=False)
class Signal:
    """A frame's signal region less its background, cropped, with zeros around it.

    `counts` is (rows, columns).
    `corner_px` is where `counts[0, 0]` lies on the frame.
    `pieces` counts the region's islands, however faint.
    """

    counts: np.ndarray
    corner_px: tuple[int, int]
    background: Background
    threshold: float
    pieces: int


def coarse_window(size: int) -> tuple[slice, slice]:
    """For a frame of so many pixels. On a large one the cost goes by the rows that are touched."""
    return np.s_[:: STRIDE if size < LARGE_FRAME_PX else 2 * STRIDE, ::STRIDE]


def crop_signal(image: np.ndarray, pedestal: np.ndarray, coarse_pedestal: np.ndarray | None = None) -> Signal:
    """Both are (rows, columns). Raises `Rejected` unless the frame holds a whole, unsaturated bunch.

    It is quicker with a copy of the pedestal's `coarse_window`.
    """
    rows, columns = image.shape
    strided = coarse_window(image.size)
    coarse = less(image[strided], pedestal[strided] if coarse_pedestal is None else coarse_pedestal)
    background = measure_background(coarse)
    background.subtract(coarse, strided, image.shape)
    (left, top, width, height), peak = _locate(coarse, noise := background.noise)
    threshold = max(THRESHOLD_SIGMAS * noise, THRESHOLD_OF_PEAK * peak)
    reach = 1
    while True:
        window = (
            _span(top, height, strided[0].step, reach * MARGIN_ROWS, rows),
            _span(left, width + 1, STRIDE, reach * MARGIN_COLUMNS, columns),
        )
        at_frame_edge = (
            window[0].start == 0,
            window[0].stop == rows,
            window[1].start == 0,
            window[1].stop == columns,
        )
        counts = cleaned(image, pedestal, window, background, threshold)
        core, pieces = main_islands(median_above(counts, threshold))
        area = np.count_nonzero(core)
        if area < MIN_AREA_PX:
            raise Rejected(Status.NO_BUNCH)
        # The threshold cuts off each slice's wings, where lasing puts the electrons that lost most.
        mean_height = area / np.count_nonzero(core.max(axis=0))
        region = widen(core, rows=max(2, round(WING_SHARE * mean_height)), columns=2)
        x, y, w, h = cv2.boundingRect(region)
        gaps = y, len(region) - y - h, x, region.shape[1] - x - w
        if all(at_edge or gap >= 2 for gap, at_edge in zip(gaps, at_frame_edge)):
            break
        reach *= 2  # a faint tail slipped between the strides
    check_saturation(image[window], counts)
    check_edges(image[window], counts, core, peak)
    counts = cv2.copyTo(counts, region)
    if not counts.sum() > 0:
        raise Rejected(Status.NO_BUNCH)
    if any(at_edge and gap == 0 for gap, at_edge in zip(gaps, at_frame_edge)):
        check_clipping(counts * (counts > CLIPPING * threshold), at_frame_edge)
    return Signal(counts, (window[0].start, window[1].start), background, threshold, pieces)


def cleaned(
    image: np.ndarray,
    pedestal: np.ndarray,
    window: tuple[slice, slice],
    background: Background,
    threshold: float,
) -> np.ndarray:
    """This window's counts without the dark, the background, hits and stripes."""
    counts, noise = less(image[window], pedestal[window]), threshold / THRESHOLD_SIGMAS
    background.subtract(counts, window, image.shape)
    remove_hits(counts, noise)
    remove_stripes(counts, noise)
    return counts


def less(raw: np.ndarray, pedestal: np.ndarray) -> np.ndarray:
    if raw.dtype.kind == "f" and not float(np.abs(raw).max()) < MOST_COUNTS:
        raise Rejected(Status.BAD_FRAME)
    counts = raw.astype(np.float32, order="C")
    counts -= pedestal
    return counts


def _span(first: int, count: int, stride: int, margin: int, size: int) -> slice:
    return slice(max(0, first * stride - margin), min(size, (first + count) * stride + margin))


def _locate(coarse: np.ndarray, noise: float) -> tuple[tuple[int, int, int, int], float]:
    """The bunch's box in the strided view (left, top, width, height), and its peak height."""
    if min(coarse.shape) < 2:
        raise Rejected(Status.NO_BUNCH)
    # Light counts where a neighbour is lit too, which drops hot pixels and lone bright columns.
    paired = cv2.min(coarse[:, 1:], coarse[:, :-1])
    peak = float(paired.max())
    if peak <= MIN_PEAK_SIGMAS * noise or peak <= 0:
        raise Rejected(Status.NO_BUNCH)
    lit = (paired > max(4 * noise, 3 * THRESHOLD_OF_PEAK * peak)).view(np.uint8)
    left, top, width, height = cv2.boundingRect(lit)
    window = np.s_[top : top + height, left : left + width]
    kept = main_islands(widen(lit[window], 1, 1))[0] & lit[window]
    x, y, width, height = cv2.boundingRect(kept)
    return (left + x, top + y, width, height), cv2.minMaxLoc(paired[window], kept)[1]
