"""Finds the light on a strided view of the frame, then touches only its crop."""

from __future__ import annotations

from dataclasses import dataclass
from math import sqrt
from typing import Any

import cv2
import numpy as np
from scipy import ndimage

from ..core.status import Rejected, Status
from .region import main_islands, median_above, widen

STRIDE = 4
LARGE_FRAME_PX = 500_000
BACKGROUND_SAMPLES = 4096
THRESHOLD_SIGMAS = 2.0
THRESHOLD_OF_PEAK = 0.01  # rules where the noise is tiny
MIN_PEAK_SIGMAS = 8.0
WING_SHARE = 0.2  # of the region's mean height
MIN_AREA_PX = 100
SATURATED_PX = 5
MOST_COUNTS = 1e15  # so that sums and products stay finite
CLIPPING = 2.0  # in thresholds; a fainter halo may run off the frame
MARGIN_ROWS, MARGIN_COLUMNS = 32, 18
STRIPE_ROWS, STRIPE_SIGMAS = 8, 3.0
RIMS: tuple[Any, ...] = np.s_[:2], np.s_[-2:], np.s_[:, :2], np.s_[:, -2:]


@dataclass(frozen=True, eq=False)
class Signal:
    """A frame's signal region less its background, cropped, with zeros around it.

    `counts` is (rows, columns).
    `corner_px` is where `counts[0, 0]` lies on the frame. `level` is the empty screen's, above the dark.
    `pieces` counts the region's islands, however faint.
    """

    counts: np.ndarray
    corner_px: tuple[int, int]
    level: float
    threshold: float
    pieces: int


def crop_signal(image: np.ndarray, pedestal: np.ndarray) -> Signal:
    """Both are (rows, columns). Raises `Rejected` unless the frame holds a whole, unsaturated bunch."""
    rows, columns = image.shape
    # On a large frame the strided view is most of the cost, which goes by the rows that it touches.
    stride = STRIDE if image.size < LARGE_FRAME_PX else 2 * STRIDE
    coarse = less(image, pedestal, np.s_[::stride, ::STRIDE])
    level, noise = _background(coarse)
    (left, top, width, height), peak = _locate(coarse, level, noise)
    threshold = max(THRESHOLD_SIGMAS * noise, THRESHOLD_OF_PEAK * peak)
    reach = 1
    while True:
        window = (
            _span(top, height, stride, reach * MARGIN_ROWS, rows),
            _span(left, width + 1, STRIDE, reach * MARGIN_COLUMNS, columns),
        )
        at_frame_edge = (
            window[0].start == 0,
            window[0].stop == rows,
            window[1].start == 0,
            window[1].stop == columns,
        )
        counts = less(image, pedestal, window)
        counts -= level
        remove_stripes(counts, threshold)
        core, pieces = main_islands(median_above(counts, threshold))
        for rim, at_edge in zip(RIMS, at_frame_edge):
            if at_edge and np.count_nonzero(core[rim] & (counts[rim] > CLIPPING * threshold)) > 3:
                raise Rejected(Status.CLIPPED)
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
    if _saturates(image[window]):
        raise Rejected(Status.SATURATED)
    counts *= region
    if not counts.sum() > 0:
        raise Rejected(Status.NO_BUNCH)
    return Signal(counts, (window[0].start, window[1].start), level, threshold, pieces)


def less(image: np.ndarray, pedestal: np.ndarray, window: tuple[slice, slice]) -> np.ndarray:
    raw = image[window]
    if raw.dtype.kind == "f" and not float(np.abs(raw).max()) < MOST_COUNTS:
        raise Rejected(Status.BAD_FRAME)
    counts = raw.astype(np.float32, order="C")
    counts -= pedestal[window]
    return counts


def remove_stripes(counts: np.ndarray, threshold: float) -> None:
    """Level, in place, the columns that the camera offsets on this frame. They would pass for slices.

    A stripe is narrow, and shows both above and below the bunch; a slice's faint wings are neither.
    """
    noise = threshold / THRESHOLD_SIGMAS
    above, below = counts[:STRIPE_ROWS].sum(axis=0), counts[-STRIPE_ROWS:].sum(axis=0)
    if (above * below).max() > (STRIPE_SIGMAS * noise) ** 2 * STRIPE_ROWS:
        # Noise passes that quick test on some frames, so twice the rows must bear it out.
        above, below = (side.mean(axis=0) for side in (counts[: 2 * STRIPE_ROWS], counts[-2 * STRIPE_ROWS :]))
        above, below = (side - ndimage.median_filter(side, 7) for side in (above, below))
        limit = STRIPE_SIGMAS * noise / sqrt(STRIPE_ROWS)
        striped = (np.minimum(above, below) > limit) | (np.maximum(above, below) < -limit)
        counts[:, striped] -= (above + below)[striped] / 2


def _span(first: int, count: int, stride: int, margin: int, size: int) -> slice:
    return slice(max(0, first * stride - margin), min(size, (first + count) * stride + margin))


def _background(coarse: np.ndarray) -> tuple[float, float]:
    """The level and noise of the empty screen, which drift after the dark was taken."""
    step = coarse.size // BACKGROUND_SAMPLES | 1  # odd, so that it does not keep to a few columns
    whole = np.sort(coarse.ravel()[::step])
    count = len(whole)
    for _ in range(3):  # the bunch only adds light, so the lower half of the sample is noise
        middle = whole[count // 2]
        sigma = middle - whole[int(0.16 * count)]
        if sigma == 0:  # that half was cut off on export; the faintest light must do
            faint = whole[(whole > middle) & (whole < middle + 0.05 * (whole[-1] - middle))]
            sigma = (np.median(faint) - middle) / 0.675 if len(faint) else 0
        count = min(count, int(whole.searchsorted(np.float32(middle + 3.5 * sigma), side="right")))
    empty = whole[whole.searchsorted(np.float32(middle - 3.5 * sigma)) : count]
    return float(empty.sum()) / len(empty), float(sigma)


def _locate(coarse: np.ndarray, level: float, noise: float) -> tuple[tuple[int, int, int, int], float]:
    """The bunch's box in the strided view (left, top, width, height), and its peak height."""
    if min(coarse.shape) < 2:
        raise Rejected(Status.NO_BUNCH)
    # Light counts where a neighbour is lit too, which drops hot pixels and lone bright columns.
    paired = cv2.min(coarse[:, 1:], coarse[:, :-1])
    peak = float(paired.max()) - level
    if peak <= MIN_PEAK_SIGMAS * noise or peak <= 0:
        raise Rejected(Status.NO_BUNCH)
    lit = (paired > level + max(4 * noise, 3 * THRESHOLD_OF_PEAK * peak)).view(np.uint8)
    left, top, width, height = cv2.boundingRect(lit)
    window = np.s_[top : top + height, left : left + width]
    kept = main_islands(widen(lit[window], 1, 1))[0] & lit[window]
    x, y, width, height = cv2.boundingRect(kept)
    return (left + x, top + y, width, height), cv2.minMaxLoc(paired[window], kept)[1] - level


def _saturates(raw: np.ndarray) -> bool:
    """Whether pixels pile up at the top of an 8 to 32 bit converter's range."""
    top = float(raw.max())
    full_scale = top >= 255 and top.is_integer() and int(top) & (int(top) + 1) == 0
    return full_scale and int(np.count_nonzero(raw == top)) >= SATURATED_PX
