"""What a model of twin bunches holds beside each bunch's model."""

from __future__ import annotations

from typing import Any

from ...imaging.dark import Dark
from ...methods.common.twins import TwinModel
from ..schema import Field, Schema, Values
from .common import MEAN_BUNCH, template_from, template_values

SCHEMA: Schema = {
    "mean_bunch": MEAN_BUNCH,
    "by_energy": Field(
        "1 if the bunches count from the highest in energy, 0 if from the earliest", kind="bool"
    ),
}


def to_values(model: TwinModel) -> Values:
    return {"mean_bunch": template_values(model.template), "by_energy": model.by_energy}


def from_values(values: Values, dark: Dark | None, info: dict[str, Any]) -> TwinModel:
    return TwinModel(dark, info, (), values["by_energy"], template_from(values["mean_bunch"]))
