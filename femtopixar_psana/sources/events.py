"""Turns events into shots, for either psana."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from math import isfinite, nan
from typing import Any

import numpy as np

from ..core.shot import Shot
from ..core.status import Status
from ..imaging.dark import Dark
from .calibration import (
    CALIBRATION_NAMES,
    DAMAGE_BITS,
    ELECTRON_PC,
    ENERGY_DAMAGE_BIT,
    PHASE_DAMAGE_BIT,
    REGION_NAMES,
    SIMULATED_PV,
    pixel_scales,
)
from .layout import PHASE, TILT, as_number, choose_layout
from .source import Request

Reader = Callable[[Any], Any]
BEAM_FIELDS = ("damageMask", "ebeamDumpCharge", "ebeamXTCAVAmpl", "ebeamXTCAVPhase")
BEAM_ENERGY_FIELD = "ebeamL3Energy"


class Daq(ABC):
    """One psana's view of a run. A reader gives None for what an event lacks."""

    detectors: Collection[str]
    pvs: Collection[str]
    usual_names: Mapping[str, tuple[str, ...]]

    @abstractmethod
    def camera(self, name: str) -> Reader: ...

    @abstractmethod
    def beam(self, name: str) -> list[Reader]:
        """For the `BEAM_FIELDS`."""

    @abstractmethod
    def beam_energy(self, name: str) -> Reader:
        """For the `BEAM_ENERGY_FIELD`, which a run may lack."""

    @abstractmethod
    def gas_monitor(self, name: str) -> list[Reader]:
        """For the readings to average, in mJ."""

    @abstractmethod
    def pv(self, name: str) -> Reader: ...

    @abstractmethod
    def identity(self, event: Any) -> tuple[int, int] | None:
        """Timestamp and fiducials."""

    @abstractmethod
    def facility_dark(self, camera: str, runs: Sequence[int]) -> Dark | None:
        """The dark that `xtcavDark` made for this run, if there is one."""

    @abstractmethod
    def step(self, event: Any) -> int:
        """Its scan step; -1 if unknown."""

    def pvs_may_have_changed(self, event: Any) -> bool:
        """Since the event of the last call."""
        return True


class EventReader:
    """With psana1, call it while the loop is at the event: later, EPICS gives newer values."""

    def __init__(self, daq: Daq, request: Request) -> None:
        self.layout = layout = choose_layout(daq.detectors, daq.pvs, request, daq.usual_names)
        self.simulated = SIMULATED_PV in daq.pvs
        self._daq, self._frame = daq, daq.camera(layout["camera"])
        self._beam = daq.beam(layout["ebeam"]) if "ebeam" in layout else []
        self._beam_energy = daq.beam_energy(layout["ebeam"]) if "ebeam" in layout else lambda _: None
        self._gem = daq.gas_monitor(layout["gem"]) if "gem" in layout else []
        self._phase_deg = as_number(layout.get(PHASE, ""))
        self._tilt_deg = float(layout.get(TILT, 0))
        self._damage_bits = DAMAGE_BITS if self._phase_deg is None else DAMAGE_BITS & ~PHASE_DAMAGE_BIT
        given = {name: layout.get(name, "nan") for name in (*CALIBRATION_NAMES, *REGION_NAMES)}
        self._pv_readers = {name: daq.pv(text) for name, text in given.items() if text in daq.pvs}
        self._pvs = {name: nan if text in daq.pvs else float(text) for name, text in given.items()}

    def __call__(self, event: Any, serial: int | None = None) -> Shot:
        """Without a `serial`, the timestamp is it."""
        identity = self._daq.identity(event)
        timestamp, fiducials = identity or (0, -1)
        readings, beam = ([read(event) for read in readers] for readers in (self._gem, self._beam))
        gem_uj = nan if not readings or None in readings else 1e3 * float(sum(readings)) / len(readings)
        frame, image, origin_px, fs_per_px, mev_per_px = self._frame(event), None, None, nan, nan
        if frame is not None:  # at SLAC, PVs have been wrong on events without a frame
            self._refresh_pvs(event)
            image, origin_px = self._placed(frame)
        status, charge_pc, beam_energy_mev = Status.NO_BEAM_DATA, nan, nan
        if beam and None not in beam:
            damage, electrons, amplitude_mv, phase_deg = beam
            phase_deg = phase_deg if self._phase_deg is None else self._phase_deg
            fs_per_px, mev_per_px, status = pixel_scales(self._pvs, float(amplitude_mv), float(phase_deg))
            status = Status.BEAM_DATA_DAMAGED if damage & self._damage_bits else status
            charge_pc = float(electrons) * ELECTRON_PC
            if not damage & ENERGY_DAMAGE_BIT:  # the DAQ writes 0 for a value that it lacks
                beam_energy_mev = float(self._beam_energy(event) or nan)
        beam_status = status if identity else Status.NO_EVENT_ID
        if image is None:
            status = Status.NO_FRAME if frame is None else Status.BAD_FRAME
        return Shot(
            image,
            fs_per_px,
            mev_per_px,
            charge_pc,
            gem_uj if isfinite(gem_uj) else nan,
            timestamp,
            origin_px,
            status=status if identity else Status.NO_EVENT_ID,
            serial=timestamp if serial is None else serial,
            fiducials=fiducials,
            step=self._daq.step(event),
            beam_energy_mev=beam_energy_mev,
            beam_status=beam_status,
            tilt_deg=self._tilt_deg,
        )

    def _refresh_pvs(self, event: Any) -> None:
        if self._daq.pvs_may_have_changed(event):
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
