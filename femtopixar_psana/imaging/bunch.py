"""Finds the bunch on a strided view of the frame, then touches only its crop."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress
from math import isfinite
from typing import Any

import numpy as np

from ..errors import InputError
from ..shot import Shot
from ..status import Rejected, Status
from .dark import Dark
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
CLIPPING = 2.0  # in thresholds; a fainter halo may run off the frame
RIMS: tuple[Any, ...] = np.s_[:2], np.s_[-2:], np.s_[:, :2], np.s_[:, -2:]


@dataclass(frozen=True, eq=False)
class Bunch:
    """The dark-subtracted crop, zero outside the signal region. Both axes ascend."""

    counts: np.ndarray
    fs_per_px: float
    mev_per_px: float
    charge_pc: float


def find_bunch(shot: Shot, dark: Dark | None) -> Bunch:
    """Crop a shot to its bunch, or raise `Rejected`."""
    image = _checked_image(shot)
    if shot.dark_subtracted:
        pedestal = np.broadcast_to(np.float32(0), image.shape)
    elif dark is None:
        raise InputError("these frames need a dark: make one with `femtopixar dark`, and pass it with --dark")
    else:
        pedestal = dark.under(image.shape, shot.origin_px)
    counts = crop_signal(image, pedestal)
    rows, columns = (1 if scale > 0 else -1 for scale in (shot.mev_per_px, shot.fs_per_px))
    return Bunch(counts[::rows, ::columns], abs(shot.fs_per_px), abs(shot.mev_per_px), shot.charge_pc)


def _checked_image(shot: Shot) -> np.ndarray:
    if shot.status:
        raise Rejected(shot.status)
    if shot.image is None:
        raise Rejected(Status.NO_FRAME)
    if shot.image.ndim != 2:
        raise InputError(f"a frame has shape {shot.image.shape}; it must be (energy rows, time columns)")
    if not all(isfinite(scale) and scale for scale in (shot.fs_per_px, shot.mev_per_px)):
        raise Rejected(Status.BAD_CALIBRATION)
    if not (isfinite(shot.charge_pc) and shot.charge_pc > 0):
        raise Rejected(Status.BAD_CHARGE)
    return shot.image


def crop_signal(image: np.ndarray, pedestal: np.ndarray) -> np.ndarray:
    """The signal region of `image - pedestal`, cropped, with zeros around it."""
    # On a large frame the strided view is most of the cost, which goes by the rows that it touches.
    stride = STRIDE if image.size < LARGE_FRAME_PX else 2 * STRIDE
    coarse = _less(image, pedestal, np.s_[::stride, ::STRIDE])
    level, noise = _background(coarse)
    box, peak = _locate(coarse, level, noise)
    box *= [stride, stride, STRIDE, STRIDE]
    threshold = max(THRESHOLD_SIGMAS * noise, THRESHOLD_OF_PEAK * peak)
    limits = np.array(image.shape).repeat(2)
    margin = np.array([-20, 20, -12, 12])
    while True:
        edges = np.clip(box + margin, 0, limits)
        window = np.s_[edges[0] : edges[1], edges[2] : edges[3]]
        counts = _less(image, pedestal, window)
        counts -= level
        core = main_islands(median_above(counts, threshold))
        at_frame_edge = edges == limits * [0, 1, 0, 1]
        if any(
            np.count_nonzero(core[rim] & (counts[rim] > CLIPPING * threshold)) > 3
            for rim in compress(RIMS, at_frame_edge)
        ):
            raise Rejected(Status.CLIPPED)
        area = np.count_nonzero(core)
        if area < MIN_AREA_PX:
            raise Rejected(Status.NO_BUNCH)
        # The threshold cuts off each slice's wings, where lasing puts the electrons that lost most.
        height = area / np.count_nonzero(core.any(axis=0))
        region = widen(core, rows=max(2, round(WING_SHARE * height)), columns=2)
        if not any(region[rim].any() for rim in compress(RIMS, ~at_frame_edge)):
            break
        margin *= 2  # a faint tail slipped between the strides
    if _saturates(image[window]):
        raise Rejected(Status.SATURATED)
    counts *= region
    if not counts.sum() > 0:
        raise Rejected(Status.NO_BUNCH)
    return counts


def _less(image: np.ndarray, pedestal: np.ndarray, window: tuple[slice, slice]) -> np.ndarray:
    counts = image[window].astype(np.float32)
    counts -= pedestal[window]
    if image.dtype.kind == "f" and not np.isfinite(counts).all():
        raise Rejected(Status.BAD_FRAME)
    return counts


def _background(coarse: np.ndarray) -> tuple[float, float]:
    """The level and noise of the empty screen, which drift after the dark was taken."""
    step = coarse.size // BACKGROUND_SAMPLES | 1  # odd, so that it does not keep to a few columns
    sample = whole = np.sort(coarse.ravel()[::step])
    for _ in range(3):  # the bunch only adds light, so the lower half of the sample is noise
        middle = sample[len(sample) // 2]
        sigma = middle - sample[int(0.16 * len(sample))]
        if sigma == 0:  # that half was cut off on export; the faintest light must do
            faint = whole[(whole > middle) & (whole < middle + 0.05 * (whole[-1] - middle))]
            sigma = (np.median(faint) - middle) / 0.675 if len(faint) else 0
        sample = sample[: np.searchsorted(sample, middle + 3.5 * sigma, side="right")]
    return float(sample[np.searchsorted(sample, middle - 3.5 * sigma) :].mean()), float(sigma)


def _locate(coarse: np.ndarray, level: float, noise: float) -> tuple[np.ndarray, float]:
    """The bunch's box in the strided view (top, bottom, left, right), and its peak height."""
    # Light counts where a neighbour is lit too, which drops hot pixels and lone bright columns.
    paired = np.minimum(coarse[:, 1:], coarse[:, :-1])
    peak = float(paired.max(initial=level)) - level
    if peak <= MIN_PEAK_SIGMAS * noise:
        raise Rejected(Status.NO_BUNCH)
    lit = paired > level + max(4 * noise, 3 * THRESHOLD_OF_PEAK * peak)
    rows, columns = np.flatnonzero(lit.any(axis=1)), np.flatnonzero(lit.any(axis=0))
    window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    kept = main_islands(widen(lit[window], 1, 1)) & lit[window]
    peak = float(paired[window][kept].max()) - level
    rows, columns = rows[0] + np.flatnonzero(kept.any(axis=1)), columns[0] + np.flatnonzero(kept.any(axis=0))
    return np.array([rows[0], rows[-1] + 1, columns[0], columns[-1] + 2]), peak


def _saturates(raw: np.ndarray) -> bool:
    """Whether pixels pile up at the top of an 8 to 32 bit converter's range."""
    top = float(raw.max())
    full_scale = top >= 255 and top.is_integer() and int(top) & (int(top) + 1) == 0
    return full_scale and int(np.count_nonzero(raw == top)) >= SATURATED_PX
