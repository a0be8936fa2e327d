"""A first look at a result."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...core.figure import row_of_panels
from ...core.head import time_label
from ...core.sampling import subsample
from ...files.loading import Result
from ..numbers import Estimate, detect
from ..plots import by_pulse, histograms, say_empty
from ..verdict import BAD, DOUBTFUL, GOOD, Step, Verdict, judge
from .labels import status_names

MOST_PROFILES, MOST_STEPS, SINGLE_SHOTS = 2000, 6, 5
INKS = {GOOD: "black", DOUBTFUL: "darkgoldenrod", BAD: "firebrick"}
STEP_COUNTER = "step_value"  # LCLS-II's DAQ records it among the variables of a scan


def overview(result: Result, figure: Figure | None) -> Figure:
    verdict, usable = judge(result), int(result.good.sum())
    figure, axes = row_of_panels(3 if usable else 2, figure)
    if not usable:
        _statuses(axes[0], result)
        _status_history(axes[1], result)
    elif verdict.steps:
        _scan(axes, result, verdict.steps)
    else:
        _one_step(axes, result, verdict)
    title = f"{verdict.headline}\n{usable:,} of {result.n_shots:,} shots are usable"
    title += ", and may be biased" * (verdict.level == BAD and usable > 0)
    title += " (simulated)" * bool(result.about.get("simulated"))
    figure.suptitle(title, color=INKS[verdict.level], parse_math=False)
    return figure


def _one_step(axes: np.ndarray, result: Result, verdict: Verdict) -> None:
    good = result.good
    rows = subsample(np.flatnonzero(good), MOST_PROFILES)
    power_gw = result.take("power_gw", rows)
    singles = axes[0].plot(result.time_fs, subsample(power_gw, SINGLE_SHOTS).T, color="0.75", linewidth=0.7)
    singles[0].set_label("single shots")
    axes[0].plot(result.time_fs, power_gw.mean(0), color="black", label=f"mean of {len(rows):,}")
    if "bunch_power_gw" in result:
        for number, each in enumerate(result.take("bunch_power_gw", rows).mean(0), 1):
            axes[0].plot(result.time_fs, each, "--", label=f"bunch {number}")
    _label_power(axes[0], result)
    histograms(axes[1], by_pulse(result["pulse_energy_uj"][good]), "pulse energy (µJ)")
    if not (verdict.numbers.delay_fs or verdict.numbers.duration_fs):
        return _statuses(axes[2], result)
    seen = detect({n: result[n][good] for n in ("pulse_count", "pulse_energy_uj", "pulse_energy_err_uj")})
    if verdict.numbers.delay_fs:
        histograms(axes[2], {"": result["delay_fs"][good][seen.paired]}, "delay (fs), where both pulses show")
    else:
        histograms(axes[2], {"": result["duration_fs"][good][seen.lasing]}, "duration (fs), where it lases")


def _scan(axes: np.ndarray, result: Result, steps: Sequence[Step]) -> None:
    """Steps that have no numbers in the verdict, as most of their shots are flagged, are left out."""
    label, places = _scan_axis(result, [each.step for each in steps])
    trusted = [(each, place) for each, place in zip(steps, places) if each.numbers.pulses is not None]
    drawn = subsample(trusted or [pair for pair in zip(steps, places) if pair[0].usable], MOST_STEPS)
    for (step, place), colour in zip(drawn, colormaps["viridis"](np.linspace(0, 0.9, len(drawn)))):
        rows = subsample(np.flatnonzero(result.good & (result["step"] == step.step)), MOST_PROFILES // 2)
        axes[0].plot(
            result.time_fs, result.take("power_gw", rows).mean(0), color=colour, label=f"{place:.6g}"
        )
    _label_power(axes[0], result, "mean power", label)

    def against_scan(ax: Axes, estimates: list[Estimate | None], name: str) -> None:
        if found := [(place, one.value, one.error) for (_, place), one in zip(trusted, estimates) if one]:
            x, y, error = np.transpose(found)
            ax.errorbar(x, y, error, fmt="o", markersize=4, capsize=2, label=name)

    for pulse in range(result.pulses):
        against_scan(axes[1], [each.numbers.energy_uj[pulse] for each, _ in trusted], f"pulse {pulse + 1}")
    name = "delay" if any(each.numbers.delay_fs for each in steps) else "duration"
    against_scan(axes[2], [getattr(each.numbers, f"{name}_fs") for each, _ in trusted], name)
    for ax, quantity in zip(axes[1:], ("mean pulse energy (µJ)", f"median {name} (fs)")):
        ax.set_xlabel(label, parse_math=False)
        ax.set_ylabel(quantity)
        if not ax.containers:
            say_empty(ax, "no step has enough shots\nthat lase to say")
        elif label == "step":
            ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if axes[1].containers:
        axes[1].axhline(0, color="0.75", linewidth=0.7)  # from zero, so that noise does not pass for a trend
        axes[1].legend(fontsize="small")


def _scan_axis(result: Result, steps: list[int]) -> tuple[str, list[float]]:
    """The first scan variable that is a number and changes, and else the step."""
    variables = {each["step"]: each["variables"] for each in result.about["steps"]}
    for name in variables.get(steps[0], ()):
        values = [variables.get(step, {}).get(name) for step in steps]
        is_number = all(isinstance(value, (int, float)) for value in values)
        if is_number and len(set(values)) > 1 and name != STEP_COUNTER:
            return name, values
    return "step", [float(step) for step in steps]


def _label_power(ax: Axes, result: Result, quantity: str = "power", legend: str = "") -> None:
    ax.set(xlabel=time_label(result.head), ylabel=f"{quantity} (GW)")
    ax.legend(fontsize="small", title=legend, title_fontsize="small").get_title().set_parse_math(False)


def _statuses(ax: Axes, result: Result) -> None:
    places, names = status_names(result)
    ax.bar_label(ax.barh(names, np.bincount(places), height=0.6, color="0.6"), fmt="%d", padding=2)
    ax.set(xlabel="shots", ylim=(max(len(names), 4) - 0.5, -0.5))
    ax.margins(x=0.2)


def _status_history(ax: Axes, result: Result) -> None:
    places, names = status_names(result)
    rows = subsample(np.arange(result.n_shots), MOST_PROFILES)
    ax.plot(rows, places[rows], "|", color="0.4")
    ax.set_yticks(range(len(names)), names)
    ax.set(xlabel="row", ylim=(max(len(names), 4) - 0.5, -0.5))
