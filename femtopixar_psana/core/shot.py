"""One event, as every source delivers it."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from math import nan
from typing import Any

import numpy as np

from .status import Status

LARGE_FRAME_PX = 500_000


@dataclass(frozen=True, eq=False)
class Shot:
    """A camera frame (energy rows, time columns) and the beam data that go with it.

    `fs_per_px` and `mev_per_px` are signed, along rising index. `origin_px` is the sensor row and
    column of the frame's first pixel, where known. A source sets `status` if it sees a fault.
    `serial` tells the events of a source apart, and orders those of one timestamp. `fiducials` is psana1's.
    `step` is that of a scan, from 0. `beam_energy_mev` is measured before the undulator.
    `beam_status` is the `status` but for faults of the frame. The picture is turned by `tilt_deg` from the
    rising columns toward the rising rows.
    """

    image: np.ndarray | None
    fs_per_px: float = nan
    mev_per_px: float = nan
    charge_pc: float = nan
    gem_uj: float = nan
    timestamp: int = 0
    origin_px: tuple[int, int] | None = None
    dark_subtracted: bool = False
    status: Status = Status.OK
    serial: int = 0
    fiducials: int = -1
    step: int = 0
    beam_energy_mev: float = nan
    beam_status: Status = Status.OK
    tilt_deg: float = 0.0

    @staticmethod
    def without_frame(**fields: Any) -> Shot:
        """At LCLS-II nearly every event is one, and a frozen class's own constructor is slow."""
        shot = object.__new__(Shot)
        vars(shot).update(fields, image=None)
        return shot

    @property
    def frame_checksum(self) -> int:
        """Of a sample of the pixels, on rows that are read anyway; -1 without a frame."""
        if self.image is None or self.image.ndim != 2:
            return -1
        sample = self.image[::4, ::4] if self.image.size < LARGE_FRAME_PX else self.image[::8, ::32]
        return zlib.crc32(sample.tobytes()) >> 1
