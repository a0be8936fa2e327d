"""A result, with the selections that all parts of its report share."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ...files.loading import Result
from ..clock import unix_seconds
from ..numbers import detect
from ..verdict import BAD, JUDGED_COLUMNS, Verdict, judge


class Run:
    """`lasing` and `paired` are (rows), and `found` is (rows, pulses); see `Detections`."""

    def __init__(self, result: Result) -> None:
        self.result, self.good = result, result.good
        self.verdict: Verdict = judge(result)
        seen = detect({name: result[name][self.good] for name in JUDGED_COLUMNS})
        self.found = np.zeros(result["pulse_energy_uj"].shape, bool)
        self.found[self.good] = seen.found
        self.lasing, self.paired = np.asarray(self.found.any(1)), self.good.copy()
        self.paired[self.good] = seen.paired

    @property
    def reliable(self) -> bool:
        return self.verdict.level != BAD and self.verdict.numbers.pulses is not None

    @cached_property
    def seconds(self) -> np.ndarray | None:
        """Each row's Unix time, if the timestamps tell it."""
        return unix_seconds(self.result["timestamp"], psana1="fiducials" in self.result.units)
