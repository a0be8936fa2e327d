"""A scan, step by step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from ...core.sampling import subsample
from ..durations import power_blocks
from ..losses import BAD_LOSS
from ..numbers import Estimate
from ..plots import panel
from ..verdict import Step
from ..wording import percent
from . import markup
from .figures import draw_profiles, frame_time_axis
from .run import Run

MOST_LISTED, MOST_LINES = 200, 8
MISSING = Estimate(np.nan, np.nan, np.nan)
HEADER = "step", "usable", "pulses", "lasing", "energy (µJ)", "ratio", "delay (fs)", "duration (fs)"


def scan_markup(run: Run) -> str:
    steps = subsample(run.verdict.steps, MOST_LISTED)
    if not steps:
        return ""
    fewer = f"Of {len(run.verdict.steps):,} steps, {len(steps)} are shown." * (
        len(steps) < len(run.verdict.steps)
    )
    variables = variables_by_step(run)
    lines = [_line(step, variables.get(step.step, {})) for step in steps]
    return (
        markup.paragraphs(fewer) + markup.table(lines, HEADER) + markup.plots(_figures(run, steps, variables))
    )


def variables_by_step(run: Run) -> dict[int, Mapping[str, Any]]:
    return {step["step"]: step["variables"] for step in run.result.about["steps"]}


def step_name(step: int, variables: Mapping[str, Any]) -> str:
    values = (
        f"{name} = {v:.6g}" if isinstance(v, float) else f"{name} = {v}" for name, v in variables.items()
    )
    return ", ".join([str(step), *values])


def _line(step: Step, variables: Mapping[str, Any]) -> list[str]:
    numbers, line = step.numbers, [step_name(step.step, variables), f"{step.usable:,} of {step.bunches:,}"]
    if numbers.pulses is None:
        flagged = step.bunches and step.usable <= (1 - BAD_LOSS) * step.bunches
        return [*line, "too many flagged" if flagged else "too few to say", *[""] * 5]
    return [
        *line,
        str(numbers.pulses),
        percent(numbers.lasing_share or 0.0),
        " and ".join(str(each or "none") for each in numbers.energy_uj) * bool(numbers.pulses),
        *(str(each or "") for each in (numbers.ratio, numbers.delay_fs, numbers.duration_fs)),
    ]


def _figures(
    run: Run, steps: Sequence[Step], variables: Mapping[int, Mapping[str, Any]]
) -> dict[str, Figure]:
    (axis, at), figures = _axis(steps, variables), {}
    energies = {
        f"pulse {slot + 1}": [dict(enumerate(step.numbers.energy_uj)).get(slot) for step in steps]
        for slot in range(run.result["pulse_energy_uj"].shape[1])
    }
    drawn: tuple[tuple[str, str, Mapping[str, Sequence[Estimate | None]]], ...] = (
        ("Energy by step", "mean energy (µJ)", energies),
        ("Ratio by step", "pulse 2 over pulse 1", {"": [step.numbers.ratio for step in steps]}),
        ("Delay by step", "median delay (fs)", {"": [step.numbers.delay_fs for step in steps]}),
        ("Duration by step", "median duration (fs)", {"": [step.numbers.duration_fs for step in steps]}),
    )
    for title, label, series in drawn:
        if any(map(any, series.values())):
            figures[title], ax = panel()
            for name, estimates in series.items():
                values, errors, _ = np.array([each or MISSING for each in estimates]).T
                ax.errorbar(at, values, errors, fmt="o", markersize=4, capsize=2, label=name)
            ax.update_datalim(np.c_[at, at], updatey=False)
            ax.set_xlabel(axis, parse_math=False)
            ax.set_ylabel(label)
            ax.locator_params(axis="x", nbins=5, integer=at.dtype.kind == "i")
            if len(series) > 1:
                ax.legend(fontsize="small")
    if any(step.numbers.pulses is not None for step in steps):
        figures["Mean power of each step"] = _mean_profiles(run, steps)
    return figures


def _axis(steps: Sequence[Step], variables: Mapping[int, Mapping[str, Any]]) -> tuple[str, np.ndarray]:
    """The scan variable that tells the steps apart, if just one number does; else the step."""
    changing = {}
    for name in variables.get(steps[0].step, {}):
        values = [variables.get(step.step, {}).get(name) for step in steps]
        numeric = all(isinstance(value, (int, float)) for value in values)
        # LCLS-II's DAQ counts the steps in a variable of its own.
        if numeric and len(set(values)) > 1 and name != "step_value":
            changing[name] = np.array(values)
    return changing.popitem() if len(changing) == 1 else ("step", np.array([step.step for step in steps]))


def _mean_profiles(run: Run, steps: Sequence[Step]) -> Figure:
    result, numbers = run.result, np.array([step.step for step in steps])
    totals = np.zeros((len(steps), len(result.time_fs)))
    for rows, block in power_blocks(result, run.good & np.isin(result["step"], numbers)):
        places = numbers.searchsorted(result["step"][rows])
        for place in np.unique(places):
            totals[place] += block[places == place].sum(0, dtype=float)
    power_gw = totals / [[np.nan if step.numbers.pulses is None else step.usable] for step in steps]
    figure, ax = panel()
    if len(steps) > MOST_LINES:
        draw_profiles(ax, result.time_fs, numbers, power_gw, "step")
    else:
        colours = colormaps["viridis"](np.linspace(0, 0.9, len(steps)))
        for number, own_gw, colour in zip(numbers, power_gw, colours):
            if np.isfinite(own_gw).all():
                ax.plot(result.time_fs, own_gw, color=colour, label=f"step {number}")
        ax.set(ylabel="X-ray power (GW)")
        ax.legend(fontsize="small")
    frame_time_axis(ax, run, power_gw)
    return figure
