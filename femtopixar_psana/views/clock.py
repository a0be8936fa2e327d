"""The time of day that timestamps stand for, if they stand for one."""

from __future__ import annotations

import time
from datetime import datetime

import numpy as np

PSANA1_EPOCH_S, PSANA2_EPOCH_S = 0, 631_152_000  # 1970 and 1990
FIRST_LIGHT_S = 1_238_544_000  # LCLS's, in April 2009
CLOCK_SLACK_S = 86_400


def unix_seconds(timestamps: np.ndarray, psana1: bool = False) -> np.ndarray | None:
    """For psana's `seconds << 32 | nanoseconds`; NaN for a timestamp of 0. None for anything else.

    A frame file may hold either psana's, or row numbers, or another facility's. Only a date between LCLS's
    first light and now is believed.
    """
    stamps, known = timestamps.astype(np.int64), timestamps != 0
    seconds, nanoseconds = stamps >> 32, stamps & 0xFFFFFFFF
    if not known.any() or nanoseconds.max() >= 10**9:
        return None
    for epoch in (PSANA1_EPOCH_S,) if psana1 else (PSANA2_EPOCH_S, PSANA1_EPOCH_S):
        unix = np.where(known, epoch + seconds + nanoseconds / 1e9, np.nan)
        if np.nanmin(unix) >= FIRST_LIGHT_S and np.nanmax(unix) <= time.time() + CLOCK_SLACK_S:
            return unix
    return None


def local_time(seconds: float) -> datetime:
    """In this machine's time zone, as the eLog has it."""
    return datetime.fromtimestamp(seconds).astimezone()


def format_time(seconds: float) -> str:
    return f"{local_time(seconds):%Y-%m-%d %H:%M:%S %Z}"
