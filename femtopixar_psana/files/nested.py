"""Nested records in HDF5: a JSON outline whose arrays are datasets. Reading builds listed classes only."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import h5py
import numpy as np
import torch
from torch import Tensor, nn

OUTLINE, ARRAYS, TAG = "outline", "arrays", "$"
Upgrade = Callable[[dict[str, Any]], dict[str, Any]]


def write_nested(value: Any, file: h5py.File) -> None:
    def outline(value: Any, path: str) -> Any:
        if isinstance(value, (Tensor, np.ndarray)):
            array = value.detach().cpu().numpy() if isinstance(value, Tensor) else value
            file.create_dataset(path, data=array, fletcher32=array.ndim > 0)
            return {TAG: type(value).__name__ if array is value else "Tensor", "at": path}
        if isinstance(value, nn.Module):
            return {
                TAG: type(value).__name__,
                "arguments": value.arguments,
                "weights": outline(value.state_dict(), path),
            }
        if is_dataclass(value):
            members = {field.name: getattr(value, field.name) for field in fields(value) if field.init}
            return {TAG: type(value).__name__} | outline(members, path)
        if isinstance(value, dict):
            return {name: outline(item, f"{path}/{name}") for name, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [outline(item, f"{path}/{number}") for number, item in enumerate(value)]
        return value

    text = json.dumps(outline(value, ARRAYS)).encode()
    file.create_dataset(OUTLINE, data=np.frombuffer(text, np.uint8), fletcher32=True)


def read_nested(
    file: h5py.File, classes: Iterable[type], upgrades: Mapping[type, Upgrade] | None = None
) -> Any:
    """`upgrades` turn the members of a class, as an earlier format has them, into today's."""
    known = {each.__name__: each for each in classes}

    def built(members: dict[str, Any]) -> Any:
        kind = members.pop(TAG, None)
        if kind is None:
            return members
        if kind in ("Tensor", "ndarray"):
            array = file[members["at"]][...]
            return torch.from_numpy(array) if kind == "Tensor" else array
        if issubclass(known[kind], nn.Module):
            with torch.device("meta"):  # so that it takes no more memory than the file's weights
                network = known[kind](*members["arguments"])
            network.load_state_dict(members["weights"], assign=True)
            return network
        if upgrades and known[kind] in upgrades:
            members = upgrades[known[kind]](members)
        return known[kind](**{name: tuple(v) if isinstance(v, list) else v for name, v in members.items()})

    return json.loads(file[OUTLINE][...].tobytes(), object_hook=built)
