"""Reads a result, and lines it up with other small data."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from copy import copy
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..core.columns import COLUMNS, blank_rows, row_dtype
from ..core.errors import InputError
from ..core.head import HEAD, UNKNOWN
from ..methods.common.interface import Model
from .hdf5 import VERSION, reading
from .model import read_model
from .result import ABOUT, MODELS, ROWS, describe_steps

TIME_NAMES = "timestamp", "event_time"  # psana2's and psana1's
JSON_ITEMS = "calibration", "settings", "model", "devices", "steps", "runs"
ABSENT = -1


class Result(Mapping[str, np.ndarray]):
    """The columns of a result by name, each read when first asked for.

    `units` has each column's units, `time_fs` the axis of the profiles, `reasons` the name of each status,
    and `about` how the result was made. Columns that an earlier release did not write are NaN.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rows: np.ndarray | None = None
        self._cache: dict[str, np.ndarray] = {}
        with reading(path, "result") as file:
            time_name = next(name for name in TIME_NAMES if name in file)
            self._places = {"timestamp": time_name} | {name: f"{ROWS}/{name}" for name in file[ROWS]}
            self._places |= {"fiducials": "fiducials"} if "fiducials" in file else {}
            self.units = {name: file[place].attrs["units"] for name, place in self._places.items()}
            self.reasons = {
                int(code): name for code, name in json.loads(file[ROWS]["status"].attrs["reasons"]).items()
            }
            self.time_fs: np.ndarray = file[ABOUT]["time_fs"][()]
            self.about = {
                name: _item(name, item)
                for name, item in file[ABOUT].items()
                if name not in ("time_fs", MODELS)
            }
            self._count, pulses = file[ROWS]["pulse_energy_uj"].shape
            self._blank = blank_rows(1, row_dtype(pulses, len(self.time_fs)))
            self._blank["step"] = 0
            self.units |= {column.name: column.units for column in COLUMNS if column.name not in self.units}
            if file.attrs[VERSION] == 1:  # it knew no scans
                self.about["steps"] = describe_steps({0: {}})

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._cache:
            self._cache[name] = self._lined_up(self._read(name))
        return self._cache[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.units)

    def __len__(self) -> int:
        return len(self.units)

    @property
    def good(self) -> np.ndarray:
        """Which rows can be trusted."""
        return self["status"] == 0

    @property
    def head(self) -> str:
        """The end of `time_fs` that arrives first: "negative", "positive" or "unknown"."""
        return self.about.get(HEAD, UNKNOWN)

    @property
    def segments(self) -> list[dict[str, Any]]:
        """What the test of the model found in each part of each step. They count rows as the file does."""
        steps = self.about["steps"]
        return [{"step": step["step"], **each} for step in steps for each in step.get("segments", ())]

    def segment_of(self, row: int) -> dict[str, Any] | None:
        """None if the run was not tested as a whole."""
        step, stored = self["step"][row], range(self._count)[row] if self._rows is None else self._rows[row]
        for segment in self.segments:
            if segment["step"] == step and stored in range(*segment["rows"]):
                return segment
        return None

    def adapted_model(self, name: str) -> Model:
        """By a segment's `model`. It holds no dark."""
        with reading(self.path, "result") as file:
            if name not in file[ABOUT].get(MODELS, ()):
                raise InputError(f"{self.path} holds no adapted model {name!r}; see its segments")
            return read_model(file[ABOUT][MODELS][name])

    def joined(self, small_data: str | os.PathLike[str]) -> Result:
        """The same columns, with a row for each row of a small-data file, which is only read.

        An event that the result lacks, or has more than once, gets status -1 and NaN.
        """
        theirs, whole = _timestamps(Path(small_data)), Result(self.path)
        times, first, counts = np.unique(whole["timestamp"], return_index=True, return_counts=True)
        if not np.isin(theirs, times).any():
            raise InputError(f"{small_data} and {self.path} share no timestamp; they are of different runs")
        nearest = times.searchsorted(theirs).clip(max=len(times) - 1)
        joined = copy(whole)
        joined._rows = np.where((times[nearest] == theirs) & (counts[nearest] == 1), first[nearest], ABSENT)
        joined._cache, joined.reasons = {"timestamp": theirs}, whole.reasons | {ABSENT: "not_in_result"}
        return joined

    def _read(self, name: str) -> np.ndarray:
        if name in self.units and name not in self._places:
            return self._blank[name].repeat(self._count, axis=0)
        place = self._places[name]
        with reading(self.path, "result") as file:
            return file[place][()]

    def _lined_up(self, values: np.ndarray) -> np.ndarray:
        if self._rows is not None:
            values = values[self._rows]
            values[self._rows == ABSENT] = np.nan if values.dtype.kind == "f" else ABSENT
        return values


def load(path: str | os.PathLike[str]) -> Result:
    return Result(Path(path))


def _item(name: str, dataset: h5py.Dataset) -> Any:
    if dataset.dtype.kind != "O":
        return dataset[()].item()
    return json.loads(dataset[()]) if name in JSON_ITEMS else os.fsdecode(dataset[()])


def _timestamps(path: Path) -> np.ndarray:
    with reading(path, None) as file:
        for name in TIME_NAMES:
            if isinstance(file.get(name), h5py.Dataset) and file[name].dtype.kind in "iu":
                return file[name][()].astype(np.int64)
    raise InputError(
        f"{path} has no whole-numbered /timestamp or /event_time, so it is not a small-data file"
    )
