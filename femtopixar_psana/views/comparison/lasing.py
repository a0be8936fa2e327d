"""What the paper reads from a lasing run: Figs. 3 and 4, and A9."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ...analysis.analyzer import Analyzer
from ...core.head import UNKNOWN
from ...core.shot import Shot
from ...core.status import Status
from ...methods.paper.numbers import CLEAR_PULSE_UJ

KEPT_COLUMNS = "gem_uj", "pulse_energy_uj", "pulse_time_fs"


@dataclass(frozen=True, eq=False)
class LasingRun:
    """The trusted shots of `events`. `integral_uj` is that of the power profile.

    It and `gem_uj` are (shots); the pulses' energies and times (shots, pulses); the last two (bins).
    """

    events: int
    gem_uj: np.ndarray
    integral_uj: np.ndarray
    energy_uj: np.ndarray
    pulse_time_fs: np.ndarray
    time_fs: np.ndarray
    mean_power_gw: np.ndarray
    head: str = UNKNOWN

    @property
    def clear_times_fs(self) -> np.ndarray:
        """Of the shots whose pulses all pass the paper's cut."""
        return self.pulse_time_fs[(self.energy_uj > CLEAR_PULSE_UJ).all(1)]

    @property
    def delay_fs(self) -> np.ndarray:
        return np.diff(self.clear_times_fs[:, :2]).ravel()


def measure_lasing(analyzer: Analyzer, shots: Iterable[Shot], head: str = UNKNOWN) -> LasingRun:
    events, total_gw, columns = 0, np.zeros(len(analyzer.time_fs)), []
    least_gw = 0 if analyzer.model.method == "polynomial" else -np.inf  # A7 ignores negative power
    for rows in chain([analyzer.analyze([])], analyzer.batches(shots)):
        events, good = events + len(rows), rows[rows["status"] == Status.OK]
        total_gw += good["power_gw"].sum(0)
        integral_uj = good["power_gw"].clip(min=least_gw).sum(1) * analyzer.model.template.step_fs
        # Copies, since a view would keep the batch's power profiles in memory.
        columns.append((integral_uj, *(good[name].copy() for name in KEPT_COLUMNS)))
    integral_uj, gem_uj, energy_uj, time_fs = map(np.concatenate, zip(*columns))
    return LasingRun(
        events,
        gem_uj,
        integral_uj,
        energy_uj,
        time_fs,
        analyzer.time_fs,
        total_gw / max(len(gem_uj), 1),
        head,
    )
