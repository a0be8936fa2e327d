"""Puts the report's sections together."""

from __future__ import annotations

import json
from html import escape
from pathlib import Path
from string import Template

import numpy as np

from ...analysis.segments import ADAPTED, FITS, explain
from ...core.formatting import format_values
from ...core.head import NEGATIVE, POSITIVE, UNKNOWN
from ...core.sampling import subsample
from ...core.status import ADVICE, Status
from ...files.loading import Result
from ..clock import format_time
from ..durations import durations_of
from ..evidence import evidence_of
from ..gas_monitor import AGREES
from ..losses import count_statuses
from ..numbers import FEWEST_SHOTS
from ..verdict import COLOURS
from . import figures, markup
from .markup import paragraphs, plots, section, table
from .run import Run
from .scan import MOST_LISTED, scan_markup, step_name, variables_by_step
from .shots import Frames, shots_markup

UNRELIABLE = "Unreliable: these plots show only the shots that are left, which may be few or unlike the rest."
TOO_FEW_TO_COMPARE = "Not compared, as too few of the shots are usable."
EMPTY_MASK = "Noise where the model looks for a pulse that is not there lengthens some weak shots."
ORDER = {
    NEGATIVE: "Pulse 1 is on the left of the time axis, toward the head, so it reaches the sample first.",
    POSITIVE: "Pulse 1 is on the left of the time axis, toward the tail, so it reaches the sample last.",
    UNKNOWN: "Pulse 1 is on the left of the time axis. Which pulse reaches the sample first is not known; "
    "--use head=negative or positive records it.",
}
HOLDS = {True: "holds", False: "fails", None: ""}


def report_page(run: Run, frames: Frames, resolution_fs: float | None = None) -> str:
    """`resolution_fs` is the XTCAV's rms time resolution, to take out of durations."""
    result, verdict, usable = run.result, run.verdict, bool(run.good.any())
    durations = durations_of(result, run.lasing, resolution_fs)
    caveat = paragraphs(UNRELIABLE * (usable and not run.reliable), kind="unreliable")
    power = (figures.profiles(run) if usable else {}) | (
        figures.durations(run, durations) if len(durations.rows) else {}
    )
    one_duration = run.reliable and (verdict.numbers.duration_fs or not verdict.steps)
    sections = [
        section("steps", "Each step of the scan", scan_markup(run)),
        section(
            "pulses",
            "Pulses",
            caveat,
            paragraphs(ORDER[result.head] * bool(run.paired.any())),
            plots(figures.pulses(run) if usable else {}),
        ),
        section(
            "power",
            "Power and duration",
            caveat,
            paragraphs(*durations.sentences() if one_duration else ()),
            paragraphs(EMPTY_MASK * bool(run.lasing.any() and not run.found.any(0).all())),
            plots(power),
        ),
        section("evidence", "Evidence from your own data", caveat, _evidence(run)),
        section("history", "Over the run", caveat, plots(figures.history(run))),
        section("shots", "Single shots", shots_markup(run, frames)),
        section("losses", "Events lost", _losses(result) or paragraphs("None.")),
        section("segments", "The model against the run", _segments(run), paragraphs(_noise(result))),
    ]
    return Template(Path(__file__).with_name("report.html").read_text("utf-8")).substitute(
        title=escape(result.about["source"]),
        when=paragraphs(_when(run)),
        level=verdict.level,
        colour=COLOURS[verdict.level],
        headline=escape(verdict.headline),
        sentences=markup.items(verdict.sentences),
        simulated=paragraphs("These data are simulated." * result.about["simulated"], kind="simulated"),
        sections="\n".join(sections),
        provenance=table(_provenance(result), ("item", "value")),
    )


def _when(run: Run) -> str:
    if run.seconds is None:
        return ""
    return f"From {format_time(np.nanmin(run.seconds))} to {format_time(np.nanmax(run.seconds))}."


def _evidence(run: Run) -> str:
    title = "Against the gas monitor"
    if monitor := run.verdict.gas_monitor:
        holds = HOLDS[monitor.outcome == AGREES]
        first = markup.card(title, figures.gas_monitor(run, monitor), monitor.sentence(), kind=holds)
    else:
        first = markup.card(title, None, run.verdict.remarks[-1] if run.reliable else TOO_FEW_TO_COMPARE)
    others = (
        markup.card(each.title, each.figure, " ".join(each.sentences), kind=HOLDS[each.holds])
        for each in evidence_of(run.result)
    )
    return markup.grid([first, *others])


def _losses(result: Result) -> str:
    lines = [
        (status.label, f"{count:,}", f"{count / len(result['status']):.1%}", ADVICE[status])
        for status, count in count_statuses(result["status"]).most_common()
        if status != Status.OK
    ]
    return table(lines, ("reason", "events", "share", "what it means, and what to do"))


def _segments(run: Run) -> str:
    result, variables = run.result, variables_by_step(run)
    if not (segments := result.segments):
        return paragraphs("The run was not tested as a whole.")
    errors_uj, lines = result["pulse_energy_err_uj"], []
    for segment in subsample(segments, MOST_LISTED):
        rows, step = slice(*segment["rows"]), segment["step"]
        kept = errors_uj[rows][run.good[rows] & (result["step"][rows] == step)]
        floor_uj = segment.get("noise_floor_uj", result.about["model"]["noise_floor_uj"])
        lines.append(
            (
                step_name(step, variables[step]),
                f"{rows.start} to {rows.stop - 1}",
                f"{len(kept):,} of {segment['bunches']:,}",
                format_values(np.median(kept, axis=0)) if len(kept) else "",
                format_values(floor_uj or ()) if len(kept) else "",
                _outcome(segment, len(kept)),
            )
        )
    fewer = f"Of {len(segments):,} stretches, {len(lines)} are shown." * (len(lines) < len(segments))
    header = "step", "rows", "bunches kept", "error bar (µJ)", "noise floor (µJ)", "model"
    return paragraphs(fewer) + table(lines, header)


def _outcome(segment: dict, kept: int) -> str:
    if segment["outcome"] != FITS:
        return f"{segment['outcome']}: {explain(segment)}"
    return FITS if kept >= FEWEST_SHOTS else "too few usable shots to test it"


def _noise(result: Result) -> str:
    floor_uj, errors_uj = result.about["model"]["noise_floor_uj"], result["pulse_energy_err_uj"][result.good]
    text = "The model had too few lasing-off shots to measure its noise floor."
    if any(segment["outcome"] == ADAPTED for segment in result.segments):
        text = "Each adapted model has a noise floor of its own; the table gives those that are measured."
    elif floor_uj:
        text = f"On unseen lasing-off shots, the model finds pulses of {format_values(floor_uj)} µJ rms."
    if len(errors_uj):
        text += f" In this run the median error bar is {format_values(np.median(errors_uj, axis=0))} µJ."
    return text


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
