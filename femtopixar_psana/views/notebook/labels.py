"""What tables and labelled arrays add to a result's columns."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any

import numpy as np

from ...core.columns import COLUMNS, TWIN_COLUMNS, Column
from ...core.head import HEAD
from ...files.loading import Result

STATUS_NAME = "status_name"
IDENTITY = {
    "timestamp": "psana's timestamp, or a frame file's; else the frame's number",
    "fiducials": "psana1's pulse number",
}


def columns_in(result: Result) -> list[Column]:
    """In the manual's order."""
    known = (*(Column(name, "shot", "1", text) for name, text in IDENTITY.items()), *COLUMNS, *TWIN_COLUMNS)
    return [column for column in known if column.name in result]


def attributes(result: Result) -> dict[str, Any]:
    names = "source", "method", "simulated", "scaled_to_gas_monitor", "fault", "package_version"
    about = {name: result.about[name] for name in names if name in result.about}
    return about | {HEAD: result.head, "path": str(result.path)}


def status_names(result: Result) -> tuple[np.ndarray, list[str]]:
    """Each row's place in the list of those names that occur."""
    codes, places = np.unique(result["status"], return_inverse=True)
    return places, [result.reasons[code] for code in codes.tolist()]


def scan_variables(result: Result, taken: Collection[str] = ()) -> dict[str, np.ndarray]:
    """Each with a value for each row. One whose name is `taken` gets "scan_" before it."""
    steps = sorted(result.about["steps"], key=lambda each: each["step"])
    numbers = np.array([each["step"] for each in steps], int)
    listed = np.isin(result["step"], numbers)
    places = np.where(listed, numbers.searchsorted(result["step"]), len(steps))
    names = dict.fromkeys(name for each in steps for name in each["variables"])
    variables = {}
    for name in names:
        values = [each["variables"].get(name) for each in steps] + [None] * (not listed.all())
        while name in taken or name in variables:
            name = f"scan_{name}"
        variables[name] = _as_array(values)[places]
    return variables


def _as_array(values: list[Any]) -> np.ndarray:
    """What is missing is NaN among numbers, and else empty. A variable of several values becomes JSON."""
    if all(value is None or isinstance(value, (int, float)) for value in values):
        return np.array([np.nan if value is None else value for value in values])
    texts = ["" if v is None else v if isinstance(v, str) else json.dumps(v) for v in values]
    return np.array(texts, object)
