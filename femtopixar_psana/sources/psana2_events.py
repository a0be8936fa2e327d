"""Turns the events of a psana2 run into shots."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from math import isfinite, nan
from typing import Any

import numpy as np

from ..errors import InputError
from ..shot import Shot
from ..status import Status
from .calibration import (
    CALIBRATION_NAMES,
    DAMAGE_BITS,
    ELECTRON_PC,
    PHASE_DAMAGE_BIT,
    REGION_NAMES,
    SIMULATED_PV,
    pixel_scales,
)
from .layout import PHASE, as_number, choose_layout
from .source import Request

Reader = Callable[[Any], Any]
# SLAC averages the two gas detectors ahead of the attenuator.
GEM_FIELDS = (("f11ENRC", "f12ENRC"), ("energy",), ("milliJoulesPerPulse",))
BEAM_FIELDS = ("damageMask", "ebeamDumpCharge", "ebeamXTCAVAmpl", "ebeamXTCAVPhase")


class EventReader:
    """Call it on each event while the loop is at that event: later, EPICS gives newer values."""

    def __init__(self, run: Any, request: Request) -> None:
        pvs = {name for names in run.epicsinfo for name in names if name}
        self.layout = layout = choose_layout(run.detnames, pvs, request)
        self.simulated = SIMULATED_PV in pvs
        (self._frame,) = _fields(run, layout["camera"], (("raw",), ("value",)))
        self._beam = _fields(run, layout["ebeam"], (BEAM_FIELDS,)) if "ebeam" in layout else []
        self._gem = _fields(run, layout["gem"], GEM_FIELDS) if "gem" in layout else []
        self._phase_deg = as_number(layout.get(PHASE, ""))
        self._damage_bits = DAMAGE_BITS if self._phase_deg is None else DAMAGE_BITS & ~PHASE_DAMAGE_BIT
        given = {name: layout.get(name, "nan") for name in (*CALIBRATION_NAMES, *REGION_NAMES)}
        self._pv_readers = {name: run.Detector(text) for name, text in given.items() if text in pvs}
        self._pvs = {name: nan if text in pvs else float(text) for name, text in given.items()}
        self._stores, self._updates = run.esm.stores["epics"].env_managers, 0

    def __call__(self, event: Any) -> Shot:
        readings = [read(event) for read in self._gem]
        gem_uj = nan if not readings or None in readings else 1e3 * sum(readings) / len(readings)
        shot = Shot(None, gem_uj=gem_uj if isfinite(gem_uj) else nan, timestamp=int(event.timestamp))
        frame = self._frame(event)
        if frame is None:
            return replace(shot, status=Status.NO_FRAME)
        self._refresh_pvs(event)
        image, origin_px = self._placed(frame)
        if image is None:
            return replace(shot, status=Status.BAD_FRAME)
        beam = [read(event) for read in self._beam]
        if not beam or None in beam:
            return replace(shot, image=image, origin_px=origin_px, status=Status.NO_BEAM_DATA)
        damage, electrons, amplitude_mv, phase_deg = beam
        phase_deg = phase_deg if self._phase_deg is None else self._phase_deg
        fs_per_px, mev_per_px, status = pixel_scales(self._pvs, amplitude_mv, phase_deg)
        if damage & self._damage_bits:
            status = Status.BEAM_DATA_DAMAGED
        charge_pc = electrons * ELECTRON_PC
        return Shot(
            image, fs_per_px, mev_per_px, charge_pc, shot.gem_uj, shot.timestamp, origin_px, status=status
        )

    def _refresh_pvs(self, event: Any) -> None:
        # psana's look-up grows with the length of the run, and values change only with an update.
        updates = sum(store.n_items for store in self._stores)
        if updates != self._updates:
            self._updates = updates
            for name, read in self._pv_readers.items():
                value = read(event)
                self._pvs[name] = nan if value is None else float(value)

    def _placed(self, frame: np.ndarray) -> tuple[np.ndarray | None, tuple[int, int] | None]:
        """The frame in two dimensions, and its place on the sensor if the region PVs describe it."""
        rows, columns, top, left = (self._pvs[name] for name in REGION_NAMES)
        frame = frame.squeeze()
        if frame.ndim == 1 and rows > 1 and columns > 1 and rows * columns <= frame.size:
            frame = frame[: int(rows * columns)].reshape(int(rows), int(columns))
        if frame.ndim != 2:
            return None, None
        described = frame.shape == (rows, columns) and isfinite(top + left)
        return frame, (int(top), int(left)) if described else None


def _fields(run: Any, name: str, choices: tuple[tuple[str, ...], ...]) -> list[Reader]:
    raw = getattr(run.Detector(name), "raw", None)
    for fields in choices:
        if all(hasattr(raw, field) for field in fields):
            return [getattr(raw, field) for field in fields]
    wanted = " or ".join(", ".join(fields) for fields in choices)
    raise InputError(f"the detector {name} lacks the fields {wanted}; name another with --use")
