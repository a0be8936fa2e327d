"""One frame, small enough to send several times a second."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from ...analysis.analyzer import Analyzer
from ...core.shot import Shot
from ...core.status import Rejected, Status
from ...imaging.bunch import find_bunch
from ...imaging.slices import row_energy_mev, slice_bunch

SIDE_PX, LEVELS = 160, 99


def picture_of(shot: Shot, row: np.void, analyzer: Analyzer) -> dict[str, Any]:
    """The bunch and its power. Where there is no whole bunch, the raw frame, which shows why."""
    about = {
        "status": Status(row["status"]).label,
        "timestamp": str(row["timestamp"]),  # too long for a number in JavaScript
        "axis_fs": analyzer.time_fs,
        "power_gw": row["power_gw"],
        "power_err_gw": row["power_err_gw"],
    }
    try:
        bunch = find_bunch(shot, analyzer.dark)
        time_fs, energy_mev = slice_bunch(bunch).time_fs, row_energy_mev(bunch)
    except Rejected:
        frame = np.zeros((2, 2)) if shot.image is None else shot.image
        frame = np.nan_to_num(frame.astype(np.float32), posinf=0, neginf=0)
        rows, columns = map(np.arange, frame.shape)
        return about | {"raw": True} | _shrunk(frame - np.median(frame[::8, ::8]), columns, rows)
    return about | {"raw": False} | _shrunk(bunch.counts, time_fs, energy_mev)


def _shrunk(counts: np.ndarray, x: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
    rows_px, columns_px = (min(side, SIDE_PX) for side in counts.shape)
    small = cv2.resize(np.ascontiguousarray(counts), (columns_px, rows_px), interpolation=cv2.INTER_AREA)
    return {
        "image": (LEVELS * small.clip(0) / max(small.max(), 1e-30)).astype(np.uint8),
        "x": np.linspace(x[0], x[-1], columns_px),
        "y": np.linspace(y[0], y[-1], rows_px),
    }
