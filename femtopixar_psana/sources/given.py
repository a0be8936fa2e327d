"""Shots from a frame and numbers that someone else has read from the DAQ."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from math import nan
from operator import attrgetter
from typing import Any

import numpy as np

from ..core.shot import Shot
from .calibration import BEAM_FIELDS, CALIBRATION_NAMES, REGION_NAMES
from .events import Daq, EventReader, Reader
from .layout import DETECTOR_NAMES
from .source import Request


@dataclass(frozen=True)
class GivenEvent:
    """`values` are named as PVs or their aliases are, or as the keys of `--use`."""

    frame: np.ndarray | None
    values: Mapping[str, Any] = field(default_factory=dict)
    gem_uj: float = nan
    beam_energy_mev: float = nan
    timestamp: int = 0


class GivenDaq(Daq):
    usual_names = DETECTOR_NAMES
    detectors = "xtcav", "ebeam", "gasdet"

    def __init__(self, names: Collection[str]) -> None:
        self.pvs = names

    def camera(self, name: str) -> Reader:
        return attrgetter("frame")

    def number(self, name: str, field: str) -> Reader:
        return lambda _: None

    def beam_energy(self, name: str) -> Reader:
        return attrgetter("beam_energy_mev")

    def gas_monitor(self, name: str) -> list[Reader]:
        return [lambda event: None if event.gem_uj is None else event.gem_uj / 1e3]

    def pv(self, name: str) -> Reader:
        return lambda event: event.values[name]

    def identity(self, event: GivenEvent) -> tuple[int, int]:
        return int(event.timestamp), -1

    def facility_dark(self, camera: str, runs: Sequence[int]) -> None:
        return None

    def step(self, timestamp: int) -> int:
        return -1


class GivenReader:
    def __init__(self, use: Mapping[str, str]) -> None:
        self._use, self._names = use, frozenset[str]()

    def __call__(self, event: GivenEvent) -> Shot:
        if event.values.keys() != self._names:
            names = frozenset(event.values)
            own = {key: key for key in names & {*BEAM_FIELDS, *CALIBRATION_NAMES, *REGION_NAMES}}
            self._reader, self._names = (
                EventReader(GivenDaq(names), Request(use=own | dict(self._use))),
                names,
            )
        return self._reader(event)
