"""The model file: arrays and JSON in HDF5. Opening one runs no code."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import torch

from ..imaging.dark import Dark
from ..methods.fast.limits import Limits
from ..methods.fast.model import FastModel
from ..methods.model import Model
from ..methods.outline import UsualOutline
from ..methods.paper.model import PaperModel
from ..methods.paper.network import ImageUNet
from ..methods.paper.numbers import Geometry
from ..methods.plain import Basis, Noise
from ..methods.rivals.classical import ClassicalModel
from ..methods.rivals.polynomial import PolynomialModel
from ..pulses.prior import PulsePrior
from ..reference.inpainter import Inpainter
from ..reference.template import Template
from ..reference.unet import UNet
from .hdf5 import VERSION, creating, reading
from .nested import read_nested, write_nested
from .output import Output

# The names of these classes and of their fields are the file format.
MODELS = FastModel, PaperModel, ClassicalModel, PolynomialModel
PARTS = Dark, Template, UsualOutline, Inpainter, UNet, PulsePrior, Limits, Basis, Noise, ImageUNet, Geometry


def save_model(model: Model, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    with Output(Path(path), overwrite) as output:
        write_model_file(model, output)


def write_model_file(model: Model, output: Output) -> None:
    with output.draft() as draft, creating(draft, "model") as file:
        file.attrs["method"] = model.method
        write_nested(model, file)


def load_model(path: str | os.PathLike[str]) -> Model:
    with reading(Path(path), "model") as file:
        return read_nested(
            file, MODELS + PARTS, {PulsePrior: _prior_of_format_1} if file.attrs[VERSION] == 1 else None
        )


def _prior_of_format_1(members: dict[str, Any]) -> dict[str, Any]:
    """It has the roughness of the current itself, not of the flow whose slope the current is."""
    shear_range = members.pop("current_per_gw") * float(members["log_sigma"].mean().exp())
    return members | {
        "shear_range_fs_per_mev": shear_range,
        "shear_fs_per_mev": float(members["shear_fs_per_mev"]),
        "heat_shares": torch.ones_like(members["time_fs"]),
        "heat_bend": 0.0,
    }
