"""The model file: arrays and JSON in HDF5. Opening one runs no code."""

from __future__ import annotations

import os
from pathlib import Path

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
from .hdf5 import creating, reading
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
        return read_nested(file, MODELS + PARTS)
