"""The kinds of plot that the report and the comparison share."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .statistics import fit_line, usual_range

MOST_DOTS = 3000
PANEL_INCHES = 4.0, 3.1


def panels(rows: int, columns: int) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def panel() -> tuple[Figure, Axes]:
    figure, axes = panels(1, 1)
    return figure, axes[0, 0]


def say_empty(ax: Axes, text: str) -> None:
    ax.text(0.5, 0.5, text, ha="center", va="center", transform=ax.transAxes, color="grey", wrap=True)
    ax.set(xticks=[], yticks=[])


def by_pulse(values: np.ndarray) -> dict[str, np.ndarray]:
    return {f"pulse {number}": column for number, column in enumerate(values.T, 1)}


def histograms(
    ax: Axes, series: Mapping[str, np.ndarray], label: str, span: tuple[float, float] | None = None
) -> None:
    ax.set(xlabel=label, ylabel="shots")
    everything = np.concatenate([np.empty(0), *series.values()])
    if not np.isfinite(everything).any():
        return say_empty(ax, "nothing to show")
    edges = np.linspace(
        *span or usual_range(everything), int(np.clip(1.5 * np.sqrt(len(everything) / len(series)), 10, 80))
    )
    for name, values in series.items():
        ax.stairs(np.histogram(values, edges)[0], edges, label=name, linewidth=1.4)
    if len(series) > 1:
        ax.legend(fontsize="small")


def scatter_against_monitor(ax: Axes, gem_uj: np.ndarray, energy_uj: np.ndarray) -> None:
    both, spans = np.isfinite(gem_uj + energy_uj), (usual_range(gem_uj), usual_range(energy_uj))
    if both.sum() > MOST_DOTS:
        ax.hist2d(gem_uj[both], energy_uj[both], 80, range=spans, cmin=1)
    else:
        ax.plot(gem_uj, energy_uj, ".", markersize=3)
    ax.axline((0, 0), slope=1, color="grey", linestyle=":", label="equal")
    ax.set(xlabel="gas monitor (µJ)", ylabel="XTCAV energy (µJ)", xlim=spans[0], ylim=spans[1])


def draw_line(ax: Axes, slope: float, intercept: float, label: str) -> None:
    ax.axline((0, intercept), slope=slope, color="C3", linewidth=1, label=label)


def against_gas_monitor(ax: Axes, gem_uj: np.ndarray, energy_uj: np.ndarray, title: str = "") -> None:
    """With a least-squares line, as in the paper."""
    ax.set_title(title)
    line = fit_line(gem_uj, energy_uj)
    if line is None:
        return say_empty(ax, "no gas-monitor readings to compare with")
    scatter_against_monitor(ax, gem_uj, energy_uj)
    draw_line(ax, line.slope, line.offset, f"r = {line.r:.3f}, slope {line.slope:.2f}")
    ax.legend(loc="upper left", fontsize="small")
