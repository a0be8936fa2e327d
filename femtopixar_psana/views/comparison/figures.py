"""The paper's figures, with a column for each method."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from ...core.head import time_label
from ...methods.paper.numbers import CLEAR_PULSE_UJ
from ..plots import against_gas_monitor, by_pulse, histograms, panels
from .lasing import LasingRun
from .residuals import Residuals

CUT = f"pulses over {CLEAR_PULSE_UJ:g} µJ"


def gas_monitor_figure(runs: Mapping[str, LasingRun]) -> Figure:
    """Fig. 3."""
    figure, (axes,) = panels(1, len(runs))
    for ax, (name, run) in zip(axes, runs.items()):
        against_gas_monitor(ax, run.gem_uj, run.integral_uj, name)
    return figure


def pulses_figure(runs: Mapping[str, LasingRun]) -> Figure:
    """Fig. 4."""
    figure, axes = panels(3, len(runs))
    for (delay, energy, power), (name, run) in zip(axes.T, runs.items()):
        delay.set_title(name)
        histograms(delay, {"": run.delay_fs}, f"delay (fs), {CUT}")
        histograms(energy, by_pulse(run.energy_uj), "pulse energy (µJ)")
        energy.axvline(CLEAR_PULSE_UJ, color="grey", linestyle="--")
        power.plot(run.time_fs, run.mean_power_gw)
        power.set(xlabel=time_label(run.head), ylabel="mean power (GW)")
    return figure


def arrival_figure(runs: Mapping[str, LasingRun]) -> Figure:
    """Fig. A8."""
    figure, (axes,) = panels(1, len(runs))
    for ax, (name, run) in zip(axes, runs.items()):
        ax.set_title(name)
        histograms(ax, by_pulse(run.clear_times_fs), f"{time_label(run.head, 'arrival time')}\n{CUT}")
    return figure


def residuals_figure(residuals: Mapping[str, Residuals]) -> Figure:
    """Figs. A6 and A7."""
    figure, axes = panels(3, len(residuals))
    for (error, total, difference), (name, found) in zip(axes.T, residuals.items()):
        error.set_title(name)
        errors = {"reference": found.reference_error, "next shot": found.next_shot_error}
        histograms(
            error, {key: np.log10(each[each > 0]) for key, each in errors.items()}, "log10 of equation S4"
        )
        # There are ten times as many random masks, so each searched shot counts tenfold.
        repeats = max(1, round(len(found.random_uj) / max(len(found.searched_uj), 1)))
        energies = {
            "random masks": found.random_uj,
            f"search (x {repeats})": found.searched_uj.repeat(repeats, 0),
        }
        histograms(
            total, {key: each.sum(1) for key, each in energies.items()}, "lasing off: sum of energies (µJ)"
        )
        differences = {key: -np.diff(each[:, :2]).ravel() for key, each in energies.items()}
        histograms(difference, differences, "lasing off: first less second (µJ)")
    return figure


def mask_size_figure(runs: Mapping[str, LasingRun]) -> Figure:
    """Figs. A2 and A3."""
    figure, axes = panels(2, len(runs))
    for (monitor, delay), (name, run) in zip(axes.T, runs.items()):
        against_gas_monitor(monitor, run.gem_uj, run.integral_uj, name)
        histograms(delay, {"": run.delay_fs}, f"delay (fs), {CUT}")
    return figure
