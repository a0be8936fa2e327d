"""The figure that `plot` returns."""

from __future__ import annotations

import io

import numpy as np
from matplotlib.figure import Figure

PANEL_INCHES = 3.9, 3.4


class NotebookFigure(Figure):
    """A notebook shows it as a cell's value, without pyplot and its global list of figures."""

    def _repr_png_(self) -> bytes:
        self.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()


def row_of_panels(count: int, figure: Figure | None) -> tuple[Figure, np.ndarray]:
    """In the user's `figure`, or in a new one."""
    figure = figure or NotebookFigure(
        figsize=(count * PANEL_INCHES[0], PANEL_INCHES[1]), layout="constrained"
    )
    return figure, figure.subplots(1, count, squeeze=False)[0]
