"""The camera's picture without beam."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..core.status import Rejected, Status


@dataclass(frozen=True, eq=False)
class Dark:
    """The median of `frames` frames; 0 stands for an unknown count. `origin_px` is as in `Shot`."""

    counts: np.ndarray
    frames: int
    origin_px: tuple[int, int] | None = None
    source: str = ""
    simulated: bool = False

    def under(self, shape: tuple[int, ...], origin_px: tuple[int, int] | None) -> np.ndarray:
        """The part of the dark that lies under a frame."""
        if origin_px is None or self.origin_px is None:
            part = self.counts
        else:
            top, left = origin_px[0] - self.origin_px[0], origin_px[1] - self.origin_px[1]
            if top < 0 or left < 0:
                raise Rejected(Status.DARK_MISMATCH)
            part = self.counts[top : top + shape[0], left : left + shape[1]]
        if part.shape != shape:
            raise Rejected(Status.DARK_MISMATCH)
        return part
