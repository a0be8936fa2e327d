"""Reads a result, and lines it up with other small data."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import h5py
import numpy as np
from numpy.typing import ArrayLike

from ..core.columns import COLUMNS, blank_rows, row_dtype
from ..core.errors import InputError
from ..core.head import HEAD, UNKNOWN
from .hdf5 import VERSION, reading
from .result_layout import ABOUT, MODELS, ROWS

if TYPE_CHECKING:
    from ..methods.common.interface import Model

TIME_NAMES = "timestamp", "event_time"  # psana2's and psana1's
JSON_ITEMS = "calibration", "settings", "model", "devices", "steps", "runs"
ABSENT = -1
BLOCK_ROWS = 256
MOST_NAMED_STATUSES = 3

AnyResult = TypeVar("AnyResult", bound="Result")


class Result(Mapping[str, np.ndarray]):
    """The columns of a result by name, each read when first asked for.

    `units` has each column's units, `time_fs` the axis of the profiles, `reasons` the name of each status,
    and `about` how the result was made. Columns that an earlier release did not write are NaN.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._file = path, path.absolute()  # a notebook may change its folder
        self._rows: np.ndarray | None = None
        self._cache: dict[str, np.ndarray] = {}
        with reading(path, "result") as file:
            self._stamp = _stamp(path)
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
            self._count, self.pulses = file[ROWS]["pulse_energy_uj"].shape
            self._blank = blank_rows(1, row_dtype(self.pulses, len(self.time_fs)))
            self._blank["step"] = 0
            self.units |= {column.name: column.units for column in COLUMNS if column.name not in self.units}
            if file.attrs[VERSION] == 1:  # it knew no scans
                self.about["steps"] = [{"step": 0, "variables": {}, "segments": []}]

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._cache:
            self._cache[name] = self._lined_up(self._read(name))
        return self._cache[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.units)

    def __len__(self) -> int:
        return len(self.units)

    def __contains__(self, name: object) -> bool:
        return name in self.units

    def __repr__(self) -> str:
        codes, counts = np.unique(self["status"], return_counts=True)
        flagged = sorted(
            ((n, code) for n, code in zip(counts.tolist(), codes.tolist()) if code), reverse=True
        )
        reasons = [f"{count} {self.reasons[code]}" for count, code in flagged[:MOST_NAMED_STATUSES]]
        reasons += ["..."] * (len(flagged) > MOST_NAMED_STATUSES)
        steps = len(self.about["steps"])
        facts = [
            f"n_shots={self.n_shots}",
            f"{self.good.sum()} usable" + f" (flagged: {', '.join(reasons)})" * bool(reasons),
            f"up to {self.pulses} pulse{'s' * (self.pulses > 1)}",
            *[f"{steps} steps"] * (steps > 1),
            *["joined"] * (self._rows is not None),
            *["incomplete"] * bool(self.about.get("fault")),
            *["simulated"] * bool(self.about.get("simulated")),
        ]
        return f"<Result {str(self.path)!r}: {', '.join(facts)}>"

    @property
    def n_shots(self) -> int:
        """The number of rows, flagged ones included. `len` counts the columns."""
        return self._count if self._rows is None else len(self._rows)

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
        from .model import read_model  # which loads torch

        with self._opened() as file:
            if name not in file[ABOUT].get(MODELS, ()):
                raise InputError(f"{self.path} holds no adapted model {name!r}; see its segments")
            return read_model(file[ABOUT][MODELS][name])

    def take(self, name: str, rows: ArrayLike) -> np.ndarray:
        """`result[name][rows]`, for row numbers or a mask, without reading the whole column."""
        rows = np.asarray(rows)
        stored = (np.arange(self._count) if self._rows is None else self._rows)[rows if rows.size else []]
        if name in self._cache or name not in self._places or rows.ndim != 1:
            return self[name][rows if rows.size else []]
        order = np.flatnonzero(stored != ABSENT)
        order = order[stored[order].argsort()]
        with self._opened() as file:
            dataset = file[self._places[name]]
            values = np.full((len(stored), *dataset.shape[1:]), _absent(dataset.dtype), dataset.dtype)
            for block in np.split(order, np.flatnonzero(np.diff(stored[order] // BLOCK_ROWS)) + 1):
                if len(own := stored[block]):
                    values[block] = dataset[own[0] : own[-1] + 1][own - own[0]]
        return values

    def joined(self: AnyResult, small_data: str | os.PathLike[str]) -> AnyResult:
        """The same columns, with a row for each row of a small-data file, which is only read.

        An event that the result lacks, or has more than once, gets status -1 and NaN.
        """
        theirs, whole = _timestamps(Path(small_data)), copy(self)
        whole._rows, whole._cache = None, {}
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
        with self._opened() as file:
            return file[place][()]

    @contextmanager
    def _opened(self) -> Iterator[h5py.File]:
        """Columns of two analyses must not be mixed, as when a run is analysed again beside a notebook."""
        with reading(self._file, "result") as file:
            if _stamp(self._file) != self._stamp:
                raise InputError(f"{self.path} has changed since it was loaded; load it again")
            yield file

    def _lined_up(self, values: np.ndarray) -> np.ndarray:
        if self._rows is not None:
            values = values[self._rows]
            values[self._rows == ABSENT] = _absent(values.dtype)
        return values


def load(path: str | os.PathLike[str]) -> Result:
    return Result(Path(path))


def _stamp(path: Path) -> tuple[int, int]:
    return path.stat().st_size, path.stat().st_mtime_ns


def _absent(dtype: np.dtype) -> float:
    return np.nan if dtype.kind == "f" else ABSENT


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
