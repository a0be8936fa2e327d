"""The model file: named datasets in HDF5, by each method's schema. Opening one runs no code."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

import h5py

from ..imaging.dark import Dark
from ..methods.common.interface import PULSES, TWINS, WHOLE_BUNCH, Model
from ..methods.common.plain_readout import PlainModel
from ..methods.common.twins import TwinModel
from .hdf5 import VERSION, check_kind, creating, mark_kind, reading
from .json_models import read_json_model
from .methods import classical, default, paper, polynomial, twins, whole_bunch
from .output import Output
from .schema import Field, Schema, Values, read_values, write_values

METHODS = {"fast": default, "paper": paper, "classical": classical, "polynomial": polynomial}
MODES = {WHOLE_BUNCH: whole_bunch, TWINS: twins}  # those that have a schema of their own
FIRST_WITH_SCHEMA = 3
INFO: Schema = {"info": Field("JSON: settings, shot counts, losses and noise floor", kind="json")}
DARK: Schema = {
    "counts": Field("the camera's picture without beam", "counts", ("rows", "columns")),
    "frames": Field("how many frames it is the median of; 0 if unknown", kind="int"),
    "origin_px": Field("sensor row and column of its first pixel", "px", (2,), "int", optional=True),
    "source": Field("where the frames came from", kind="text"),
    "simulated": Field("1 if they were simulated", kind="bool"),
}


def save_model(model: Model, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    with Output(Path(path), overwrite) as output:
        write_model_file(model, output)


def load_model(path: str | os.PathLike[str]) -> Model:
    with reading(Path(path), "model") as file:
        return read_model(file)


def write_model_file(model: Model, output: Output) -> None:
    with output.draft() as draft, creating(draft, "model") as file:
        write_model(model, file)


def write_model(model: Model, group: h5py.Group, compress: bool = False) -> None:
    """Into an empty group of any file."""
    mark_kind(group, "model")
    group.attrs.update(method=model.method, mode=model.mode)
    method = MODES.get(model.mode) or METHODS[model.method]
    write_values(group, {**INFO, **method.SCHEMA}, {"info": model.info} | method.to_values(model), compress)
    if model.dark:
        write_values(group.create_group("dark"), DARK, _dark_values(model.dark), compress)
    if isinstance(model, PlainModel) and model.check:
        write_model(model.check, group.create_group("check"), compress)
    if isinstance(model, TwinModel):
        for number, part in enumerate(model.parts):
            write_model(part, group.create_group(f"bunches/{number}"), compress)


def read_model(group: h5py.Group) -> Model:
    """Call it within `reading`, which turns damage into bad input."""
    check_kind(group, "model", f"{group.file.filename}:{group.name}")
    version, mode = int(group.attrs[VERSION]), group.attrs.get("mode", PULSES)
    method = METHODS[group.attrs["method"]] if mode == PULSES else MODES[mode]
    if version < FIRST_WITH_SCHEMA:
        values = method.migrate(read_json_model(group), version)
    else:
        values = read_values(group, {**INFO, **method.SCHEMA} | ({"dark": DARK} if "dark" in group else {}))
    model = method.from_values(
        values, _dark_from(values["dark"]) if values.get("dark") else None, values["info"]
    )
    if isinstance(model, TwinModel):
        bunches = range(len(model.info["bunches"]))
        return replace(model, parts=tuple(read_model(group[f"bunches/{number}"]) for number in bunches))
    return replace(model, check=read_model(group["check"])) if "check" in group else model


def _dark_values(dark: Dark) -> Values:
    return {
        "counts": dark.counts,
        "frames": dark.frames,
        "origin_px": dark.origin_px,
        "source": dark.source,
        "simulated": dark.simulated,
    }


def _dark_from(values: Values) -> Dark:
    origin_px = None if values["origin_px"] is None else tuple(values["origin_px"].tolist())
    return Dark(values["counts"], values["frames"], origin_px, values["source"], values["simulated"])
