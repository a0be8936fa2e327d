"""A run's estimates beside plain equation S1, which rests on energy conservation alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..core.formatting import format_values
from ..core.residuals import rms, summarise
from ..core.sampling import subsample
from ..files.hdf5 import reading
from .self_tests import Check, departs

if TYPE_CHECKING:
    from ..files.loading import Result

TITLE = "Against plain S1"
FEWEST_SHOTS, MOST_PROFILES = 20, 1000
TOLERANCE = 0.15  # of the mean energy or the peak power. S1 misses the tails, and what shear hides
CLEAR_SIGMAS = 5.0  # of a shot whose profile means something
LIT_SHARE = 0.1  # of the peak power


@dataclass(frozen=True, eq=False)
class Comparison:
    """`estimate` and `plain` are energies (shots, pulses), or with `profiles` the mean power (bins)."""

    check: Check
    estimate: np.ndarray | None = None
    plain: np.ndarray | None = None
    profiles: bool = False


def against_s1(result: Result) -> Comparison:
    if result.about["method"] != "fast":
        return _untold("this method's estimate is itself a plain equation of the paper")
    if (usable := int(result.good.sum())) < FEWEST_SHOTS:
        return _untold(f"that takes {FEWEST_SHOTS} usable shots, and the run has {usable or 'none'}")
    if np.isnan(result["pulse_s1_energy_uj"][result.good]).all():
        return _untold("the result is from an earlier release; analyze again")
    short_pulses = result.about["model"].get("mode", "pulses") == "pulses"
    return _of_energies(result) if short_pulses else _of_profiles(result)


def _untold(why: str) -> Comparison:
    return Comparison(Check(TITLE, [f"Not compared, as {why}."], None))


def _of_energies(result: Result) -> Comparison:
    estimate_uj, plain_uj, error_uj = (
        result[name][result.good].astype(float)
        for name in ("pulse_energy_uj", "pulse_s1_energy_uj", "pulse_energy_err_uj")
    )
    differences = [summarise(*each) for each in zip((estimate_uj - plain_uj).T, error_uj.T)]
    faults = [
        f"For pulse {number}, our estimate and plain S1 differ by {abs(each.mean):.1f} µJ on average."
        for number, (each, mean_uj) in enumerate(zip(differences, estimate_uj.mean(0)), 1)
        if departs(each.mean, each.mean_err, max(each.error_bar, TOLERANCE * abs(mean_uj)))
    ]
    sentences = [
        "Plain S1 is the energy that the masked slices have lost, with no pulse shape and no energy spread.",
        f"It gives {format_values(plain_uj.mean(0))} µJ on average, and our estimate "
        f"{format_values(estimate_uj.mean(0))} µJ.",
        f"From shot to shot the two differ by {format_values(each.rms for each in differences)} µJ rms, "
        "which includes the noise of S1.",
    ]
    return Comparison(Check(TITLE, faults + sentences, not faults), estimate_uj, plain_uj)


def _of_profiles(result: Result) -> Comparison:
    with reading(result.path, "result") as file:
        columns = file["femtopixar"]
        clear = columns["total_energy_uj"][()] > CLEAR_SIGMAS * columns["total_energy_err_uj"][()]
        if clear.sum() < FEWEST_SHOTS:
            return _untold("S1 shows only the shape of a whole bunch's light, and too few shots lase clearly")
        rows = subsample(np.flatnonzero(clear), MOST_PROFILES)
        estimate_gw, plain_gw, error_gw = (
            columns[name][rows].astype(float) for name in ("power_gw", "s1_power_gw", "power_err_gw")
        )
    peak_gw = estimate_gw.mean(0).max()
    lit = estimate_gw.mean(0) > LIT_SHARE * peak_gw
    difference_gw = (estimate_gw - plain_gw)[:, lit]
    apart_gw, noise_gw = rms(difference_gw.mean(0)), rms(difference_gw.std(0)) / len(rows) ** 0.5
    differs = departs(apart_gw, noise_gw, max(rms(error_gw[:, lit]), TOLERANCE * peak_gw))
    sentences = [
        *(["Our mean profile and that of plain S1 differ in shape."] if differs else []),
        "Plain S1 is the power that each slice has lost, with no energy spread. It cannot see a loss "
        "that all slices share, so its energy is set to ours, and only the shapes are compared.",
        f"Over {len(rows):,} shots that lase, the mean profiles differ by {apart_gw / peak_gw:.1%} of the "
        "peak (rms).",
        f"Single shots differ by {rms(difference_gw) / peak_gw:.0%}, which includes the noise of S1.",
    ]
    return Comparison(
        Check(TITLE, sentences, not differs), estimate_gw.mean(0), plain_gw.mean(0), profiles=True
    )
