"""The model file: arrays and JSON in HDF5. Opening one runs no code."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import h5py
import torch
from torch import Tensor

from ..method.limits import Limits
from ..method.model import Model
from ..pulses.prior import PulsePrior
from ..reference.inpainter import INPUT_CHANNELS, Inpainter
from ..reference.template import Template
from ..reference.unet import UNet
from .dark import read_dark, write_dark
from .hdf5 import reading, stamp
from .output import Output

INPAINTER_ARRAYS = ("precision", "scale", "high_pass", "detail_scale")


def save_model(model: Model, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    with Output(Path(path), overwrite) as output:
        write_model_file(model, output)


def write_model_file(model: Model, output: Output) -> None:
    inpainter = model.inpainter
    arrays = {name: getattr(inpainter, name) for name in INPAINTER_ARRAYS} | {"held_out": model.held_out}
    with h5py.File(output.draft, "w") as file:
        stamp(file, "model")
        file.attrs["preset"] = "fast"
        file["info"] = json.dumps(model.info)
        _write(file.create_group("arrays"), arrays)
        _write(file.create_group("network"), inpainter.network.state_dict())
        for name, record in (
            ("template", inpainter.template),
            ("prior", model.prior),
            ("limits", model.limits),
        ):
            _write(
                file.create_group(name), {f.name: getattr(record, f.name) for f in fields(record) if f.init}
            )
        if model.dark is not None:
            write_dark(model.dark, file.create_group("dark"))
    output.finish()


def load_model(path: str | os.PathLike[str]) -> Model:
    with reading(Path(path), "model") as file:
        template, arrays = Template(**_read(file["template"])), _read(file["arrays"])
        with torch.random.fork_rng(devices=[]):
            network = UNet(INPUT_CHANNELS, 2, len(template.time_fs))
        network.load_state_dict(_read(file["network"]))
        return Model(
            Inpainter(template, network=network, **{name: arrays[name] for name in INPAINTER_ARRAYS}),
            PulsePrior(**_read(file["prior"])),
            Limits(**_read(file["limits"])),
            arrays["held_out"],
            read_dark(file["dark"]) if "dark" in file else None,
            json.loads(file["info"][()]),
        )


def _write(group: h5py.Group, values: Mapping[str, Any]) -> None:
    """Tensors become datasets, with a checksum where HDF5 allows one; the rest, attributes."""
    for name, value in values.items():
        if isinstance(value, Tensor):
            group.create_dataset(name, data=value.detach().numpy(), fletcher32=value.ndim > 0)
        else:
            group.attrs[name] = value


def _read(group: h5py.Group) -> dict[str, Any]:
    plain = {
        name: tuple(value.tolist()) if value.ndim else value.item() for name, value in group.attrs.items()
    }
    return plain | {name: torch.from_numpy(dataset[...]) for name, dataset in group.items()}
