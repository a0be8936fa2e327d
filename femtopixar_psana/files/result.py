"""The result file. Each rank appends rows to a part of its own, and the root merges them in time order."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from .. import __version__
from ..columns import COLUMNS
from ..status import Status
from .hdf5 import FORMAT_VERSIONS, stamp

BLOCK_ROWS = 4096
CHUNK_ROWS = 256


@dataclass(frozen=True)
class Tally:
    statuses: Counter[Status]
    repeated_timestamps: int


def write_part(path: Path, batches: Iterable[np.ndarray]) -> Path:
    with path.open("wb") as file:
        for rows in batches:
            file.write(rows.data)
    return path


def merge_parts(
    parts: Sequence[Path], dtype: np.dtype, time_fs: np.ndarray, about: Mapping[str, Any], target: Path
) -> Tally:
    """Memory holds one block of rows, and three integers for each row of the run."""
    lengths = [part.stat().st_size // dtype.itemsize for part in parts]
    starts = np.cumsum([0, *lengths])
    timestamps = np.empty(starts[-1], np.int64)
    for part, start, length in zip(parts, starts, lengths):
        for first in range(0, length, BLOCK_ROWS):
            rows = np.fromfile(part, dtype, BLOCK_ROWS, offset=first * dtype.itemsize)
            timestamps[start + first : start + first + len(rows)] = rows["timestamp"]
    order = np.argsort(timestamps, kind="stable")
    timestamps = timestamps[order]
    statuses: Counter[int] = Counter()
    with h5py.File(target, "w") as file:
        _describe(file, time_fs, about)
        file.create_dataset("timestamp", data=timestamps).attrs["units"] = "1"
        datasets = _create_columns(file.create_group("femtopixar"), dtype, len(order))
        for first in range(0, len(order), BLOCK_ROWS):
            block = order[first : first + BLOCK_ROWS]
            owners = np.searchsorted(starts, block, side="right") - 1
            rows = np.empty(len(block), dtype)
            for owner in np.unique(owners):
                rows[owners == owner] = np.memmap(parts[owner], dtype, "r")[
                    block[owners == owner] - starts[owner]
                ]
            for name, dataset in datasets.items():
                dataset[first : first + len(rows)] = rows[name]
            statuses.update(rows["status"].tolist())
    repeated = int(np.count_nonzero(timestamps[1:] == timestamps[:-1]))
    return Tally(Counter({Status(code): count for code, count in statuses.items()}), repeated)


def _create_columns(group: h5py.Group, dtype: np.dtype, rows: int) -> dict[str, h5py.Dataset]:
    datasets = {}
    for column in COLUMNS:
        shape = (rows, *dtype[column.name].shape)
        packed = column.per == "bin" and rows > 0  # zero outside the masks, so they shrink well
        options = {"chunks": (min(rows, CHUNK_ROWS), shape[1]), "compression": 1} if packed else {}
        datasets[column.name] = group.create_dataset(column.name, shape, column.dtype, **options)
        datasets[column.name].attrs.update(units=column.units, description=column.meaning)
    datasets["status"].attrs["reasons"] = json.dumps({status.value: status.label for status in Status})
    return datasets


def _describe(file: h5py.File, time_fs: np.ndarray, about: Mapping[str, Any]) -> None:
    stamp(file, "result")
    group = file.create_group("UserDataCfg/femtopixar")
    group.create_dataset("time_fs", data=time_fs).attrs["units"] = "fs"
    versions = {"format_version": FORMAT_VERSIONS["result"], "package_version": __version__}
    for name, value in {**versions, **about}.items():
        group[name] = value if isinstance(value, (int, str)) else json.dumps(value)
