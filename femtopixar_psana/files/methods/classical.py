"""A classical model in a file."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from ...imaging.dark import Dark
from ...methods.baselines.classical import ClassicalModel
from ..schema import Field, Schema, Values
from .common import (
    BASIS,
    MASK_BINS,
    basis_from,
    basis_values,
    migrated_basis,
)

SCHEMA: Schema = {
    **BASIS,
    "groups": Field("each group's current, mean energy and variance", "kA, MeV, MeV^2", ("G", 3, "S")),
    "mask_bins": replace(MASK_BINS, optional=True),
    "equation": Field("s1 or s2: the one that gives the power", kind="text"),
    "s2_scale": Field("equation S2 for each GW", "MeV^2 kA^(2/3)/GW", optional=True),
    "scale_to_gem": Field("1 if each shot is scaled to the gas monitor", kind="bool"),
}


def to_values(model: ClassicalModel) -> Values:
    return basis_values(model.basis) | {
        "groups": model.groups,
        "mask_bins": model.mask_bins,
        "equation": model.equation,
        "s2_scale": model.s2_scale,
        "scale_to_gem": model.scale_to_gem,
    }


def from_values(values: Values, dark: Dark | None, info: dict[str, Any]) -> ClassicalModel:
    options = (values[name] for name in ("mask_bins", "equation", "s2_scale", "scale_to_gem"))
    return ClassicalModel(dark, info, basis_from(values), None, torch.from_numpy(values["groups"]), *options)


def migrate(values: Values, version: int) -> Values:
    return values | migrated_basis(values) | {"s2_scale": values["heat_per_gw"]}
