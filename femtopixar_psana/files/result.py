"""Writes the result file: the parts' rows, in order of time. Its schema is `core.columns.COLUMNS`."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from .. import __version__
from ..core.columns import COLUMNS
from ..core.status import REASONS_JSON, Status
from .hdf5 import FORMAT_VERSIONS, creating
from .parts import BLOCK_ROWS, Part

CHUNK_ROWS = 256
ROWS, ABOUT = "femtopixar", "UserDataCfg/femtopixar"


@dataclass(frozen=True)
class Tally:
    statuses: Counter[Status]
    repeated_timestamps: int


def merge_parts(
    parts: Sequence[Part],
    dtype: np.dtype,
    time_fs: np.ndarray,
    about: Mapping[str, Any],
    target: Path,
    psana1: bool = False,
) -> Tally:
    """Memory holds one block of rows, and a few integers for each row of the run."""
    none = np.empty(0, np.int64)
    timestamps = np.concatenate([none, *(part.timestamps for part in parts)])
    order = np.lexsort((np.concatenate([none, *(part.serials for part in parts)]), timestamps))
    timestamps, starts = timestamps[order], np.cumsum([0, *(len(part.places) for part in parts)])
    statuses: Counter[int] = Counter()
    with creating(target, "result") as file:
        _describe(file, time_fs, about)
        datasets = _create_columns(file.create_group(ROWS), dtype, len(order))
        names = (
            {"timestamp": "event_time", "fiducials": "fiducials"} if psana1 else {"timestamp": "timestamp"}
        )
        for column, name in names.items():
            datasets[column] = file.create_dataset(name, len(order), np.int64)
            datasets[column].attrs["units"] = "1"
        for first in range(0, len(order), BLOCK_ROWS):
            block = order[first : first + BLOCK_ROWS]
            owners = np.searchsorted(starts, block, side="right") - 1
            rows = np.empty(len(block), dtype)
            for owner in np.unique(owners).tolist():
                rows[owners == owner] = parts[owner].rows(dtype, block[owners == owner] - starts[owner])
            for name, dataset in datasets.items():
                dataset[first : first + len(rows)] = rows[name]
            statuses.update(rows["status"].tolist())
    repeated = int(np.count_nonzero(timestamps[1:] == timestamps[:-1]))
    return Tally(Counter({Status(code): count for code, count in statuses.items()}), repeated)


def describe_steps(variables: Mapping[int, Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The item `steps`, from each step's scan variables."""
    return [{"step": step, "variables": dict(variables[step])} for step in sorted(variables)]


def _create_columns(group: h5py.Group, dtype: np.dtype, rows: int) -> dict[str, h5py.Dataset]:
    datasets = {}
    for column in COLUMNS:
        shape = (rows, *dtype[column.name].shape)
        packed = column.per == "bin" and rows > 0  # zero outside the masks, so they shrink well
        options = {"chunks": (min(rows, CHUNK_ROWS), shape[1]), "compression": 1} if packed else {}
        datasets[column.name] = group.create_dataset(column.name, shape, column.dtype, **options)
        datasets[column.name].attrs.update(units=column.units, description=column.meaning)
    datasets["status"].attrs["reasons"] = REASONS_JSON
    return datasets


def _describe(file: h5py.File, time_fs: np.ndarray, about: Mapping[str, Any]) -> None:
    group = file.create_group(ABOUT)
    group.create_dataset("time_fs", data=time_fs).attrs["units"] = "fs"
    versions = {"format_version": FORMAT_VERSIONS["result"], "package_version": __version__}
    for name, value in {**versions, **about}.items():
        group[name] = value if isinstance(value, (int, str)) else json.dumps(value)
