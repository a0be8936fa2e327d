"""The one verdict on a run, which `check`, `analyze`, `report` and `monitor` all give.

    verdict = judge(load("run137.h5"))    # or judge(rows), for a structured array with JUDGED_COLUMNS
    verdict.level, verdict.headline       # GOOD, "Two pulses, 20.0 fs apart"
    verdict.numbers.delay_fs              # an Estimate, or None
    print(verdict.plain())

It needs neither torch nor matplotlib.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..analysis.segments import ADAPTED, FITS, FLAGGED
from ..core.status import WITHOUT_BUNCH, Status
from . import gas_monitor, wording
from .evidence_checks import failures_of
from .gas_monitor import Comparison
from .losses import BAD_LOSS, DOUBTFUL_LOSS, count_statuses, main_loss
from .numbers import FEWEST_SHOTS, Columns, Numbers, numbers_of
from .self_tests import injection_check, null_check

if TYPE_CHECKING:
    from ..files.loading import Result

__all__ = ["BAD", "DOUBTFUL", "GOOD", "JUDGED_COLUMNS", "Verdict", "count_statuses", "judge", "main_loss"]

GOOD, DOUBTFUL, BAD = "good", "doubtful", "bad"
COLOURS = {GOOD: "green", DOUBTFUL: "amber", BAD: "red"}
RARE_LASING = 0.1
JUDGED_COLUMNS = (
    "status",
    "pulse_count",
    "pulse_energy_uj",
    "pulse_energy_err_uj",
    "total_energy_uj",
    "total_energy_err_uj",
    "delay_fs",
    "duration_fs",
    "gem_uj",
)
# Those for flagged shots are in `core.status`.
REMEDIES = {
    "incomplete": "Restore the files, and analyse the run again.",
    "too few": f"It takes {FEWEST_SHOTS} usable shots: take a longer run, or read more of it.",
    "no lasing": "That is as it should be for a lasing-off run. Otherwise, ask whether the FEL was lasing.",
    "rare lasing": "If more should lase, have the FEL tuned. Select on `pulse_count` for times and widths.",
    "evidence": "Take a new lasing-off run, and train again.",
    gas_monitor.SCALE: "Check the monitor's calibration, and the XTCAV's dispersion and charge.",
    gas_monitor.OFFSET: "Check the monitor's pedestal with the beam off. If that is right, take a new "
    "lasing-off run and train again.",
    gas_monitor.UNCORRELATED: "Run `femtopixar check`, which tests whether camera and beam data are of the "
    "same shot.",
}


class Concern(NamedTuple):
    """A reason not to be green. `detail` ends with the remedy."""

    level: str
    headline: str
    detail: str


class Step(NamedTuple):
    step: int
    bunches: int
    usable: int
    numbers: Numbers


@dataclass(frozen=True, eq=False)
class Verdict:
    """`level` is GOOD, DOUBTFUL or BAD (green, amber or red), and `concerns` say why, the worst first.

    `numbers` holds None for all that is not so or not reliable, and so for everything under a red verdict.
    `answer` puts them into sentences, and `remarks` say what they rest on, the gas monitor last. `steps` is
    empty unless the run is a scan; each is judged by itself, so a sound step of a red run has its numbers.
    """

    level: str
    headline: str
    concerns: list[Concern] = field(default_factory=list)
    numbers: Numbers = field(default_factory=Numbers)
    answer: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    gas_monitor: Comparison | None = None

    @property
    def warnings(self) -> list[str]:
        """The concerns as sentences, to stand under the headline."""
        return [
            f"{each.headline}. {each.detail}" if number else each.detail
            for number, each in enumerate(self.concerns)
        ]

    @property
    def sentences(self) -> list[str]:
        """All that goes under the headline."""
        return [*self.warnings, *self.answer, *self.remarks]

    def plain(self) -> str:
        """A few lines for a terminal."""
        lines = [*self.warnings, *self.answer, *self.remarks[:1]]
        text = "\n  ".join([f"Verdict ({COLOURS[self.level]}): {self.headline}.", *lines])
        return text.replace("µ", "u").replace("±", "+-")


def judge(rows: Result | np.ndarray, about: Mapping[str, Any] | None = None) -> Verdict:
    """`rows` is a result, or a structured array with `JUDGED_COLUMNS`, and `step` to tell steps apart.

    `about` stands in for `Result.about` with an array. Any key may be missing; those read are `model` (a
    model's `info`), `scaled_to_gas_monitor`, `fault` and `steps`.
    """
    if isinstance(rows, np.ndarray):
        about, names = about or {}, rows.dtype.names or ()
    else:
        about, names = about or rows.about, tuple(rows)
    segments = segments_of(about)
    counts, good = count_statuses(rows["status"]), rows["status"] == Status.OK
    shots = {name: rows[name][good] for name in JUDGED_COLUMNS}
    concerns = _of_reading(counts, about.get("fault"))
    remarks = [wording.usable(counts), *_of_model(segments)]
    zero_error_uj, zero_remarks = _zero_level(about.get("model", {}), segments)
    steps = _steps(rows, shots, zero_error_uj) if "step" in names else []
    if any(each.level == BAD for each in concerns):
        remarks += ["No numbers are given: those of the shots that are left may be biased."] * bool(
            good.any()
        )
        return Verdict(BAD, concerns[0].headline, concerns, remarks=remarks, steps=steps)
    if good.sum() < FEWEST_SHOTS:
        concerns.insert(0, Concern(DOUBTFUL, "Too few shots to say", REMEDIES["too few"]))
        return Verdict(DOUBTFUL, concerns[0].headline, concerns, remarks=remarks, steps=steps)

    if segments and all(segment["outcome"] == FITS for segment in segments):
        remarks.append("The model fits this run.")
    numbers = _pooled(numbers_of(shots, zero_error_uj), steps)
    monitor = None
    if about.get("scaled_to_gas_monitor"):
        monitor_remark = "The energies are scaled to the gas monitor, so it is no check."
    elif monitor := gas_monitor.compare(
        shots["gem_uj"], shots["total_energy_uj"], shots["total_energy_err_uj"]
    ):
        monitor_remark = (
            "The gas monitor agrees. " * (monitor.outcome == gas_monitor.AGREES) + monitor.sentence()
        )
    else:
        monitor_remark = "There are no gas-monitor readings to check against, or they never change."
    concerns += _of_evidence(rows, about) + _of_gas_monitor(monitor) + _of_lasing(numbers)
    by_step = [step.numbers for step in steps]
    return Verdict(
        DOUBTFUL if concerns else GOOD,
        concerns[0].headline if concerns else wording.headline(numbers, by_step),
        concerns,
        numbers,
        wording.answer(numbers, by_step),
        [*remarks, *zero_remarks, monitor_remark],
        steps,
        monitor,
    )


def segments_of(about: Mapping[str, Any]) -> list[dict[str, Any]]:
    steps = about.get("steps", ())
    return [{"step": step["step"], **each} for step in steps for each in step.get("segments", ())]


def _of_reading(counts: Counter[Status], fault: str | None) -> list[Concern]:
    loss, reason = main_loss(counts)
    concerns = []
    if not counts[Status.OK]:
        why = f"The main reason is {reason}." if reason else "The run has no event."
        concerns.append(Concern(BAD, "No usable shot", why))
    if fault:
        concerns.append(Concern(BAD, "The run was not read to its end", f"{fault}. {REMEDIES['incomplete']}"))
    if counts[Status.OK] and loss >= DOUBTFUL_LOSS:
        share = f"{wording.percent(loss)} of the bunches are flagged"
        concerns.append(
            Concern(BAD if loss >= BAD_LOSS else DOUBTFUL, share, f"The main reason is {reason}.")
        )
    return concerns


def _of_evidence(rows: Result | np.ndarray, about: Mapping[str, Any]) -> list[Concern]:
    """An array has only its models' own tests. A result is also compared with plain S1."""
    if isinstance(rows, np.ndarray):
        models = [
            segment if segment["outcome"] == ADAPTED else about.get("model", {})
            for segment in segments_of(about) or [{"outcome": FITS}]
            if segment["outcome"] != FLAGGED
        ]
        checks = [test(model.get("evidence")) for test in (null_check, injection_check) for model in models]
        failures = list(dict.fromkeys(check.sentences[0] for check in checks if check.holds is False))
    else:
        failures = failures_of(rows)
    detail = " ".join([*failures, REMEDIES["evidence"]])
    return [Concern(DOUBTFUL, "A test on your own data fails", detail)] * bool(failures)


def _of_lasing(numbers: Numbers) -> list[Concern]:
    if not numbers.lasing_share:
        return [Concern(DOUBTFUL, "No lasing stands above the noise", REMEDIES["no lasing"])]
    if numbers.lasing_share < RARE_LASING:
        share = wording.percent(numbers.lasing_share)
        return [Concern(DOUBTFUL, f"{share} of the shots lase above the noise", REMEDIES["rare lasing"])]
    return []


def _of_gas_monitor(found: Comparison | None) -> list[Concern]:
    if found is None or found.outcome == gas_monitor.AGREES:
        return []
    headline, why = "The gas monitor disagrees", "It does not follow the XTCAV from shot to shot."
    if found.outcome == gas_monitor.OFFSET:
        offset_uj = found.monitor_uj - found.xtcav_uj / (found.slope.value if found.slope else 1)
        headline = f"The gas monitor has an offset of {offset_uj:+.1f} µJ"
        why = "That is what it reads where the XTCAV finds no light."
    elif found.outcome == gas_monitor.SCALE:
        why = f"It reads {found.monitor_uj:.1f} µJ on average, and the XTCAV {found.xtcav_uj:.1f} µJ."
        why += (
            f" The slope is {found.slope.value:.2f}." if found.slope else " That is a factor, or an offset."
        )
    return [Concern(DOUBTFUL, headline, f"{why} {REMEDIES[found.outcome]}")]


def _of_model(segments: Sequence[Mapping[str, Any]]) -> list[str]:
    adapted, flagged = ([s for s in segments if s["outcome"] == outcome] for outcome in (ADAPTED, FLAGGED))
    sentences = []
    if adapted:
        steps = [len({each["step"] for each in some}) for some in (adapted, segments)]
        sentences.append(
            f"The model was adapted to {sum(each['bunches'] for each in adapted):,} bunches"
            + ", in {} of {} steps".format(*steps) * (steps[1] > 1)
            + ", which it did not fit as given."
        )
    if flagged:
        sentences.append(
            f"The test of the model flags {sum(each['bunches'] for each in flagged):,} bunches. "
            f"In the longest stretch, {max(flagged, key=lambda each: each['bunches'])['reason']}."
        )
    return sentences


def _zero_level(info: Mapping[str, Any], segments: Sequence[Mapping[str, Any]]) -> tuple[float, list[str]]:
    """Of bunches that lase all along: the largest error among the models in use, and where it comes from."""
    adapted = [segment for segment in segments if segment["outcome"] == ADAPTED]
    levels = [
        pair for each in adapted for pair in zip(each.get("zero_level", ()), each.get("zero_error_uj", ()))
    ]
    if not adapted or len(adapted) < len(segments):
        levels += [
            (each.get("zero_level"), each.get("zero_error_uj")) for each in info.get("bunches", [info])
        ]
    levels = [(source, error_uj) for source, error_uj in levels if error_uj]
    if not levels:
        return 0.0, []
    sources, error_uj = " and the ".join(dict(levels)), max(error_uj for _, error_uj in levels)
    return error_uj, [f"The zero level is from the {sources}, to {error_uj:.1f} µJ. The errors include that."]


def _steps(rows: Result | np.ndarray, shots: Columns, zero_error_uj: float) -> list[Step]:
    """A step that would be red by itself gets no numbers."""
    status = rows["status"][rows["status"] >= 0]
    names, step = np.unique(rows["step"][rows["status"] >= 0], return_inverse=True)
    if len(names) < 2:
        return []
    of_usable = step[status == Status.OK]
    bunches = np.bincount(step[~np.isin(status, WITHOUT_BUNCH)], minlength=len(names)).tolist()
    usable = np.bincount(of_usable, minlength=len(names))
    steps, nothing = [], Numbers()
    for name, count, own in zip(
        names.tolist(), bunches, np.split(of_usable.argsort(kind="stable"), usable.cumsum()[:-1])
    ):
        numbers = nothing
        if len(own) >= FEWEST_SHOTS and len(own) > (1 - BAD_LOSS) * count:
            numbers = numbers_of({column: values[own] for column, values in shots.items()}, zero_error_uj)
        steps.append(Step(name, count, len(own), numbers))
    return steps


def _pooled(numbers: Numbers, steps: Sequence[Step]) -> Numbers:
    """A time that a scan changes has no one value."""
    changed: dict[str, Any] = {}
    for name in ("delay_fs", "duration_fs"):
        if each := [estimate for step in steps if (estimate := getattr(step.numbers, name))]:
            values, errors, jitters = np.array(each).T
            if (values - 3 * errors).max() - (values + 3 * errors).min() > np.median(jitters):
                changed[name] = None
    return replace(numbers, **changed)
