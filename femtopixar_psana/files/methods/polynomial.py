"""A polynomial model in a file."""

from __future__ import annotations

from typing import Any

from ...imaging.dark import Dark
from ...methods.baselines.polynomial import PolynomialModel
from ..schema import Schema, Values
from .common import (
    BASIS,
    MASK_BINS,
    basis_from,
    basis_values,
    migrated_basis,
)

SCHEMA: Schema = {**BASIS, "mask_bins": MASK_BINS}


def to_values(model: PolynomialModel) -> Values:
    return basis_values(model.basis) | {"mask_bins": model.mask_bins}


def from_values(values: Values, dark: Dark | None, info: dict[str, Any]) -> PolynomialModel:
    return PolynomialModel(dark, info, basis_from(values), None, values["mask_bins"])


def migrate(values: Values, version: int) -> Values:
    return values | migrated_basis(values)
