"""For programs that hand over arrays and numbers, and no psana event: AMI2, or a camera's own software."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from math import nan
from typing import Any

import numpy as np

from ..analysis.analyzer import Analyzer
from ..files.dark import load_dark
from ..files.model import load_model
from ..parallel.devices import claimed_device
from ..sources.calibration import AMPLITUDE, CHARGE, PHASE
from ..sources.given import GivenEvent, GivenReader
from .events import PathLike, Values, as_texts, as_values


class FrameAnalyzer:
    """`model` and `dark` are files. They are read on first use, so that this can be sent to workers.

    `use` is as `--use`. It sets torch and OpenCV to one thread.
    """

    def __init__(
        self,
        model: PathLike,
        dark: PathLike | None = None,
        use: Mapping[str, object] | None = None,
        device: str = "cpu",
    ) -> None:
        self._model, self._dark, self._use, self._device = model, dark, as_texts(use), device
        self._reader = GivenReader(self._use)

    def __reduce__(self) -> tuple:
        return type(self), (self._model, self._dark, self._use, self._device)

    @cached_property
    def analyzer(self) -> Analyzer:
        dark = load_dark(self._dark) if self._dark else None
        return Analyzer(load_model(self._model), dark, claimed_device(self._device))

    @property
    def time_fs(self) -> np.ndarray:
        return self.analyzer.time_fs

    def __call__(
        self,
        frame: np.ndarray | None,
        amplitude_mv: float | None,
        phase_deg: float | None,
        charge_pc: float | None,
        pvs: Mapping[str, Any],
        gem_uj: float = nan,
        beam_energy_mev: float = nan,
    ) -> Values:
        """The result's columns for one shot. None stands for what the event lacks.

        `pvs` are the calibration and the camera's region, by their PVs, aliases or keys in `--use`.
        """
        values = {**pvs, AMPLITUDE: amplitude_mv, PHASE: phase_deg, CHARGE: charge_pc}
        shot = self._reader(GivenEvent(frame, values, gem_uj, beam_energy_mev))
        return as_values(self.analyzer.analyze([shot])[0])
