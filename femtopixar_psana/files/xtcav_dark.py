"""The darks that psana's `xtcavDark` makes."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..core.errors import InputError
from ..imaging.dark import Dark
from .hdf5 import KIND, reading


def is_xtcav_dark(path: Path) -> bool:
    if not (path.is_file() and h5py.is_hdf5(path)):
        return False
    with reading(path, None) as file:
        return KIND not in file.attrs and "ROI" in file


def xtcav_dark(constants: Mapping[str, Any], origin: str) -> Dark:
    """From its HDF5 file, or from the same fields out of the calibration database."""
    try:
        top, left, rows, columns = (
            int(np.ravel(constants["ROI"][name])[0]) for name in ("y0", "x0", "yN", "xN")
        )
        counts = np.asarray(constants["image"]).astype(np.float32)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{origin} lacks the image and ROI of an xtcavDark ({error}); pass another dark"
        ) from error
    if counts.shape != (rows, columns) or not np.isfinite(counts).all():
        raise InputError(
            f"{origin} has an image of shape {counts.shape} for a region of {rows} x {columns} pixels, "
            "or one that is not finite; pass another dark"
        )
    return Dark(counts, frames=0, origin_px=(top, left), source=origin)
