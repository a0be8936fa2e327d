"""Says in plain words what a run's result amounts to."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ..analysis.segments import ADAPTED, FLAGGED
from ..core.formatting import format_values
from ..core.status import ADVICE, WITHOUT_BUNCH, Status
from ..files.loading import Result
from .durations import Durations, durations_of
from .statistics import fit_line

GOOD, DOUBTFUL, BAD = "good", "doubtful", "bad"
DOUBTFUL_LOSS, BAD_LOSS = 0.1, 0.5
LASING_SHARE = 0.1
LEAST_R_SHARE = 0.8  # of the correlation that the error bars allow
SLOPES = 0.7, 1.4


@dataclass(frozen=True)
class Verdict:
    level: str
    headline: str
    sentences: list[str]


def count_statuses(statuses: np.ndarray) -> Counter[Status]:
    return Counter(
        {Status(code): int(count) for code, count in zip(*np.unique(statuses, return_counts=True))}
    )


def main_loss(counts: Counter[Status]) -> tuple[float, str]:
    """The share of bunches that are flagged, and the main reason with its remedy.

    Events without a bunch count only if there are no others: dropped shots and a slower camera are normal.
    """
    judged = (
        Counter({status: count for status, count in counts.items() if status not in WITHOUT_BUNCH}) or counts
    )
    lost = [status for status, _ in judged.most_common() if status != Status.OK]
    if not lost:
        return 0.0, ""
    return 1 - judged[Status.OK] / sum(judged.values()), f"{lost[0].label}: {ADVICE[lost[0]]}"


def clear_shots(result: Result | np.ndarray) -> np.ndarray:
    """Those in which every pulse stands above the noise."""
    return result["pulse_count"] == result["pulse_energy_uj"].shape[1]


def judge(result: Result, durations: Durations | None = None) -> Verdict:
    good = result.good
    loss, reason = main_loss(count_statuses(result["status"]))
    adapted, testing = _testing(result)
    if not good.any():
        why = f"The main reason is {reason}." if reason else "The run has no event."
        return Verdict(BAD, "No usable shot", [why, *testing])
    problems = []
    if result.about.get("fault"):
        problems.append((BAD, "The run was not read to its end", f"{result.about['fault']}."))
    if loss >= DOUBTFUL_LOSS:
        level = BAD if loss >= BAD_LOSS else DOUBTFUL
        problems.append((level, f"{loss:.0%} of the bunches are flagged", f"The main reason is {reason}."))
    lases = np.mean(result["pulse_count"][good] > 0) >= LASING_SHARE
    monitor, agrees = _gas_monitor(result, lases)
    if not agrees:
        problems.append(
            (DOUBTFUL, "The gas monitor disagrees", "Run `femtopixar check` on the run, with the model.")
        )
    if not lases:
        problems.append(
            (DOUBTFUL, "No lasing stands above the noise", "That is as it should be for a lasing-off run.")
        )
    problems.sort(key=lambda problem: problem[0] != BAD)
    success = "The model was adapted to this run" if adapted else "The model fits this run"
    level, headline, detail = problems.pop(0) if problems else (GOOD, success, "")
    sentences = [*filter(None, [detail]), *(f"{name}. {more}" for _, name, more in problems)]
    sentences += [
        f"{good.sum():,} of {len(good):,} events are usable.",
        *testing,
        *(_pulses(result) + (durations or durations_of(result)).sentences() if lases else []),
        *_zero_level(result),
        monitor,
    ]
    return Verdict(level, headline, sentences)


def _testing(result: Result) -> tuple[bool, list[str]]:
    """Whether the model was adapted, and sentences on where it did not fit."""
    segments, sentences = result.segments, []
    adapted, flagged = ([s for s in segments if s["outcome"] == outcome] for outcome in (ADAPTED, FLAGGED))
    if adapted:
        steps = len({each["step"] for each in adapted}), len(result.about["steps"])
        sentences.append(
            f"The model as given does not fit {sum(each['bunches'] for each in adapted):,} bunches"
            + ", in {} of {} steps".format(*steps) * (steps[1] > 1)
            + ". They are measured with a model that was adapted to them."
        )
    if flagged:
        sentences.append(
            f"The test of the model flags {sum(each['bunches'] for each in flagged):,} bunches. "
            f"In the longest stretch, {max(flagged, key=lambda each: each['bunches'])['reason']}."
        )
    return bool(adapted), sentences


def _pulses(result: Result) -> list[str]:
    energy_uj, clear = result["pulse_energy_uj"][result.good], clear_shots(result)
    pulses, means = energy_uj.shape[1], format_values(energy_uj.mean(0, dtype=float))
    subject = {1: "The pulse stands", 2: "Both pulses stand"}.get(pulses, f"All {pulses} pulses stand")
    sentences = [
        f"{subject} above the noise in {clear.sum() / len(energy_uj):.0%} of them. Mean energy: {means} µJ."
    ]
    if pulses > 1 and clear.any():
        delay, ratio = (
            np.quantile(result[name][clear], (0.5, 0.16, 0.84)) for name in ("delay_fs", "pulse_ratio")
        )
        sentences.append(
            "The second comes {:.1f} fs after the first ({:.1f} to {:.1f} in two shots of three).".format(
                *delay
            )
        )
        sentences.append("It has {:.2f} times the first's energy ({:.2f} to {:.2f}).".format(*ratio))
    return sentences


def _zero_level(result: Result) -> list[str]:
    """Of bunches that lase all along. An adapted model's stands in the table of steps."""
    info = result.about["model"]
    learned = [bunch for bunch in info.get("bunches", [info]) if bunch.get("zero_error_uj")]
    if not learned or all(
        segment["outcome"] == ADAPTED for segment in result.segments or [{"outcome": None}]
    ):
        return []
    sources = " and the ".join(dict.fromkeys(bunch["zero_level"] for bunch in learned))
    errors = format_values([bunch["zero_error_uj"] for bunch in learned])
    return [f"The zero level is from the {sources}, to {errors} µJ. The error bars include that."]


def _gas_monitor(result: Result, lases: bool) -> tuple[str, bool]:
    total_uj, error_uj = result["total_energy_uj"][result.good], result["total_energy_err_uj"][result.good]
    line = fit_line(result["gem_uj"][result.good], total_uj)
    if result.about["scaled_to_gas_monitor"]:
        return "The energies are scaled to the gas monitor, so it is no check.", True
    if line is None:
        return "There are no gas-monitor readings to check against.", True
    allowed_r = np.sqrt(max(0.0, 1 - np.mean(np.square(error_uj, dtype=float)) / total_uj.var(dtype=float)))
    # Both readings are noisy, so the true slope lies between the direct regression's and the reverse one's.
    right_scale = SLOPES[0] * line.r**2 <= line.slope <= SLOPES[1]
    agrees = line.r >= LEAST_R_SHARE * allowed_r and right_scale
    # A monitor that varies far more than our energies do sees lasing that we miss.
    blind = np.nanstd(result["gem_uj"][result.good]) > 3 * total_uj.std()
    return (
        f"Against the gas monitor, r = {line.r:.3f} and the slope is {line.slope:.2f}.",
        agrees if lases else not blind,
    )
