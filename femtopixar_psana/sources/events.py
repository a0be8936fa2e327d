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
    AMPLITUDE,
    BEAM_FIELDS,
    CALIBRATION_NAMES,
    CHARGE,
    ELECTRON_PC,
    ENERGY_DAMAGE_BIT,
    FEWEST_ELECTRONS,
    PHASE,
    REGION_NAMES,
    SIMULATED_PV,
    pixel_scales,
)
from .layout import OR, TILT, as_number, choose_layout
from .source import Request

Reader = Callable[[Any], Any]
BEAM_ENERGY_FIELD, DAMAGE_FIELD = "ebeamL3Energy", "damageMask"
MAY_BE_ZERO = "top", "left"


class Daq(ABC):
    """One psana's view of a run. A reader gives None for what an event lacks."""

    detectors: Collection[str]
    pvs: Collection[str]
    usual_names: Mapping[str, tuple[str, ...]]

    @abstractmethod
    def camera(self, name: str) -> Reader: ...

    @abstractmethod
    def number(self, name: str, field: str) -> Reader:
        """For one field of a detector. Without a `field`, for its only value."""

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
    def step(self, timestamp: int) -> int:
        """The scan step of the event that the loop is at; -1 if unknown."""

    def pvs_may_have_changed(self, event: Any) -> bool:
        """Since the event of the last call."""
        return True


class EventReader:
    """With psana1, call it while the loop is at the event: later, EPICS gives newer values."""

    def __init__(self, daq: Daq, request: Request) -> None:
        self.layout = layout = choose_layout(daq.detectors, daq.pvs, request, daq.usual_names)
        self.simulated = SIMULATED_PV in daq.pvs
        self._daq, self._frame, self._every_event = daq, daq.camera(layout["camera"]), request.lagged
        self._gem = daq.gas_monitor(layout["gem"]) if "gem" in layout else []
        self._tilt_deg = float(layout.get(TILT, 0))
        self._pvs: dict[str, float] = dict.fromkeys((*CALIBRATION_NAMES, *REGION_NAMES), nan)
        self._pv_readers: dict[str, list[Reader]] = {}
        for name in self._pvs.keys() & layout.keys():
            self._pv_readers[name] = [self._reader(text) for text in layout[name].split(OR)]
        ebeam = layout.get("ebeam")
        self._damage = daq.number(ebeam, DAMAGE_FIELD) if ebeam else _nothing
        self._beam_energy = daq.beam_energy(ebeam) if ebeam else _nothing
        self._beam: dict[str, Reader] = dict.fromkeys(BEAM_FIELDS, _nothing)
        self._damage_bits = 0
        for name, (field, damage_bit) in BEAM_FIELDS.items():
            if name in layout:
                self._beam[name] = self._reader(layout[name])
            elif ebeam:
                self._beam[name] = daq.number(ebeam, field)
                self._damage_bits |= damage_bit

    def __call__(self, event: Any, serial: int | None = None) -> Shot:
        """Without a `serial`, the timestamp is it."""
        identity = self._daq.identity(event)
        timestamp, fiducials = identity or (0, -1)
        readings, charge = [read(event) for read in self._gem], self._beam[CHARGE](event)
        gem_uj = nan if not readings or None in readings else 1e3 * float(sum(readings)) / len(readings)
        frame, charge_pc = self._frame(event), _number(charge)
        if CHARGE not in self.layout or charge_pc > FEWEST_ELECTRONS:
            charge_pc *= ELECTRON_PC
        shared: dict[str, Any] = {
            "charge_pc": charge_pc,
            "gem_uj": gem_uj if isfinite(gem_uj) else nan,
            "timestamp": timestamp,
            "serial": timestamp if serial is None else serial,
            "fiducials": fiducials,
            "step": self._daq.step(timestamp),
        }
        if frame is None and not self._every_event:
            return Shot.without_frame(status=Status.NO_FRAME if identity else Status.NO_EVENT_ID, **shared)
        image, origin_px, fs_per_px, mev_per_px, status = None, None, nan, nan, Status.NO_BEAM_DATA
        if frame is not None:  # at SLAC, PVs have been wrong on events without a frame
            self._refresh_pvs(event)
            image, origin_px = self._placed(frame)
        amplitude_mv, phase_deg, damage = (
            self._beam[AMPLITUDE](event),
            self._beam[PHASE](event),
            self._damage(event),
        )
        if not any(value is None for value in (amplitude_mv, phase_deg, charge)):
            fs_per_px, mev_per_px, status = pixel_scales(self._pvs, _number(amplitude_mv), _number(phase_deg))
            status = Status.BEAM_DATA_DAMAGED if (damage or 0) & self._damage_bits else status
        # The DAQ writes 0 for a value that it lacks.
        beam_energy_mev = nan if (damage or 0) & ENERGY_DAMAGE_BIT else float(self._beam_energy(event) or nan)
        beam_status = status if identity else Status.NO_EVENT_ID
        if image is None:
            status = Status.NO_FRAME if frame is None else Status.BAD_FRAME
        return Shot(
            image,
            fs_per_px,
            mev_per_px,
            origin_px=origin_px,
            status=status if identity else Status.NO_EVENT_ID,
            beam_energy_mev=beam_energy_mev,
            beam_status=beam_status,
            tilt_deg=self._tilt_deg,
            **shared,
        )

    def _reader(self, text: str) -> Reader:
        """For a PV, a number, or a detector and perhaps its field."""
        if text in self._daq.pvs:
            return self._daq.pv(text)
        if (number := as_number(text)) is not None:
            return lambda _: number
        return self._daq.number(*text.partition(".")[::2])

    def _refresh_pvs(self, event: Any) -> None:
        if self._daq.pvs_may_have_changed(event):
            for name, readers in self._pv_readers.items():
                values = (_number(read(event)) for read in readers)
                self._pvs[name] = next((v for v in values if isfinite(v) and (v or name in MAY_BE_ZERO)), nan)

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


def _nothing(_: Any) -> None:
    return None


def _number(reading: Any) -> float:
    """NaN for what is not one number."""
    try:
        return float(reading.item() if isinstance(reading, np.ndarray) else reading)
    except (TypeError, ValueError):
        return nan
