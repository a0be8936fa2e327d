"""From a shot to its bunch, on ascending axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from ..core.errors import InputError
from ..core.shot import Shot
from ..core.status import Rejected, Status
from .dark import Dark
from .signal import Signal, cleaned, coarse_window, crop_signal

# Far beyond any machine. A garbled value outside them would overflow.
SCALES, CHARGES_PC = (1e-4, 1e4), (1e-3, 1e6)


@dataclass(frozen=True, eq=False)
class Bunch:
    """It holds on to the whole frame, so reduce it soon."""

    shot: Shot
    image: np.ndarray
    pedestal: np.ndarray
    signal: Signal

    @property
    def counts(self) -> np.ndarray:
        """The dark-subtracted crop, zero outside the signal region. Energy and time ascend."""
        return self.upright(self.signal.counts)

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        """A view in which energy and time ascend; or back in the camera's order."""
        return pixels[:: 1 if self.shot.mev_per_px > 0 else -1, :: 1 if self.shot.fs_per_px > 0 else -1]

    def square(self, top: int, left: int, side: int) -> np.ndarray:
        """Dark-subtracted pixels, noise and all, from row `top` and column `left` of `counts`.

        What lies beyond the frame is zero.
        """
        signal, scales = self.signal, (self.shot.mev_per_px, self.shot.fs_per_px)
        top, left = (
            corner + (first if scale > 0 else size - first - side)
            for corner, first, scale, size in zip(signal.corner_px, (top, left), scales, signal.counts.shape)
        )
        corners = _box(_turning(self.image.shape, -self.shot.tilt_deg), (top, left), (side, side))
        rows, columns = (slice(max(a, 0), min(b, n)) for a, b, n in zip(*corners, self.image.shape))
        counts = cleaned(self.image, self.pedestal, (rows, columns), signal.background, signal.threshold)
        turning = _turning(self.image.shape, self.shot.tilt_deg)
        return self.upright(_moved(counts, (rows.start, columns.start), turning, (top, left), (side, side)))


def find_bunch(shot: Shot, dark: Dark | None) -> Bunch:
    """Crop a shot to its bunch, or raise `Rejected`."""
    image = _checked_image(shot)
    if shot.dark_subtracted:
        pedestal, coarse = np.broadcast_to(np.float32(0), image.shape), None
    elif dark is None:
        raise InputError("these frames need a dark: make one with `femtopixar dark`, and pass it with --dark")
    else:
        pedestal, coarse = _pedestals(dark, image.shape, shot.origin_px and (*shot.origin_px,))
    signal = crop_signal(image, pedestal, coarse)
    if shot.tilt_deg:
        turning = _turning(image.shape, shot.tilt_deg)
        first, last = _box(turning, signal.corner_px, signal.counts.shape)
        counts = _moved(signal.counts, signal.corner_px, turning, first, np.subtract(last, first).tolist())
        signal = replace(signal, counts=counts, corner_px=(first[0], first[1]))
    return Bunch(shot, image, pedestal, signal)


@lru_cache(maxsize=2)
def _pedestals(
    dark: Dark, shape: tuple[int, ...], origin_px: tuple[int, int] | None
) -> tuple[np.ndarray, Any]:
    pedestal = dark.under(shape, origin_px)
    return pedestal, pedestal[coarse_window(pedestal.size)].copy()


def _turning(shape: Sequence[int], tilt_deg: float) -> np.ndarray:
    """(2, 3): it takes a column and a row to where they lie once the tilt is undone."""
    return cv2.getRotationMatrix2D((shape[1] / 2, shape[0] / 2), tilt_deg, 1)


def _box(turning: np.ndarray, corner: Sequence[int], shape: Sequence[int]) -> tuple[list[int], list[int]]:
    """The first row and column of a window once it is turned, and those past its last."""
    corners = np.add(corner, np.multiply(shape, [(0, 0), (0, 1), (1, 0), (1, 1)]))
    turned = (corners[:, ::-1] @ turning[:, :2].T + turning[:, 2])[:, ::-1]
    return np.floor(turned.min(0)).astype(int).tolist(), np.ceil(turned.max(0)).astype(int).tolist()


def _moved(
    counts: np.ndarray, corner: Sequence[int], turning: np.ndarray, to: Sequence[int], shape: Sequence[int]
) -> np.ndarray:
    """The window at `corner`, turned, as seen in one of this shape at `to`."""
    matrix = turning.copy()
    matrix[:, 2] += turning[:, :2] @ corner[::-1] - to[::-1]
    return cv2.warpAffine(counts, matrix, (shape[1], shape[0]), flags=cv2.INTER_CUBIC)


def _checked_image(shot: Shot) -> np.ndarray:
    if shot.status:
        raise Rejected(shot.status)
    if shot.image is None:
        raise Rejected(Status.NO_FRAME)
    if shot.image.ndim != 2:
        raise InputError(f"a frame has shape {shot.image.shape}; it must be (energy rows, time columns)")
    if not all(SCALES[0] <= abs(scale) <= SCALES[1] for scale in (shot.fs_per_px, shot.mev_per_px)):
        raise Rejected(Status.BAD_CALIBRATION)
    if not CHARGES_PC[0] <= shot.charge_pc <= CHARGES_PC[1]:
        raise Rejected(Status.BAD_CHARGE)
    return shot.image
