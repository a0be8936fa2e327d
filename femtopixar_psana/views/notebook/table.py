"""A result as a pandas table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...core.notebook import optional
from ...files.loading import Result
from .labels import STATUS_NAME, attributes, columns_in, scan_variables, status_names

if TYPE_CHECKING:
    from pandas import DataFrame


def data_frame(result: Result) -> DataFrame:
    pandas = optional("pandas")
    values: dict[str, Any] = {}
    units: dict[str, str] = {}
    for column in columns_in(result):
        own = {column.name: result[column.name]} if column.per == "shot" else {}
        if column.per == "pulse":
            own = {f"{column.name}_{n}": each for n, each in enumerate(result[column.name].T, 1)}
        values |= own
        units |= dict.fromkeys(own, result.units[column.name])
        if column.name == "status":
            values[STATUS_NAME] = pandas.Categorical.from_codes(*status_names(result))
    table, after_step = pandas.DataFrame(values), list(values).index("step") + 1
    for place, (name, each) in enumerate(scan_variables(result, values).items(), after_step):
        table.insert(place, name, each)
    table.attrs = attributes(result) | {"units": units}
    return table
