"""A result as xarray's labelled arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray
from xarray.backends import BackendArray
from xarray.core import indexing  # where xarray's guide to backends has them taken from

from ...core.notebook import pulse_coordinate, time_coordinate
from ...files.loading import Result
from .labels import IDENTITY, STATUS_NAME, attributes, columns_in, scan_variables, status_names

SHOT = "shot"
AXES = {"shot": (), "pulse": ("pulse",), "bin": ("time_fs",), "pulse and bin": ("pulse", "time_fs")}


class _Profiles(BackendArray):
    """A million shots have gigabytes of them, so only the rows that are used are read."""

    def __init__(self, result: Result, name: str) -> None:
        self._result, self._name, none = result, name, result.take(name, [])
        self.shape, self.dtype = (result.n_shots, *none.shape[1:]), none.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        rows = np.arange(self.shape[0])[key[0]]
        values = self._result.take(self._name, np.atleast_1d(rows))
        for axis in range(len(key) - 1, 0, -1):
            values = values[(slice(None),) * axis + (key[axis],)]
        return values if np.ndim(rows) else values[0]


def dataset(result: Result) -> xarray.Dataset:
    variables: dict[str, Any] = {}
    for column in columns_in(result):
        about = {"units": result.units[column.name], "description": column.meaning}
        if column.per.endswith("bin"):
            # As `open_dataset` wraps them: kept once read whole, and copied before they are changed.
            lazy: Any = indexing.LazilyIndexedArray(_Profiles(result, column.name))
            values: Any = indexing.MemoryCachedArray(indexing.CopyOnWriteArray(lazy))
        else:
            values = result[column.name].copy()
        variables[column.name] = xarray.Variable((SHOT, *AXES[column.per]), values, about)
    places, names = status_names(result)
    coordinates: dict[str, Any] = {
        "time_fs": time_coordinate(result.time_fs, result.head),
        "pulse": pulse_coordinate(result.pulses),
        **{name: variables.pop(name) for name in (*IDENTITY, "step") if name in variables},
        STATUS_NAME: (SHOT, np.array(names, object)[places], {"description": "the name of `status`"}),
    }
    for name, each in scan_variables(result, {SHOT, *variables, *coordinates}).items():
        coordinates[name] = SHOT, each, {"description": "a scan variable"}
    return xarray.Dataset(variables, coordinates, attributes(result))
