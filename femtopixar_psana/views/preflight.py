"""Looks at the first events of a run, and says whether it can be analysed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import ndimage, stats

from ..analysis.segments import ADAPTED, FLAGGED, explain
from ..core.shot import Shot
from ..core.status import ADVICE, Rejected, Status
from ..imaging.bunch import find_bunch
from ..imaging.dark import Dark
from ..imaging.islands import count_islands
from ..imaging.median_dark import DARK_FRAMES, dropped_shots
from . import run_kind
from .losses import BAD_LOSS, DOUBTFUL_LOSS, count_bunches, count_statuses, main_loss
from .verdict import BAD, DOUBTFUL, GOOD, Verdict, judge, segments_of
from .wording import percent

if TYPE_CHECKING:
    from ..methods.common.interface import Model

OK, WARNING, PROBLEM = "ok", "WARNING", "PROBLEM"
LEVELS = {GOOD: OK, DOUBTFUL: WARNING, BAD: PROBLEM}
KIND, SAME_SHOT, VERDICT = "kind of run", "same shot", "verdict"
LAGS = range(-4, 5)
FEWEST_FOR_LAG, LAG_SIGMAS, TREND_SHOTS = 30, 4.0, 21
NOTABLE_SHARE = 0.02
DARK_SHARE = 0.99  # of the frames; a stray hit may pass for a bunch


@dataclass(frozen=True)
class Finding:
    level: str
    topic: str
    text: str


class _Survey:
    """What the events show without a model. With no dark, each frame's own background stands in for it."""

    def __init__(self, dark: Dark | None) -> None:
        self.counts: Counter[Status] = Counter()
        self.islands: Counter[int] = Counter()
        self.values: list[tuple[float, ...]] = []
        self.empty_frames = self.empty_with_charge = 0
        self._dark, self._last_frame = dark, -1

    def bunches(self, shots: Iterable[Shot]) -> Iterator[Shot]:
        """Notes every shot, and passes on those that a model can measure."""
        for shot in shots:
            status, picture = Status.OK, (np.nan,) * 3
            try:
                picture = self._measure(shot)
            except Rejected as rejected:
                status = rejected.status
                # Without beam, a shot is flagged for its charge before its frame is looked at.
                if status == Status.NO_BUNCH or (status != Status.BAD_FRAME and dropped_shots([shot])):
                    self.empty_frames += 1
                    self.empty_with_charge += status == Status.NO_BUNCH
            self.counts[status] += 1
            self.values.append(
                (status, shot.fs_per_px, shot.mev_per_px, shot.charge_pc, shot.gem_uj, *picture)
            )
            if status == Status.OK and (self._dark or shot.dark_subtracted):
                yield shot

    def _measure(self, shot: Shot) -> tuple[float, float, float]:
        bunch = find_bunch(shot if self._dark else replace(shot, dark_subtracted=True), self._dark)
        before, self._last_frame = self._last_frame, shot.frame_checksum
        if self._last_frame == before:
            raise Rejected(Status.REPEATED_FRAME)
        self.islands[count_islands(bunch.signal)] += 1
        return float(bunch.counts.sum()), float(bunch.counts.max()), run_kind.slice_variance_mev2(bunch)


def inspect_run(shots: Iterable[Shot], dark: Dark | None, model: Model | None) -> Iterator[Finding]:
    """A run that has frames gets a finding on the topic `KIND`. Without a model, torch is not imported."""
    survey, trial = _Survey(dark), None
    bunches, counts = survey.bunches(shots), survey.counts
    if model:
        from .model_trial import try_model

        trial = try_model(model, dark, bunches, counts)
    for _ in bunches:
        pass
    if not counts:
        yield Finding(PROBLEM, "events", "there are none; check that the DAQ was running")
        return
    events = sum(counts.values())
    frames = events - counts[Status.NO_FRAME]
    level, remedy = (OK, "") if frames else (PROBLEM, "; check that the camera is triggered and recorded")
    yield Finding(level, "frames", f"on {frames} of {events} events ({percent(frames / events)}){remedy}")
    if frames and survey.empty_frames >= DARK_SHARE * frames:
        yield from _dark_run(survey, frames, analysing=model is not None)
        return
    status, fs_per_px, mev_per_px, charge_pc, gem_uj, lights, peaks, variances = np.array(survey.values).T
    yield from _flagged(counts, frames)
    if counts[Status.OK]:
        saturated = f"{counts[Status.SATURATED] or 'no'} frames saturate"
        yield Finding(OK, "brightness", f"{saturated}; the usual peak is {_median(peaks):.0f} counts")
        if dark:
            yield Finding(OK, "dark", f"covers the camera region ({dark.source or 'no source recorded'})")
        scales = (_median(each[np.isfinite(lights)]) for each in (fs_per_px, mev_per_px, charge_pc))
        yield Finding(OK, "calibration", "{:.3g} fs and {:.3g} MeV a pixel; {:.0f} pC".format(*scales))
        ((bunches_seen, showing),) = survey.islands.most_common(1)
        if bunches_seen > 1:
            yield Finding(OK, "bunches", f"{bunches_seen} apart, on {showing} of {counts[Status.OK]} frames")
        yield lag_finding(lights, charge_pc)
    if np.isfinite(gem_uj).any():
        share = percent(np.isfinite(gem_uj[status != Status.NO_FRAME]).sum() / max(frames, 1))
        yield Finding(OK, "gas monitor", f"{_median(gem_uj):.1f} uJ, with {share} of the frames")
    else:
        yield Finding(
            WARNING, "gas monitor", "no readings, so results go unchecked; name one with --use gem=NAME"
        )
    verdict = judge(trial.rows, trial.about) if trial else None
    if frames:
        with_beam = (charge_pc > 0) & (status != Status.NO_BUNCH)
        yield _kind(verdict, *run_kind.lasing_of(gem_uj[with_beam], variances[with_beam]))
    if model and trial and verdict:
        yield Finding(OK, "model's mode", model.mode)
        yield from _model_findings(trial.rows[: trial.tried], trial.about)
        yield Finding(LEVELS[verdict.level], VERDICT, verdict.plain())


def is_dark(findings: Iterable[Finding]) -> bool:
    return any(each.topic == KIND and each.text.startswith(run_kind.DARK) for each in findings)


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
        return Finding(WARNING, SAME_SHOT, text)
    if lag == 0:
        return Finding(OK, SAME_SHOT, f"light follows the charge of its own event (r = {r:.2f})")
    return Finding(
        PROBLEM,
        SAME_SHOT,
        f"light follows the charge of {abs(lag)} event(s) {'later' if lag > 0 else 'earlier'} (r = "
        f"{r:.2f}), so "
        f"frames get another shot's timestamp; pass --use lag={-lag} (added to any lag given), "
        "and have the camera's timing set right",
    )


def _dark_run(survey: _Survey, frames: int, analysing: bool) -> Iterator[Finding]:
    """It is a problem only if beam was expected: a model is given, or the dump measures a charge."""
    text = f"{run_kind.DARK}: no beam on {survey.empty_frames} of {frames} frames"
    few = f", though {DARK_FRAMES} frames make a better one" * (frames < DARK_FRAMES)
    yield Finding(OK, KIND, f"{text}; it can serve as `process --dark`, or for `femtopixar dark`{few}")
    if analysing or survey.empty_with_charge > frames / 2:
        why = "there is nothing to analyse" if analysing else "the dump measures a charge"
        yield Finding(PROBLEM, Status.NO_BUNCH.label, f"{why}, and {ADVICE[Status.NO_BUNCH]}")


def _flagged(counts: Counter[Status], frames: int) -> Iterator[Finding]:
    bunches, named = count_bunches(counts), False
    for status, count in counts.most_common():
        if status not in (Status.OK, Status.NO_FRAME):
            share = count / (frames if status == Status.NO_BUNCH else bunches)
            fatal = not bunches if status == Status.NO_BUNCH else share >= BAD_LOSS or not counts[Status.OK]
            level = PROBLEM if fatal else WARNING if share >= NOTABLE_SHARE else OK
            yield Finding(level, status.label, f"{count} frames ({percent(share)}): {ADVICE[status]}")
            named = named or fatal
    if (loss := main_loss(counts)[0]) >= BAD_LOSS and frames and not named:
        yield Finding(PROBLEM, "flagged", f"{percent(loss)} of the bunches, for these reasons together")


def _kind(verdict: Verdict | None, kind: str, grounds: str) -> Finding:
    """The gas monitor's word, unless a model sees lasing or the monitor cannot tell."""
    share = verdict.numbers.lasing_share if verdict else None
    if share:
        kind, grounds = run_kind.LASING, f"the model finds light on {percent(share)} of the shots"
    elif share == 0 and kind == run_kind.UNKNOWN:
        kind, grounds = run_kind.LASING_OFF, "there is beam, and the model finds no light above the noise"
    elif kind == run_kind.UNKNOWN and not verdict:
        grounds += "; a --model would tell"
    return Finding(WARNING if kind == run_kind.UNKNOWN else OK, KIND, f"{kind}: {grounds}")


def _model_findings(rows: np.ndarray, about: Mapping[str, Any]) -> Iterator[Finding]:
    """Of the bunches that the model was given."""
    segments = segments_of(about)
    adapted, flagged = ([s for s in segments if s["outcome"] == outcome] for outcome in (ADAPTED, FLAGGED))
    for segment in adapted:
        yield Finding(OK, "adapting", f"step {segment['step']}: {explain(segment)}")
    counts = count_statuses(rows["status"])
    (loss, reason), bunches = main_loss(counts), count_bunches(counts)
    if loss < DOUBTFUL_LOSS:
        verb = "would be adapted, and then fit" if adapted else "fits"
        yield Finding(OK, "model", f"{verb} {counts[Status.OK]} of {bunches} bunches")
        return
    level, verb = (PROBLEM, "cannot serve this run") if loss >= BAD_LOSS else (WARNING, "serves in part")
    yield Finding(level, "model", f"{verb}: it flags {percent(loss)} of {bunches} bunches; {reason}")
    if flagged:
        longest = max(flagged, key=lambda segment: segment["bunches"])
        yield Finding(WARNING, "adapting", f"step {longest['step']}: {longest['reason']}")


def _jitter(values: np.ndarray) -> np.ndarray:
    """Less the slow drift, which is alike at every lag."""
    finite, jitter = np.isfinite(values), values.copy()
    jitter[finite] -= ndimage.uniform_filter1d(values[finite], TREND_SHOTS) if np.ptp(values[finite]) else 0
    return jitter


def _median(values: np.ndarray) -> float:
    return float(np.median(values[np.isfinite(values)]))
