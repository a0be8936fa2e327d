"""Evidence from the user's own data that the numbers are right, in words and pictures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..core.head import time_label
from ..core.residuals import SIGMA_EDGES
from ..core.sampling import subsample
from ..files.loading import Result
from .against_s1 import Comparison, against_s1
from .evidence_checks import self_test
from .plots import MOST_DOTS, by_pulse, panels
from .self_tests import Check, Figures, injection_check, null_check, pulses_of
from .statistics import usual_range


@dataclass(frozen=True)
class Evidence(Check):
    figure: Figure | None = None


def evidence_of(result: Result) -> list[Evidence]:
    """Plain S1, the lasing-off shots and the injected pulses. There are always these three."""
    comparison = against_s1(result)
    null, of_null = self_test(result, null_check)
    injection, of_injection = self_test(result, injection_check)
    return [
        Evidence(**vars(comparison.check), figure=_s1_figure(comparison, result)),
        Evidence(**vars(null), figure=_null_figure(pulses_of(of_null, "null"))),
        Evidence(**vars(injection), figure=_injection_figure(pulses_of(of_injection, "injection"))),
    ]


def _s1_figure(comparison: Comparison, result: Result) -> Figure | None:
    if comparison.estimate is None or comparison.plain is None:
        return None
    figure, ((ax,),) = panels(1, 1)
    if comparison.profiles:
        ax.plot(result.time_fs, comparison.estimate, label="our estimate")
        ax.plot(result.time_fs, comparison.plain, "--", label="plain S1")
        ax.set(xlabel=time_label(result.head), ylabel="mean power (GW)", ymargin=0.25)
        ax.set_ylim(bottom=min(0, 1.1 * comparison.plain.min()))
        ax.legend(loc="upper center", ncols=2, fontsize="small")
        return figure
    most = MOST_DOTS // comparison.plain.shape[1]
    estimate_uj, plain_uj = subsample(comparison.estimate, most), subsample(comparison.plain, most)
    for (name, x), y in zip(by_pulse(estimate_uj).items(), plain_uj.T):
        ax.plot(x, y, ".", markersize=3, alpha=0.5, label=name)
    ax.set(xlabel="our estimate (µJ)", ylabel="plain S1 (µJ)")
    _beside_equality(ax, np.concatenate([estimate_uj, plain_uj]))
    return figure


def _null_figure(pulses: Sequence[Figures]) -> Figure | None:
    if not pulses:
        return None
    figure, ((ax,),) = panels(1, 1)
    edges = SIGMA_EDGES
    for pulse in pulses:
        ax.stairs(pulse["histogram"], edges, label=pulse["name"], linewidth=1.4)
    sigmas = np.linspace(edges[0], edges[-1], 101)
    density = np.exp(-(sigmas**2) / 2) / np.sqrt(2 * np.pi)
    ax.plot(sigmas, pulses[0]["kept"] * np.diff(edges)[0] * density, ":", color="grey", label="expected")
    ax.set(xlabel="energy without lasing / its error bar", ylabel="held-out shots")
    ax.legend(loc="upper left", fontsize="small")
    return figure


def _injection_figure(pulses: Sequence[Figures]) -> Figure | None:
    if not pulses:
        return None
    figure, ((ax,),) = panels(1, 1)
    for pulse in pulses:
        ax.plot(*pulse["points_uj"], ".", markersize=4, alpha=0.7, label=pulse["name"])
    ax.set(xlabel="injected energy (µJ)", ylabel="recovered energy (µJ)")
    _beside_equality(ax, np.concatenate([np.ravel(pulse["points_uj"]) for pulse in pulses]))
    return figure


def _beside_equality(ax: Axes, values_uj: np.ndarray) -> None:
    span = usual_range(values_uj)
    ax.axline((0, 0), slope=1, color="grey", linestyle=":", label="equal")
    ax.set(xlim=span, ylim=span)
    ax.legend(loc="upper left", fontsize="small", markerscale=2)
