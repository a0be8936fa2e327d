"""Judges a model's null test and injected pulses, and puts them in words."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.formatting import format_values
from ..core.residuals import Residuals

SIGNIFICANCE = 4.0  # in sigmas
ZERO_TOLERANCE, BIAS_TOLERANCE = 0.5, 1.0  # in a shot's error bars
SLOPE_TOLERANCE = 0.1  # so much matters however wide the error bars are
WITHIN_TWO, LEAST_WITHIN_TWO = 0.95, 0.8  # the usual share, and that of error bars a third too small
NULL, INJECTION = "Lasing-off shots", "Injected pulses"
EARLIER = "the model is from an earlier release; train again"

Figures = Mapping[str, Any]


@dataclass(frozen=True)
class Check:
    """`holds` is None where nothing can be said. If it is False, the first sentence says what is wrong."""

    title: str
    sentences: list[str]
    holds: bool | None


def departs(value: float, error: float, tolerance: float) -> bool:
    """Whether it is both significant and large enough to matter."""
    return abs(value) > max(SIGNIFICANCE * error, tolerance)


def pulses_of(evidence: Figures | None, test: str) -> Sequence[Figures]:
    return evidence[test]["pulses"] if evidence else []


def null_check(evidence: Figures | None) -> Check:
    if not (pulses := pulses_of(evidence, "null")):
        return _unmeasured(NULL, evidence, "null")
    assert evidence is not None
    energies, faults = _residuals(pulses, "energy_uj"), []
    for pulse, energy in zip(pulses, energies):
        if departs(energy.mean, energy.mean_err, ZERO_TOLERANCE * energy.error_bar):
            faults.append(f"Without lasing, {pulse['name']} reads {energy.mean:.1f} µJ, and not zero.")
        if _covers_too_few(energy):
            faults.append(f"Without lasing, the error bars of {pulse['name']} are too small.")
    unseen = (
        "They also set the error bars of a shot without lasing, so only their mean is a test."
        if evidence["null"]["set_error_bars"]
        else "They choose when training stops and which shots are flagged, but do not set the error bars."
    )
    sentences = [
        f"{pulses[0]['tried']} lasing-off shots were held out of training{_flagged(pulses)}.",
        f"They should read zero, and read {_means(energies)} µJ on average, with an rms of "
        f"{format_values(each.rms for each in energies)} µJ.",
        _coverage(energies),
        unseen,
        *_left_out(evidence["null"]),
    ]
    return Check(NULL, faults + sentences, not faults)


def injection_check(evidence: Figures | None) -> Check:
    if not (pulses := pulses_of(evidence, "injection")):
        return _unmeasured(INJECTION, evidence, "injection")
    assert evidence is not None
    energies, faults = _residuals(pulses, "energy_uj"), []
    for pulse, energy in zip(pulses, energies):
        tolerance_uj = min(BIAS_TOLERANCE * energy.error_bar, SLOPE_TOLERANCE * pulse["rms_uj"])
        excess = pulse["slope"] - 1
        if departs(excess, pulse["slope_err"], tolerance_uj / pulse["rms_uj"]):
            faults.append(f"Known energies in {pulse['name']} come back {abs(excess):.0%} {_side(excess)}.")
        elif departs(energy.mean, energy.mean_err, tolerance_uj):
            amount = f"{abs(energy.mean):.1f} µJ {_side(energy.mean)}"
            faults.append(f"Known energies in {pulse['name']} come back {amount}.")
        # Where the injected energies are themselves in doubt, the error bars need not cover them.
        elif _covers_too_few(energy) and energy.mean_err < energy.error_bar / 2:
            faults.append(f"On known energies, the error bars of {pulse['name']} are too small.")
    low_uj, high_uj = (end(value for pulse in pulses for value in pulse["range_uj"]) for end in (min, max))
    sentences = [
        f"Known pulses of {low_uj:.0f} to {high_uj:.0f} µJ, shaped like those of the lasing run, were "
        f"added to the slices of held-out lasing-off shots {pulses[0]['tried']} times{_flagged(pulses)}.",
        f"They come back with a slope through zero of {_slopes(pulses)}, a bias of {_means(energies)} µJ "
        f"and an rms error of {format_values(each.rms for each in energies)} µJ.",
        _coverage(energies),
        *_timing(pulses, "time_fs", "times"),
        *_timing(pulses, "duration_fs", "durations"),
        "Their mean energy is taken from the lasing run's zero level, so this does not test that level."
        if evidence["injection"]["mean_is_given"]
        else "The spread that goes with a loss is from the lasing run's plain equations S1 and S2.",
        *_left_out(evidence["injection"]),
    ]
    return Check(INJECTION, faults + sentences, not faults)


def remedy_for(method: str) -> str:
    if method == "fast":
        return "Take a new lasing-off run, and train again."
    return "This method's error bars allow for its bias; the default method has less."


def summary_line(evidence: Figures, method: str = "fast") -> str:
    """For a terminal."""
    checks = null_check(evidence), injection_check(evidence)
    null, injection = pulses_of(evidence, "null"), pulses_of(evidence, "injection")
    if faults := [check.sentences[0] for check in checks if check.holds is False]:
        line = f"Self-test FAILED. {' '.join(faults)} {remedy_for(method)}"
    elif not null:
        line = f"Self-test: not made, as {evidence['null']['missing']}."
    else:
        recovered = (
            f"injected pulses come back with a slope of {_slopes(injection)}"
            if injection
            else f"no pulses were injected, as {evidence['injection']['missing']}"
        )
        line = (
            f"Self-test passed: held-out shots read {_means(_residuals(null, 'energy_uj'))} µJ; {recovered}."
        )
    return line.replace("µ", "u").replace("±", "+/-")


def _unmeasured(title: str, evidence: Figures | None, test: str) -> Check:
    return Check(title, [f"Not measured, as {evidence[test]['missing'] if evidence else EARLIER}."], None)


def _residuals(pulses: Iterable[Figures], name: str) -> list[Residuals]:
    return [Residuals(**pulse[name]) for pulse in pulses if name in pulse]


def _covers_too_few(residuals: Residuals) -> bool:
    error = (WITHIN_TWO * (1 - WITHIN_TWO) / residuals.shots) ** 0.5
    return departs(max(WITHIN_TWO - residuals.within_two, 0), error, WITHIN_TWO - LEAST_WITHIN_TWO)


def _side(excess: float) -> str:
    return "too high" if excess > 0 else "too low"


def _means(residuals: Iterable[Residuals]) -> str:
    return " and ".join(f"{round(each.mean, 1) + 0.0:.1f} ± {each.mean_err:.1f}" for each in residuals)


def _slopes(pulses: Iterable[Figures]) -> str:
    return " and ".join(f"{pulse['slope']:.3f} ± {pulse['slope_err']:.3f}" for pulse in pulses)


def _shares(shares: Iterable[float]) -> str:
    return " and ".join(f"{share:.0%}" for share in shares)


def _coverage(residuals: Sequence[Residuals]) -> str:
    return (
        f"{_shares(each.within_one for each in residuals)} lie within their error bar (68% should), and "
        f"{_shares(each.within_two for each in residuals)} within twice that (95% should)."
    )


def _flagged(pulses: Iterable[Figures]) -> str:
    count = max(pulse["tried"] - pulse["kept"] for pulse in pulses)
    return f" ({count} flagged, and left out)" if count else ""


def _timing(pulses: Sequence[Figures], name: str, plural: str) -> list[str]:
    if not (residuals := _residuals(pulses, name)):
        return []
    whose = "Their" if len(residuals) == len(pulses) else f"For {_names(p for p in pulses if name in p)}, the"
    errors = " and ".join(f"{each.rms:.2f}" for each in residuals)
    return [
        f"{whose} {plural} are off by {errors} fs rms where they stand clear of the noise; "
        f"{_shares(each.within_one for each in residuals)} lie within their error bar."
    ]


def _names(pulses: Iterable[Figures]) -> str:
    return " and ".join(pulse["name"] for pulse in pulses)


def _left_out(test: Figures) -> list[str]:
    """Where only some of twin bunches were tested."""
    if "missing" not in test:
        return []
    return [f"These figures are of {_names(test['pulses'])} alone: for the rest, {test['missing']}."]
