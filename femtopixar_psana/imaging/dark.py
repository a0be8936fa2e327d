"""The camera's picture without beam."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.status import Rejected, Status


@dataclass(frozen=True, eq=False)
class Dark:
    """`counts` (rows, columns) is the median of `frames` frames, 0 if unknown. See `Shot.origin_px`."""

    counts: np.ndarray
    frames: int
    origin_px: tuple[int, int] | None = None
    source: str = ""
    simulated: bool = False

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.counts.tobytes()).hexdigest()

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
            raise Rejected(
                Status.TRANSPOSED
                if shape == self.counts.shape[::-1] != self.counts.shape
                else Status.DARK_MISMATCH
            )
        return part
