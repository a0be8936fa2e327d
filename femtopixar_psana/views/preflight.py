"""Looks at the first events of a run, and says whether it can be analysed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from scipy import ndimage, stats

from ..analysis.analyzer import Analyzer
from ..analysis.segments import ADAPTED, FLAGGED, explain
from ..analysis.whole_run import JudgedRun, judge_in_memory
from ..core.formatting import format_values
from ..core.shot import Shot
from ..core.status import ADVICE, WITHOUT_BUNCH, Rejected, Status
from ..imaging.bunch import find_bunch
from ..imaging.dark import Dark
from ..imaging.islands import count_islands
from ..methods.common.interface import Model
from .losses import BAD_LOSS, DOUBTFUL_LOSS, count_statuses, main_loss

OK, WARNING, PROBLEM = "ok", "WARNING", "PROBLEM"
LAGS = range(-4, 5)
FEWEST_FOR_LAG, LAG_SIGMAS, TREND_SHOTS = 30, 4.0, 21
MODEL_SECONDS = 3.0  # for a method that is slow
NOTABLE_SHARE = 0.02


@dataclass(frozen=True)
class Finding:
    level: str
    topic: str
    text: str


def inspect_run(shots: Iterable[Shot], dark: Dark | None, model: Model | None) -> Iterator[Finding]:
    """Without a dark, each frame's own background stands in for it."""
    values = []
    counts: Counter[Status] = Counter()
    islands: Counter[int] = Counter()

    def measurable() -> Iterator[Shot]:
        last_frame = -1
        for shot in shots:
            status, light, peak = Status.OK, np.nan, np.nan
            try:
                bunch = find_bunch(shot if dark else replace(shot, dark_subtracted=True), dark)
                before, last_frame = last_frame, shot.frame_checksum
                if last_frame == before:
                    raise Rejected(Status.REPEATED_FRAME)
                light, peak = float(bunch.counts.sum()), float(bunch.counts.max())
                islands[count_islands(bunch.signal)] += 1
            except Rejected as rejected:
                status = rejected.status
            counts[status] += 1
            values.append((shot.fs_per_px, shot.mev_per_px, shot.charge_pc, shot.gem_uj, light, peak))
            if status == Status.OK and (dark or shot.dark_subtracted):
                yield shot

    bunches, records = measurable(), []
    if model:
        analyzer, seconds = Analyzer(model, dark), model.cpu_seconds_per_shot()
        records = list(
            analyzer.records(islice(bunches, int(MODEL_SECONDS / seconds) + 1 if seconds else None))
        )
    for _ in bunches:
        pass
    if not values:
        yield Finding(PROBLEM, "events", "there are none; check that the DAQ was running")
        return
    fs_per_px, mev_per_px, charge_pc, gem_uj, lights, peaks = np.array(values).T
    yield from _frames(counts, peaks, dark)
    if counts[Status.OK]:
        scales = (_median(each[np.isfinite(lights)]) for each in (fs_per_px, mev_per_px, charge_pc))
        yield Finding(OK, "calibration", "{:.3g} fs and {:.3g} MeV a pixel; {:.0f} pC".format(*scales))
        ((bunches_seen, frames),) = islands.most_common(1)
        if bunches_seen > 1:
            yield Finding(OK, "bunches", f"{bunches_seen} apart, on {frames} of {counts[Status.OK]} frames")
        yield lag_finding(lights, charge_pc)
    if np.isfinite(gem_uj).any():
        yield Finding(
            OK, "gas monitor", f"{_median(gem_uj):.1f} uJ, on {np.isfinite(gem_uj).mean():.0%} of the events"
        )
    else:
        yield Finding(
            WARNING, "gas monitor", "no readings, so results go unchecked; name one with --use gem=NAME"
        )
    if model and records:
        yield Finding(OK, "model's mode", model.mode)
        yield from _model_findings(judge_in_memory(analyzer, records))


def lag_finding(light: np.ndarray, charge_pc: np.ndarray) -> Finding:
    """The screen's light and the dump's charge measure the same jitter, if they are of the same shot."""
    light, charge_pc = _jitter(light), _jitter(charge_pc)
    found = {}
    for lag in LAGS:
        shifted = np.pad(charge_pc, LAGS[-1], constant_values=np.nan)[LAGS[-1] + lag :][: len(light)]
        both = np.isfinite(light + shifted)
        if both.sum() >= FEWEST_FOR_LAG and np.ptp(shifted[both]) and np.ptp(light[both]):
            r = float(stats.spearmanr(light[both], shifted[both])[0])
            found[lag] = np.arctanh(min(r, 0.9999)) * np.sqrt(both.sum() - 3), r
    lag = max(found, key=found.__getitem__, default=0)
    sigmas, r = found.get(lag, (0.0, 0.0))
    if sigmas < LAG_SIGMAS or (lag and sigmas - found.get(0, (0.0,))[0] < LAG_SIGMAS):
        text = "cannot tell: light and charge show too little common jitter; try more --max-shots"
        return Finding(WARNING, "same shot", text)
    if lag == 0:
        return Finding(OK, "same shot", f"light follows the charge of its own event (r = {r:.2f})")
    return Finding(
        PROBLEM,
        "same shot",
        f"light follows the charge of {abs(lag)} event(s) {'later' if lag > 0 else 'earlier'} (r = "
        f"{r:.2f}), so "
        f"frames get another shot's timestamp; pass --use lag={-lag} (added to any lag given), "
        "and have the camera's timing set right",
    )


def _frames(counts: Counter[Status], peaks: np.ndarray, dark: Dark | None) -> Iterator[Finding]:
    events = sum(counts.values())
    frames = events - counts[Status.NO_FRAME]
    level, remedy = (OK, "") if frames else (PROBLEM, "; check that the camera is triggered and recorded")
    yield Finding(level, "frames", f"on {frames} of {events} events ({frames / events:.0%}){remedy}")
    bunches = sum(count for status, count in counts.items() if status not in WITHOUT_BUNCH)
    for status, count in counts.most_common():
        if status not in (Status.OK, Status.NO_FRAME):
            share = count / (frames if status == Status.NO_BUNCH else bunches)
            fatal = not bunches if status == Status.NO_BUNCH else share >= BAD_LOSS or not counts[Status.OK]
            level = PROBLEM if fatal else WARNING if share >= NOTABLE_SHARE else OK
            yield Finding(level, status.label, f"{count} frames ({share:.0%}): {ADVICE[status]}")
    if counts[Status.OK]:
        saturated = counts[Status.SATURATED] or "no"
        yield Finding(
            OK, "brightness", f"{saturated} frames saturate; the usual peak is {_median(peaks):.0f} counts"
        )
        if dark:
            yield Finding(OK, "dark", f"covers the camera region ({dark.source or 'no source recorded'})")


def _model_findings(run: JudgedRun) -> Iterator[Finding]:
    """What `analyze` would make of these shots."""
    rows, adapted = run.rows(), [segment for segment in run.segments if segment.outcome == ADAPTED]
    for segment in adapted:
        yield Finding(OK, "adapting", f"step {segment.step}: {explain(segment.described())}")
    loss, reason = main_loss(count_statuses(rows["status"]))
    if loss >= DOUBTFUL_LOSS:
        flagged = [segment for segment in run.segments if segment.outcome == FLAGGED]
        level, verb = (PROBLEM, "cannot serve this run") if loss >= BAD_LOSS else (WARNING, "serves in part")
        yield Finding(level, "model", f"{verb}: it flags {loss:.0%} of {len(rows)} bunches; {reason}")
        if flagged:
            longest = max(flagged, key=lambda segment: segment.bunches)
            yield Finding(WARNING, "adapting", f"step {longest.step}: {longest.reason}")
        return
    good = rows[rows["status"] == Status.OK]
    energies = format_values(good["pulse_energy_uj"].mean(0))
    delays_fs = good["delay_fs"][good["pulse_count"] >= 2]
    delay = f", {np.median(delays_fs):.1f} fs apart" if len(delays_fs) else ""
    verb = "would be adapted, and then fit" if adapted else "fits"
    yield Finding(OK, "model", f"{verb} {len(good)} of {len(rows)} bunches: {energies} uJ on average{delay}")
    if len(durations_fs := good["duration_fs"][good["pulse_count"] > 0]):
        yield Finding(
            OK, "duration", f"{np.median(durations_fs):.1f} fs from 10% to 90%, time resolution included"
        )


def _jitter(values: np.ndarray) -> np.ndarray:
    """Less the slow drift, which is alike at every lag."""
    finite, jitter = np.isfinite(values), values.copy()
    jitter[finite] -= ndimage.uniform_filter1d(values[finite], TREND_SHOTS) if np.ptp(values[finite]) else 0
    return jitter


def _median(values: np.ndarray) -> float:
    return float(np.median(values[np.isfinite(values)]))
