"""The plots of a run as a whole, by their titles. Each is one panel, so that a phone can stack them."""

from __future__ import annotations

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...core.head import time_label
from ...core.sampling import subsample
from ...core.status import Status
from ..clock import local_time
from ..durations import Durations, power_blocks
from ..gas_monitor import Comparison
from ..plots import MOST_DOTS, by_pulse, draw_line, histograms, panel, scatter_against_monitor
from .run import Run

SHOWN_PROFILES, SINGLE_PROFILES, TREND_POINTS, FEWEST_PER_POINT = 200, 8, 60, 25
MARGIN_FS = 5


def pulses(run: Run) -> dict[str, Figure]:
    result, figures = run.result, {}
    figures["Energy of each pulse"], ax = panel()
    histograms(ax, by_pulse(result["pulse_energy_uj"][run.good]), "pulse energy (µJ), all usable shots")
    if run.paired.any():
        figures["Pulse 2 against pulse 1"], ax = panel()
        first, second = subsample(result["pulse_energy_uj"][run.good], MOST_DOTS).T[:2]
        ax.plot(first, second, ".", markersize=3)
        ax.set(xlabel="pulse 1 (µJ)", ylabel="pulse 2 (µJ)")
        if ratio := run.verdict.numbers.ratio:
            ax.axline((0, 0), slope=ratio.value, color="C3", linewidth=1, label=f"ratio of means: {ratio}")
            ax.legend(loc="upper left", fontsize="small")
        figures["Delay, where both pulses show"], ax = panel()
        histograms(ax, {"": result["delay_fs"][run.paired]}, "delay (fs)")
    elif run.lasing.any():
        figures["Time of the pulse"], ax = panel()
        histograms(ax, {"": result["pulse_time_fs"][run.found]}, time_label(result.head))
        figures["Width of the pulse"], ax = panel()
        histograms(ax, {"": result["pulse_fwhm_fs"][run.found]}, "FWHM (fs)")
    return figures


def profiles(run: Run) -> dict[str, Figure]:
    good, time_fs, figures = run.good, run.result.time_fs, {}
    shown, total, blocks = subsample(np.flatnonzero(good), SHOWN_PROFILES), np.zeros(len(time_fs)), []
    for rows, block in power_blocks(run.result, good):
        total += block.sum(0, dtype=float)
        blocks.append(block[np.isin(rows, shown)])
    power = np.concatenate(blocks)
    figures["Mean, and a few single shots"], mean = panel()
    mean.plot(time_fs, subsample(power, SINGLE_PROFILES).T, color="grey", linewidth=0.5)
    mean.plot(time_fs, total / good.sum(), linewidth=2.5)
    mean.set(ylabel="X-ray power (GW)")
    figures[f"{len(shown)} shots from all along the run"], each = panel()
    draw_profiles(each, time_fs, np.arange(len(shown)), power, "shot")
    for ax in (mean, each):
        frame_time_axis(ax, run, power)
    return figures


def draw_profiles(ax: Axes, time_fs: np.ndarray, at: np.ndarray, power_gw: np.ndarray, label: str) -> None:
    peak_gw = max(np.nanquantile(power_gw, 0.998), 1e-6)
    ax.figure.colorbar(ax.pcolormesh(time_fs, at, power_gw, vmin=0, vmax=peak_gw), label="X-ray power (GW)")
    ax.set(ylabel=label)
    ax.locator_params(axis="y", integer=True)


def frame_time_axis(ax: Axes, run: Run, power_gw: np.ndarray) -> None:
    """To the masks, outside which these profiles (shots, bins) are 0."""
    masked = np.nan_to_num(power_gw).any(0)
    time_fs = run.result.time_fs[masked] if masked.any() else run.result.time_fs
    ax.set(xlabel=time_label(run.result.head), xlim=(time_fs[0] - MARGIN_FS, time_fs[-1] + MARGIN_FS))


def durations(run: Run, found: Durations) -> dict[str, Figure]:
    label, each, figures = "10% to 90% of the energy (fs)", {"as measured": found.measured_fs}, {}
    if found.corrected_fs is not None:
        each[f"less a resolution of {found.resolution_fs:g} fs"] = found.corrected_fs
    figures["Duration of the shots that lase"], ax = panel()
    histograms(ax, each, label)
    figures["Duration against energy"], ax = panel()
    shown = subsample(np.arange(len(found.rows)), MOST_DOTS)
    ax.plot(run.result["total_energy_uj"][found.rows[shown]], found.measured_fs[shown], ".", markersize=3)
    ax.set(xlabel="energy of the shot (µJ)", ylabel=label)
    return figures


def gas_monitor(run: Run, found: Comparison) -> Figure:
    figure, ax = panel()
    scatter_against_monitor(
        ax, *(run.result[name][run.good][found.kept] for name in ("gem_uj", "total_energy_uj"))
    )
    if found.slope and found.intercept_uj:
        slope, intercept_uj = found.slope.value, found.intercept_uj.value
        draw_line(ax, slope, intercept_uj, f"slope {slope:.2f}, intercept {intercept_uj:.1f} µJ")
    ax.legend(loc="upper left", fontsize="small")
    return figure


def history(run: Run) -> dict[str, Figure]:
    """Each point is of as many frames, however few of the events have one."""
    result, figures = run.result, {}
    framed = result["status"] != Status.NO_FRAME
    if not framed.any():
        return {}
    points = int(np.clip(framed.sum() // FEWEST_PER_POINT, 1, TREND_POINTS))
    stretch = (np.cumsum(framed) - 1) * points // framed.sum()

    def means(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        chosen = chosen & np.isfinite(values)
        counts = np.bincount(stretch[chosen], minlength=points)
        return np.bincount(stretch[chosen], values[chosen], points) / np.where(counts, counts, np.nan)

    def medians(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        chosen = chosen & np.isfinite(values)
        parts = np.split(values[chosen], stretch[chosen].searchsorted(range(1, points)))
        return np.array([np.median(part) if len(part) else np.nan for part in parts])

    when = np.arange(len(framed)) if run.seconds is None else run.seconds
    at, span = means(when, framed), (float(np.nanmin(when)), float(np.nanmax(when)))

    def draw(title: str, label: str, series: dict[str, np.ndarray]) -> Axes:
        figures[title], ax = panel()
        unit = _history_axis(ax, span, clock=run.seconds is not None)
        for name, values in series.items():
            ax.plot(at / unit, values, ".-", label=name)
        if len(series) > 1:
            ax.set_ymargin(0.3)
            ax.legend(loc="upper center", ncols=2, fontsize="small")
        ax.set(ylabel=label)
        return ax

    if run.good.any():
        series = {name: means(each, run.good) for name, each in by_pulse(result["pulse_energy_uj"]).items()}
        if monitor := run.verdict.gas_monitor:
            sound = run.good.copy()
            sound[run.good] = monitor.kept
            if len(series) > 1:
                series["their sum"] = means(result["total_energy_uj"], run.good)
            series["gas monitor"] = means(result["gem_uj"], sound)
        draw("Energy", "mean energy (µJ)", series)
    if run.paired.any():
        draw("Delay", "median delay (fs)", {"": medians(result["delay_fs"], run.paired)})
    elif np.isfinite(result["duration_fs"][run.lasing]).any():
        draw("Duration", "median duration (fs)", {"": medians(result["duration_fs"], run.lasing)})
    draw("Usable frames", "usable (%)", {"": 100 * means(run.good, framed)}).set_ylim(-3, 103)
    return figures


def _history_axis(ax: Axes, span: tuple[float, float], clock: bool) -> float:
    """Returns the axis's unit, in seconds or in events."""
    first, last = span[0], max(span[1], span[0] + 1)
    if not clock:
        ax.set(xlabel="event", xlim=(first, last))
        ax.locator_params(axis="x", nbins=4, integer=True)
        return 1
    start = local_time(first)
    form = "%H:%M:%S" if last - first < 600 else "%H:%M" if last - first < 86_400 else "%d %b %Hh"
    ax.xaxis.set_major_locator(dates.AutoDateLocator(start.tzinfo, minticks=1, maxticks=5))
    ax.xaxis.set_major_formatter(dates.DateFormatter(form, start.tzinfo))
    ax.set(xlabel=f"clock time ({start:%Z}), from {start:%Y-%m-%d}")
    ax.set_xlim(first / dates.SEC_PER_DAY, last / dates.SEC_PER_DAY)
    return dates.SEC_PER_DAY
