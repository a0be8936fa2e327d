"""The result that `load` gives users."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.notebook import optional
from ...files import loading
from .table import data_frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame
    from xarray import Dataset


class Result(loading.Result):
    """The columns of a result by name, each read when first asked for.

    `len` counts the columns, and `n_shots` the rows. `units` has each column's units, `time_fs` the axis of
    the profiles, `reasons` the name of each status, and `about` how the result was made.
    """

    def to_pandas(self) -> DataFrame:
        """A row for each event, with its `status_name` and scan variables, and without the profiles.

        Each pulse has its own columns, such as `pulse_energy_uj_1`. Their units are in `attrs["units"]`.
        """
        return data_frame(self)

    def to_xarray(self) -> Dataset:
        """All columns, with their units, over `shot`, `pulse` and `time_fs`. Profiles are read when used."""
        optional("xarray")
        from .dataset import dataset

        return dataset(self)

    def plot(self, figure: Figure | None = None) -> Figure:
        """The power, the energies, and the delay or duration, under the verdict; by step for a scan.

        For a window on the screen, pass `matplotlib.pyplot.figure()`.
        """
        from .overview import overview

        return overview(self, figure)


def load(path: str | os.PathLike[str]) -> Result:
    return Result(Path(path))
