"""A schema says which datasets a group holds. Values go in and come out as nested dicts of plain things."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Union

import h5py
import numpy as np

Values = dict[str, Any]


@dataclass(frozen=True)
class Field:
    """One dataset; or for `weights`, a group with one for each name in a network's state.

    A name in `shape` is a length that all fields with that name share. HDF5 can checksum no scalar, so a
    number or a text is stored with the shape (1,). An `optional` field is left out where it is None.
    """

    meaning: str
    units: str = "1"
    shape: tuple[int | str, ...] = ()
    kind: Literal["float", "int", "bool", "text", "json", "weights"] = "float"
    optional: bool = False


Schema = Mapping[str, Union[Field, "Schema"]]


def write_values(group: h5py.Group, schema: Schema, values: Values, compress: bool = False) -> None:
    """Arrays may be tensors on the CPU."""
    for name, field in schema.items():
        value = values[name]
        if not isinstance(field, Field):
            write_values(group.create_group(name), field, value, compress)
        elif field.kind == "weights":
            weights = group.create_group(name)
            weights.attrs["description"] = field.meaning
            for layer, array in value.items():
                _store(weights, layer, np.asarray(array), field.units, compress)
        elif value is not None:
            dataset = _store(group, name, _encoded(value, field), field.units, compress)
            dataset.attrs["description"] = field.meaning


def read_values(group: h5py.Group, schema: Schema, lengths: dict[str, int] | None = None) -> Values:
    """Raises `KeyError` or `ValueError` where the group does not follow the schema."""
    values: Values = {}
    lengths = {} if lengths is None else lengths
    for name, field in schema.items():
        if not isinstance(field, Field):
            values[name] = read_values(group[name], field, lengths)
        elif field.kind == "weights":
            values[name] = {layer: dataset[()] for layer, dataset in group[name].items()}
        elif field.optional and name not in group:
            values[name] = None
        else:
            _check_shape(group[name], field, lengths)
            values[name] = _decoded(group[name], field)
    return values


def _store(group: h5py.Group, name: str, array: np.ndarray, units: str, compress: bool) -> h5py.Dataset:
    packing = {"compression": 1, "shuffle": True} if compress else {}
    dataset = group.create_dataset(name, data=np.atleast_1d(array), fletcher32=True, **packing)
    dataset.attrs["units"] = units
    return dataset


def _encoded(value: Any, field: Field) -> np.ndarray:
    if field.kind in ("text", "json"):
        text = (value if field.kind == "text" else json.dumps(value)).encode(errors="replace")
        return np.array([text], h5py.string_dtype("utf-8", max(len(text), 1)))
    if field.kind == "float":
        return np.asarray(value) if field.shape else np.asarray(float(value))
    return np.asarray(value, np.int64)


def _decoded(dataset: h5py.Dataset, field: Field) -> Any:
    if field.shape:
        return dataset[()]
    if field.kind in ("text", "json"):
        text = dataset.asstr()[0]
        return text if field.kind == "text" else json.loads(text)
    return {"float": float, "int": int, "bool": bool}[field.kind](dataset[0])


def _check_shape(dataset: h5py.Dataset, field: Field, lengths: dict[str, int]) -> None:
    wanted = field.shape or (1,)
    if dataset.ndim != len(wanted) or any(
        found != (lengths.setdefault(length, found) if isinstance(length, str) else length)
        for found, length in zip(dataset.shape, wanted)
    ):
        raise ValueError(f"{dataset.name} has the shape {dataset.shape}, and not {wanted} with {lengths}")
