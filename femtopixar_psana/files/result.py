"""Writes the result file: the parts' rows, in order of time. Its schema is `core.columns.COLUMNS`."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from .. import __version__
from ..analysis.records import Records
from ..analysis.segments import Segment
from ..analysis.whole_run import JudgedRun
from ..core.columns import columns_of
from ..core.status import REASONS_JSON, Status
from ..methods.common.interface import Model
from .hdf5 import FORMAT_VERSIONS, creating
from .model import write_model
from .parts import BLOCK_ROWS, slices_of
from .result_layout import ABOUT, MODELS, ROWS
from .slices import SLICES, write_slices

CHUNK_ROWS = 256
SPARSE_SHARE = 0.25  # of the rows, that hold a bunch


@dataclass(frozen=True)
class Tally:
    statuses: Counter[Status]
    repeated_timestamps: int


def write_result(
    run: JudgedRun, read: Records, model: Model, about: Mapping[str, Any], target: Path, psana1: bool = False
) -> Tally:
    """`read` are its records as first measured. Memory holds a block of rows, and a few integers a row."""
    timestamps = np.empty(len(run.records), np.int64)
    statuses: Counter[int] = Counter()
    with creating(target, "result") as file:
        _describe(file, model.time_fs, about)
        write_slices(file, map(slices_of, read.chunks(BLOCK_ROWS)), model.bunches)
        for name in dict.fromkeys(segment.model for segment in run.segments if segment.model):
            write_model(
                run.workspace.model(name), file.create_group(f"{ABOUT}/{MODELS}/{name}"), compress=True
            )
        sparse = len(file[SLICES]["row"]) < SPARSE_SHARE * len(timestamps)
        datasets = _create_columns(file.create_group(ROWS), run.records.dtype, len(timestamps), sparse)
        names = (
            {"timestamp": "event_time", "fiducials": "fiducials"} if psana1 else {"timestamp": "timestamp"}
        )
        for column, name in names.items():
            datasets[column] = file.create_dataset(name, len(timestamps), np.int64)
            datasets[column].attrs["units"] = "1"
        for number, rows in enumerate(run.batches(BLOCK_ROWS)):
            block = slice(number * BLOCK_ROWS, number * BLOCK_ROWS + len(rows))
            for name, dataset in datasets.items():
                dataset[block] = rows[name]
            timestamps[block] = rows["timestamp"]
            statuses.update(dict(enumerate(np.bincount(rows["status"]).tolist())))
    repeated = int(np.count_nonzero(timestamps[1:] == timestamps[:-1]))
    return Tally(Counter({Status(code): count for code, count in (+statuses).items()}), repeated)


def describe_steps(
    variables: Mapping[int, Mapping[str, Any]], segments: Iterable[Segment] = ()
) -> list[dict[str, Any]]:
    """The item `steps`, from each step's scan variables and what the test of the model found."""
    found: dict[int, list[dict[str, Any]]] = {step: [] for step in variables}
    for segment in segments:
        found.setdefault(segment.step, []).append(segment.described())
    return [
        {"step": step, "variables": dict(variables.get(step, {})), "segments": found[step]}
        for step in sorted(found)
    ]


def _create_columns(group: h5py.Group, dtype: np.dtype, rows: int, sparse: bool) -> dict[str, h5py.Dataset]:
    """Profiles are zero outside the masks, and a `sparse` run is mostly NaN, so those shrink well."""
    datasets = {}
    for column in columns_of(dtype):
        shape = (rows, *dtype[column.name].shape)
        profile = column.per.endswith("bin")
        chunks = (min(rows, CHUNK_ROWS if profile else BLOCK_ROWS), *shape[1:])
        options = {"chunks": chunks, "compression": 1} if rows and (profile or sparse) else {}
        datasets[column.name] = group.create_dataset(column.name, shape, column.dtype, **options)
        datasets[column.name].attrs.update(units=column.units, description=column.meaning)
    datasets["status"].attrs["reasons"] = REASONS_JSON
    return datasets


def _describe(file: h5py.File, time_fs: np.ndarray, about: Mapping[str, Any]) -> None:
    group = file.create_group(ABOUT)
    group.create_dataset("time_fs", data=time_fs).attrs["units"] = "fs"
    versions = {"format_version": FORMAT_VERSIONS["result"], "package_version": __version__}
    for name, value in {**versions, **about}.items():
        value = value if isinstance(value, (int, str)) else json.dumps(value)
        group[name] = np.array(os.fsencode(value), h5py.string_dtype()) if isinstance(value, str) else value
