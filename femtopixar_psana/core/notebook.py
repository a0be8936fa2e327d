"""What results and models share when they are looked at in a notebook."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np

from .head import HEAD, time_label


def optional(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs {name}, which is optional: pip install {name}", name=name
        ) from error


def time_coordinate(
    time_fs: np.ndarray, head: str, name: str = "time_fs"
) -> tuple[str, np.ndarray, dict[str, str]]:
    """As xarray takes it. Its plots show the `long_name`."""
    return name, time_fs, {"units": "fs", HEAD: head, "long_name": time_label(head)}


def pulse_coordinate(pulses: int) -> tuple[str, np.ndarray, dict[str, str]]:
    return "pulse", np.arange(1, pulses + 1), {"units": "1", "description": "in order along the time axis"}
