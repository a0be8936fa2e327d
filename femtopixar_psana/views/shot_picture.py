"""The paper's Fig. 2: a column for each shot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..analysis.analyzer import Analyzer
from ..analysis.inspection import Inspection, Reference
from ..core.head import UNKNOWN, time_label
from ..core.shot import Shot
from ..core.status import ADVICE, Rejected, Status
from ..methods.common.curves import FWHM_PER_SIGMA, unit_pulse
from ..methods.common.interface import PULSES
from .plots import panels, say_empty

TITLE_LETTERS, COLUMN_INCHES, PANEL_INCHES, LINE_INCHES = 42, 4.4, 2.5, 0.18


class Shown(NamedTuple):
    """`status` is what the test of the whole run gave the shot, and `remark` goes under its title."""

    shot: Shot
    analyzer: Analyzer
    status: Status = Status.OK
    remark: str = ""


def draw_shots(shots: Mapping[str, Shown], head: str = UNKNOWN) -> Figure:
    """`shots` are by their titles. `head` is the end of the time axis that arrives first."""
    figure, axes = panels(4, len(shots))
    for column, (title, (shot, analyzer, of_run, remark)) in zip(axes.T, shots.items()):
        try:
            inspection = analyzer.inspect(shot)
        except Rejected as rejected:
            status = rejected.status
            _draw_frame(column, shot)
        else:
            status = Status(inspection.row["status"]) or of_run
            _draw_images(column[:3], inspection.reference())
            _draw_power(column[3], inspection, trusted=not status)
            for ax in column:
                ax.set(xlabel=time_label(head), xlim=column[0].get_xlim())
        if status:
            title += f"\nFLAGGED {status.label}:\n{fill(ADVICE[status], TITLE_LETTERS)}"
        if remark:
            title += f"\n{fill(remark, TITLE_LETTERS)}"
        column[0].set_title(title.strip(), color="firebrick" if status else "black", fontsize="medium")
    rows = 4 if any(ax.get_visible() for ax in axes[-1]) else 1
    axes[0, 0].get_gridspec().set_height_ratios([1] * rows + [1e-3] * (4 - rows))
    lines = max(len(ax.get_title().splitlines()) for ax in axes[0])
    figure.set_size_inches(COLUMN_INCHES * len(shots), PANEL_INCHES * rows + LINE_INCHES * (lines + 2))
    return figure


def _draw_frame(axes: Sequence[Axes], shot: Shot) -> None:
    if shot.image is None:
        say_empty(axes[0], "no frame")
    else:
        drawn = axes[0].imshow(shot.image, origin="lower", aspect="auto")
        axes[0].set(xlabel="camera column", ylabel="camera row")
        axes[0].figure.colorbar(drawn, label="raw frame (counts)")
    for ax in axes[1:]:
        ax.set_visible(False)


def _draw_images(axes: Sequence[Axes], reference: Reference) -> None:
    measured, time_fs, energy_mev = reference.measured, reference.time_fs, reference.energy_mev
    peak, rows, columns = measured.max(), energy_mev[measured.any(1)], time_fs[measured.any(0)]
    light = {"cmap": "viridis", "vmin": 0, "vmax": peak}
    change = {"cmap": "RdBu_r", "vmin": -peak / 3, "vmax": peak / 3}
    images = (
        ("measured (counts)", measured, light),
        ("lasing-off reference", reference.lasing_off, light),
        ("measured less reference", measured - reference.lasing_off, change),
    )
    for ax, (name, image, colours) in zip(axes, images):
        ax.figure.colorbar(ax.pcolormesh(time_fs, energy_mev, image, **colours), label=name)
        ax.set(ylabel="electron energy (MeV)", xlim=columns[[0, -1]], ylim=rows[[0, -1]])
    axes[0].fill_between(
        time_fs,
        0,
        1,
        reference.masked,
        transform=axes[0].get_xaxis_transform(),
        facecolor="#ffffff20",
        edgecolor="white",
    )


def _draw_power(ax: Axes, inspection: Inspection, trusted: bool) -> None:
    time_fs, row = inspection.time_fs, inspection.row
    power, error = row["power_gw"], row["power_err_gw"]
    centres_fs, widths_fs = (torch.tensor(row[name].copy()) for name in ("pulse_time_fs", "pulse_fwhm_fs"))
    gaussians = unit_pulse(torch.from_numpy(time_fs), centres_fs, widths_fs / FWHM_PER_SIGMA).numpy()
    ax.plot(
        time_fs,
        np.where(error > 0, row["s1_power_gw"], np.nan),
        ".",
        color="grey",
        markersize=3,
        label="equation S1",
    )
    ax.plot(time_fs, power, label="best estimate")
    ax.fill_between(time_fs, power - error, power + error, alpha=0.3, label="1 sigma")
    if inspection.model.mode == PULSES:
        ax.plot(time_fs, row["pulse_energy_uj"] @ gaussians, "--", color="C1", linewidth=1, label="Gaussians")
    for number, own_gw in enumerate(row["bunch_power_gw"] if inspection.model.bunches > 1 else (), 1):
        ax.plot(time_fs, own_gw, "--", color=f"C{number}", linewidth=1, label=f"pulse {number}")
    energies = ", ".join(
        f"{e:.1f} ± {s:.1f}" for e, s in zip(row["pulse_energy_uj"], row["pulse_energy_err_uj"])
    )
    delay = f"\n{row['delay_fs']:.1f} fs apart" if row["pulse_count"] >= 2 else ""
    if row["pulse_count"] == len(centres_fs) == 1:
        delay = f"\n{row['duration_fs']:.1f} ± {row['duration_err_fs']:.1f} fs from 10% to 90%"
    ax.set(ylabel="X-ray power (GW)")
    warning = "" if trusted else "not to be trusted:\n"
    ax.set_title(f"{warning}{energies} µJ{delay}", fontsize="medium")
    ax.legend(loc="upper left", fontsize="x-small")
