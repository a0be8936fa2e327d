"""Writes the result file: the parts' rows, in order of time. Its schema is `core.columns.COLUMNS`."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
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
from .frameless import Frameless
from .hdf5 import FORMAT_VERSIONS, creating
from .model import write_model
from .parts import BLOCK_ROWS, slices_of
from .result_layout import ABOUT, MODELS, ROWS
from .slices import write_slices

CHUNK_ROWS, SPARSE_CHUNK_ROWS, LONGEST_BLOCK = 256, 16, 1 << 16
SPARSE_SHARE = 0.25  # of the rows, that have a frame


@dataclass(frozen=True)
class Tally:
    statuses: Counter[Status]
    repeated_timestamps: int


def write_result(
    run: JudgedRun, read: Records, model: Model, about: Mapping[str, Any], target: Path, psana1: bool = False
) -> Tally:
    """`read` are its records as first measured. Memory holds a block of rows, and a few integers a row."""
    framed = ~np.array([isinstance(holder, Frameless) for holder in read.holders], bool)[read.owners]
    sparse = framed.sum() < SPARSE_SHARE * len(framed)
    blocks = list(_blocks(framed))
    with creating(target, "result") as file:
        _describe(file, model.time_fs, about)
        write_slices(file, (slices_of(read[block]) for block in blocks), model.bunches)
        for name in dict.fromkeys(segment.model for segment in run.segments if segment.model):
            write_model(
                run.workspace.model(name), file.create_group(f"{ABOUT}/{MODELS}/{name}"), compress=True
            )
        datasets = _create_columns(file.create_group(ROWS), read.dtype, len(read), sparse)
        names = (
            {"timestamp": "event_time", "fiducials": "fiducials"} if psana1 else {"timestamp": "timestamp"}
        )
        for column, name in names.items():
            datasets[column] = file.create_dataset(name, len(read), np.int64)
            datasets[column].attrs["units"] = "1"
        for block in blocks:
            _write_block(datasets, block, run, framed[block])
        timestamps, statuses = datasets["timestamp"][()], np.bincount(datasets["status"][()]).tolist()
    repeated = int(np.count_nonzero(timestamps[1:] == timestamps[:-1]))
    return Tally(+Counter({Status(code): count for code, count in enumerate(statuses)}), repeated)


def _blocks(framed: np.ndarray) -> Iterator[slice]:
    """Only rows with a frame weigh much, so a block may hold many of the others."""
    first, held = 0, 0
    for start in range(0, len(framed), BLOCK_ROWS):
        held += int(framed[start : start + BLOCK_ROWS].sum())
        stop = min(start + BLOCK_ROWS, len(framed))
        if held >= BLOCK_ROWS // 4 or stop - first >= LONGEST_BLOCK or stop == len(framed):
            yield slice(first, stop)
            first, held = stop, 0


def _write_block(
    datasets: Mapping[str, h5py.Dataset], block: slice, run: JudgedRun, framed: np.ndarray
) -> None:
    places = np.arange(block.start, block.stop)
    rows, others = run.rows(places[framed]), run.records[places[~framed]]
    for name, dataset in datasets.items():
        if framed.all():
            dataset[block] = rows[name]
        elif np.isnan(dataset.fillvalue):
            dataset[places[framed]] = rows[name]  # what is not written reads as NaN
        else:
            values = np.empty((len(places), *dataset.shape[1:]), dataset.dtype)
            values[framed], values[~framed] = rows[name], others.read(name)
            dataset[block] = values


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
        chunks = (
            min(rows, (SPARSE_CHUNK_ROWS if sparse else CHUNK_ROWS) if profile else BLOCK_ROWS),
            *shape[1:],
        )
        options: dict[str, Any] = {"chunks": chunks, "compression": 1} if rows and (profile or sparse) else {}
        options |= {"fillvalue": np.nan} if profile else {}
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
