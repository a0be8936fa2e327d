"""A model of the paper's preset in a file."""

from __future__ import annotations

from typing import Any

from ...imaging.dark import Dark
from ...methods.paper.model import PaperModel
from ...methods.paper.network import ImageUNet
from ...methods.paper.numbers import Geometry
from ..schema import Field, Schema, Values
from .common import (
    BASIS,
    basis_from,
    basis_values,
    migrated_basis,
    network_from,
)

SCHEMA: Schema = {
    **BASIS,
    "network": {
        "width": Field("channels of the first level", kind="int"),
        "weights": Field("the 2-D U-Net's state", kind="weights"),
    },
    "geometry": {
        "mask_px": Field("width of a mask", "px", kind="int"),
        "training_span": Field("columns that held the training masks", "px", (2,), "int"),
        "max_gap_px": Field("widest gap between two training masks", "px", kind="int"),
        "search_span": Field("columns that hold the searched masks", "px", (2,), "int"),
        "dummy_start": Field("first column of the search's dummy mask", "px", kind="int"),
    },
    "peak": Field("usual peak of a square whose light sums to 1000; the network's input is divided by it"),
    "fs_per_px": Field("time scale of the training shots", "fs/px"),
    "mev_per_px": Field("energy scale of the training shots", "MeV/px"),
}


def to_values(model: PaperModel) -> Values:
    geometry = model.geometry
    return basis_values(model.basis) | {
        "network": {"width": model.network.arguments[0], "weights": model.network.state_dict()},
        "geometry": {
            "mask_px": geometry.mask_px,
            "training_span": geometry.training_span,
            "max_gap_px": geometry.max_gap_px,
            "search_span": geometry.search_span,
            "dummy_start": geometry.dummy_start,
        },
        "peak": model.peak,
        "fs_per_px": model.fs_per_px,
        "mev_per_px": model.mev_per_px,
    }


def from_values(values: Values, dark: Dark | None, info: dict[str, Any]) -> PaperModel:
    network, geometry = values["network"], values["geometry"]
    training_span, search_span = (tuple(geometry[name].tolist()) for name in ("training_span", "search_span"))
    return PaperModel(
        dark,
        info,
        basis_from(values),
        None,
        network_from(lambda: ImageUNet(network["width"]), network["weights"]),
        Geometry(
            geometry["mask_px"], training_span, geometry["max_gap_px"], search_span, geometry["dummy_start"]
        ),
        *(values[name] for name in ("peak", "fs_per_px", "mev_per_px")),
    )


def migrate(values: Values, version: int) -> Values:
    network = values["network"]
    return values | migrated_basis(values) | {"network": network | {"width": network["arguments"][0]}}
