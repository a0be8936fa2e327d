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

from ..core.errors import InputError
from .hdf5 import VERSION, reading
from .result import ABOUT, ROWS, describe_steps

TIME_NAMES = "timestamp", "event_time"  # psana2's and psana1's
JSON_ITEMS = "calibration", "settings", "model", "devices", "steps"
ABSENT = -1


class Result(Mapping[str, np.ndarray]):
    """The columns of a result by name, each read when first asked for.

    `units` has each column's units, `time_fs` the axis of the profiles, `reasons` the name of each status,
    and `about` how the result was made.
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
            self.about = {name: _item(name, item) for name, item in file[ABOUT].items() if name != "time_fs"}
            self._implied: dict[str, np.ndarray] = {}
            if file.attrs[VERSION] == 1:  # it knew no scans
                self._implied["step"], self.units["step"] = np.zeros(len(file[time_name]), np.int32), "1"
                self.about["steps"] = describe_steps({0: {}})

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._cache:
            self._cache[name] = self._lined_up(
                self._implied[name] if name in self._implied else self._read(name)
            )
        return self._cache[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.units)

    def __len__(self) -> int:
        return len(self.units)

    @property
    def good(self) -> np.ndarray:
        """Which rows can be trusted."""
        return self["status"] == 0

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
    return json.loads(dataset[()]) if name in JSON_ITEMS else dataset.asstr()[()]


def _timestamps(path: Path) -> np.ndarray:
    with reading(path, None) as file:
        for name in TIME_NAMES:
            if isinstance(file.get(name), h5py.Dataset) and file[name].dtype.kind in "iu":
                return file[name][()].astype(np.int64)
    raise InputError(
        f"{path} has no whole-numbered /timestamp or /event_time, so it is not a small-data file"
    )
