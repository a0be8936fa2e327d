"""A run's report: one HTML file that needs no network and no script."""

from __future__ import annotations

import base64
import io
import json
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from html import escape
from pathlib import Path
from string import Template

import numpy as np
from matplotlib.figure import Figure

from ..analysis.segments import ADAPTED, FITS, explain
from ..core.formatting import format_values
from ..core.sampling import subsample
from ..core.status import ADVICE, Status
from ..files.loading import Result
from .durations import Durations, durations_of, power_blocks
from .plots import against_gas_monitor, by_pulse, histograms, panels, say_empty
from .verdict import Verdict, clear_shots, count_statuses

SHOWN_PROFILES, TREND_POINTS, FEWEST_PER_POINT, SHOWN_DOTS = 200, 60, 25, 3000


def report_page(result: Result, verdict: Verdict, durations: Durations | None = None) -> str:
    counts = count_statuses(result["status"])
    durations = durations or durations_of(result)
    figures: dict[str, Callable[[Result], Figure]] = {}
    figures |= {"Pulses": _distributions, "Power": _profiles} if result.good.any() else {}
    figures |= {"Duration": partial(_durations, durations)} if len(durations.rows) else {}
    figures |= {"Over the run": _trends} if len(result.good) else {}
    losses = [
        (status.label, f"{count:,}", f"{count / len(result.good):.1%}", ADVICE[status])
        for status, count in counts.most_common()
        if status != Status.OK
    ]
    return Template(Path(__file__).with_name("report.html").read_text("utf-8")).substitute(
        title=escape(result.about["source"]),
        level=verdict.level,
        headline=escape(verdict.headline),
        sentences="".join(f"<li>{escape(sentence)}</li>" for sentence in verdict.sentences),
        simulated='<p class="simulated">These data are simulated.</p>' * result.about["simulated"],
        figures="".join(f"<h2>{name}</h2>{_image(draw(result), name)}" for name, draw in figures.items()),
        segments=_segments(result),
        noise=escape(_noise(result)),
        losses=_table(losses, ("reason", "events", "share", "what it means")) if losses else "<p>None.</p>",
        provenance=_table(_provenance(result), ("item", "value")),
    )


def _distributions(result: Result) -> Figure:
    figure, ((monitor, energy), (ratio, delay)) = panels(2, 2)
    figure.set_size_inches(11, 6.6)
    against_gas_monitor(
        monitor, result["gem_uj"][result.good], result["total_energy_uj"][result.good], "All pulses together"
    )
    histograms(energy, by_pulse(result["pulse_energy_uj"][result.good]), "pulse energy (µJ)")
    clear = clear_shots(result)
    if result["pulse_energy_uj"].shape[1] == 1:
        histograms(ratio, {"": result["pulse_time_fs"][clear, 0]}, "pulse time (fs)")
        histograms(delay, {"": result["pulse_fwhm_fs"][clear, 0]}, "pulse FWHM (fs)")
    else:
        histograms(
            ratio,
            {"": np.log2(result["pulse_ratio"][clear])},
            "second pulse's energy over the first's",
            (-4.0, 4.0),
        )
        if clear.any():
            ratio.set_xticks(range(-4, 5, 2), ["1/16", "1/4", "1", "4", "16"])
        histograms(delay, {"": result["delay_fs"][clear]}, "delay (fs)")
    energy.set_title("Each pulse")
    for ax in (ratio, delay):
        ax.set_title("Shots whose pulses all stand above the noise")
    return figure


def _profiles(result: Result) -> Figure:
    good, time_fs = result.good, result.time_fs
    shown, total, profiles = subsample(np.flatnonzero(good), SHOWN_PROFILES), np.zeros(len(time_fs)), []
    for rows, block in power_blocks(result, good):
        total += block.sum(0, dtype=float)
        profiles.append(block[np.isin(rows, shown)])
    power = np.concatenate(profiles)
    figure, ((mean, each),) = panels(1, 2)
    figure.set_size_inches(11, 3.6)
    mean.plot(time_fs, subsample(power, 8).T, color="grey", linewidth=0.5)
    mean.plot(time_fs, total / good.sum(), linewidth=2.5)
    mean.set(title="Mean, and a few single shots", ylabel="X-ray power (GW)")
    drawn = each.pcolormesh(
        time_fs, np.arange(len(shown)), power, vmin=0, vmax=max(np.quantile(power, 0.998), 1e-6)
    )
    each.set(title=f"{len(shown)} shots from all along the run", ylabel="shot")
    figure.colorbar(drawn, label="X-ray power (GW)")
    masked = time_fs[power.any(0)] if power.any() else time_fs
    for ax in (mean, each):
        ax.set(xlabel="time from the centre of charge (fs)", xlim=(masked[0] - 5, masked[-1] + 5))
    return figure


def _durations(durations: Durations, result: Result) -> Figure:
    figure, ((spread, against),) = panels(1, 2)
    figure.set_size_inches(11, 3.3)
    label, each = "10% to 90% of the energy (fs)", {"as measured": durations.measured_fs}
    if durations.corrected_fs is not None:
        each[f"less a resolution of {durations.resolution_fs:g} fs"] = durations.corrected_fs
    histograms(spread, each, label)
    shown = subsample(np.arange(len(durations.rows)), SHOWN_DOTS)
    against.plot(
        result["total_energy_uj"][durations.rows[shown]], durations.measured_fs[shown], ".", markersize=3
    )
    against.set(xlabel="energy of the shot (µJ)", ylabel=label)
    return figure


def _trends(result: Result) -> Figure:
    good, clear = result.good, clear_shots(result)
    points = int(np.clip(len(good) // FEWEST_PER_POINT, 1, TREND_POINTS))
    stretch = np.arange(len(good)) * points // len(good)

    def means(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        chosen = chosen & np.isfinite(values)
        counts = np.bincount(stretch[chosen], minlength=points)
        return np.bincount(stretch[chosen], values[chosen], points) / np.where(counts, counts, np.nan)

    figure, ((energy, timing, kept),) = panels(1, 3)
    figure.set_size_inches(11, 3.1)
    at, pulses = (np.arange(points) + 0.5) * len(good) / points, result["pulse_energy_uj"].shape[1]
    for name, values in (by_pulse(result["pulse_energy_uj"]) | {"gas monitor": result["gem_uj"]}).items():
        energy.plot(at, means(values, good), ".-", label=name)
    energy.legend(fontsize="small")
    timing.plot(at, means(result["delay_fs"] if pulses > 1 else result["pulse_time_fs"][:, 0], clear), ".-")
    kept.plot(at, 100 * means(good, np.ones_like(good)), ".-")
    for ax, label in (
        (energy, "mean energy (µJ)"),
        (timing, "mean delay (fs)" if pulses > 1 else "mean time (fs)"),
        (kept, "usable (%)"),
    ):
        ax.set(xlabel="event", ylabel=label, xlim=(0, len(good)))
        ax.locator_params(axis="x", nbins=4)
    kept.set_ylim(-3, 103)
    for ax, chosen in ((energy, good), (timing, clear)):
        if not chosen.any():
            ax.clear()
            say_empty(ax, "nothing to show")
    return figure


def _segments(result: Result) -> str:
    if not result.segments:
        return "<p>The run was not tested as a whole.</p>"
    variables = {step["step"]: step["variables"] for step in result.about["steps"]}
    errors_uj, lines = result["pulse_energy_err_uj"], []
    for segment in result.segments:
        rows, step = slice(*segment["rows"]), segment["step"]
        kept = errors_uj[rows][(result["status"][rows] == Status.OK) & (result["step"][rows] == step)]
        floor_uj = segment.get("noise_floor_uj", result.about["model"]["noise_floor_uj"])
        lines.append(
            (
                ", ".join([str(step), *(f"{name} = {value}" for name, value in variables[step].items())]),
                f"{rows.start} to {rows.stop - 1}",
                f"{len(kept):,} of {segment['bunches']:,}",
                format_values(np.median(kept, axis=0)) if len(kept) else "",
                format_values(floor_uj or ()) if len(kept) else "",
                FITS if segment["outcome"] == FITS else f"{segment['outcome']}: {explain(segment)}",
            )
        )
    return _table(lines, ("step", "rows", "bunches kept", "error bar (µJ)", "noise floor (µJ)", "model"))


def _noise(result: Result) -> str:
    floor_uj, errors_uj = result.about["model"]["noise_floor_uj"], result["pulse_energy_err_uj"][result.good]
    text = "The model had too few lasing-off shots to measure its noise floor."
    if any(segment["outcome"] == ADAPTED for segment in result.segments):
        text = "Each adapted model has a floor of its own; the table above gives those that are measured."
    elif floor_uj:
        text = f"On unseen lasing-off shots, the model finds pulses of {format_values(floor_uj)} µJ rms."
    return text + (
        f" In this run the median error bar is {format_values(np.median(errors_uj, axis=0))} µJ."
        if len(errors_uj)
        else ""
    )


def _provenance(result: Result) -> list[tuple[str, str]]:
    model = {
        f"model: {name}": value
        for name, value in result.about["model"].items()
        if name != "validation_losses"
    }
    items = (
        {"result": str(result.path)}
        | {name: v for name, v in result.about.items() if name not in ("model", "steps")}
        | model
    )
    return [
        (name, v if isinstance(v, str) else json.dumps(v, ensure_ascii=False))
        for name, v in items.items()
        if v != ""
    ]


def _image(figure: Figure, name: str) -> str:
    figure.savefig(picture := io.BytesIO(), format="png", dpi=110)
    encoded = base64.b64encode(picture.getvalue()).decode()
    return f'<img alt="Plots: {name}" src="data:image/png;base64,{encoded}">'


def _table(rows: Iterable[Sequence[str]], header: Sequence[str]) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{line(header, 'th')}{''.join(line(row, 'td') for row in rows)}</table>"
