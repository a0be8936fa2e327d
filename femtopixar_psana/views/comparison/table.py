"""The comparison's numbers, one to a line."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from ..plots import by_pulse
from ..statistics import fit_line
from .lasing import LasingRun
from .residuals import Residuals

HEADER = "benchmark", "method", "quantity", "value", "units"
Line = tuple[str, str, str, float, str]
Number = tuple[str, float, str]


def table_lines(
    runs: Mapping[str, LasingRun], residuals: Mapping[str, Residuals], by_mask: Mapping[str, LasingRun]
) -> Iterator[Line]:
    """A quantity that has no shots behind it is left out."""
    groups = [
        *(("gas_monitor", name, _gas_monitor(run)) for name, run in runs.items()),
        *(("pulses", name, _pulses(run)) for name, run in runs.items()),
        *(("residuals", name, _residuals(each)) for name, each in residuals.items()),
        *(("mask_size", name, [*_gas_monitor(run), *_pulses(run)]) for name, run in by_mask.items()),
    ]
    for benchmark, name, numbers in groups:
        for quantity, value, units in numbers:
            yield benchmark, name, quantity, float(f"{value:.7g}"), units


def _gas_monitor(run: LasingRun) -> Iterator[Number]:
    yield from (("events", run.events, "1"), ("kept", len(run.gem_uj), "1"))
    if line := fit_line(run.gem_uj, run.integral_uj):
        yield from zip(line._fields, line, ("1", "1", "uJ", "uJ"))


def _pulses(run: LasingRun) -> Iterator[Number]:
    yield "shots_above_cut", len(run.clear_times_fs), "1"
    yield from _spread("delay", run.delay_fs, "fs")
    for quantity, values, units in (("energy", run.energy_uj, "uJ"), ("time", run.clear_times_fs, "fs")):
        for name, column in by_pulse(values).items():
            yield from _spread(f"{name.replace(' ', '_')}_{quantity}", column, units)


def _residuals(found: Residuals) -> Iterator[Number]:
    for name, errors in (("reference", found.reference_error), ("next_shot", found.next_shot_error)):
        if len(errors):
            yield f"s4_{name}_median", float(np.median(errors)), "1"
    for name, energy_uj in (("random", found.random_uj), ("searched", found.searched_uj)):
        energy_uj = energy_uj[np.isfinite(energy_uj).all(1)]
        yield f"{name}_trials", len(energy_uj), "1"
        yield from _spread(f"{name}_sum", energy_uj.sum(1), "uJ")
        yield from _spread(f"{name}_difference", -np.diff(energy_uj[:, :2]).ravel(), "uJ")
        for percent in (80, 99.8) if len(energy_uj) else ():
            yield (
                f"{name}_sum_{percent}_percent_within",
                float(np.percentile(np.abs(energy_uj.sum(1)), percent)),
                "uJ",
            )


def _spread(name: str, values: np.ndarray, units: str) -> Iterator[Number]:
    if len(values):
        yield from ((f"{name}_mean", values.mean(), units), (f"{name}_std", values.std(), units))
