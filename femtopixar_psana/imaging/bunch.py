"""From a shot to its bunch, on ascending axes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..core.errors import InputError
from ..core.shot import Shot
from ..core.status import Rejected, Status
from .dark import Dark
from .signal import Signal, crop_signal, less, remove_stripes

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
        inside, on_frame = [], []
        for axis, (first, scale) in enumerate(((top, self.shot.mev_per_px), (left, self.shot.fs_per_px))):
            start = self.signal.corner_px[axis] + (
                first if scale > 0 else self.counts.shape[axis] - first - side
            )
            on_frame.append(slice(max(start, 0), min(start + side, self.image.shape[axis])))
            inside.append(slice(on_frame[-1].start - start, on_frame[-1].stop - start))
        counts = less(self.image, self.pedestal, (on_frame[0], on_frame[1])) - np.float32(self.signal.level)
        remove_stripes(counts, self.signal.threshold)
        square = np.zeros((side, side), np.float32)
        square[tuple(inside)] = counts
        return self.upright(square)


def find_bunch(shot: Shot, dark: Dark | None) -> Bunch:
    """Crop a shot to its bunch, or raise `Rejected`."""
    image = _checked_image(shot)
    if shot.dark_subtracted:
        pedestal = np.broadcast_to(np.float32(0), image.shape)
    elif dark is None:
        raise InputError("these frames need a dark: make one with `femtopixar dark`, and pass it with --dark")
    else:
        pedestal = dark.under(image.shape, shot.origin_px)
    return Bunch(shot, image, pedestal, crop_signal(image, pedestal))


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
