"""Writes real xtc2 runs, data and index, with psana's own datagram editor."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..core.errors import InputError
from ..sources.compat import import_psana

Readings = Mapping[str, Mapping[str, Any]]  # detector, then field
BUFFER_BYTES = 40 << 20  # psana aborts on a datagram that does not fit


@dataclass(frozen=True)
class Detector:
    """`kind`, `algorithm` and `version` select psana's class. A field is (numpy type, dimensions)."""

    name: str
    kind: str
    version: tuple[int, int, int]
    fields: Mapping[str, tuple[type, int]]
    algorithm: str = "raw"


@dataclass(frozen=True)
class Event:
    """`pvs` are changes, which reach EPICS just before the event. With `scan` it begins a step."""

    timestamp: int
    readings: Readings
    pvs: Mapping[str, float] = field(default_factory=dict)
    scan: Mapping[str, float | str] | None = None


_RUN_INFO = Detector("runinfo", "runinfo", (0, 0, 1), {"expt": (str, 1), "runnum": (np.uint32, 0)}, "runinfo")
_OFFSETS = Detector(
    "smdinfo", "offset", (0, 0, 0), dict.fromkeys(("intOffset", "intDgramSize"), (np.uint64, 0)), "offsetAlg"
)


def epics_detector(names: Iterable[str]) -> Detector:
    return Detector("epics", "epics", (2, 0, 0), dict.fromkeys(names, (np.float64, 0)))


def scan_detector(variables: Mapping[str, float | str]) -> Detector:
    """For variables of these names and types."""
    fields = {
        name: (str, 1) if isinstance(value, str) else (np.float64, 0) for name, value in variables.items()
    }
    return Detector("scan", "scan", (2, 0, 0), fields)


def run_paths(folder: Path, experiment: str, run: int, stream: int = 0) -> tuple[Path, Path]:
    """A stream's data file and index."""
    stem = f"{experiment}-r{run:04d}-s{stream:03d}-c000"
    return folder / f"{stem}.xtc2", folder / "smalldata" / f"{stem}.smd.xtc2"


def write_run(
    folder: Path, experiment: str, run: int, streams: Sequence[Sequence[Detector]], events: Iterable[Event]
) -> None:
    """There must be an event, and each must come at least 2 ns after the last, or 6 to begin a step."""
    kinds = import_psana().psexp.TransitionId
    events = iter(events)
    first = next(events)
    (folder / "smalldata").mkdir(parents=True, exist_ok=True)
    buffer = bytearray(BUFFER_BYTES)
    with ExitStack() as stack:
        pairs = []
        for number, detectors in enumerate(streams):
            data, index = (
                stack.enter_context(p.open("wb")) for p in run_paths(folder, experiment, run, number)
            )
            contents = ((data, [*detectors, _RUN_INFO]), (index, [*detectors, _RUN_INFO, _OFFSETS]))
            pairs.append([_Writer(file, held, first.timestamp - 5, buffer) for file, held in contents])

        def announce(kind: int, timestamp: int, readings: Readings) -> None:
            for writer in chain.from_iterable(pairs):
                writer.append(kind, timestamp, readings)

        announce(kinds.BeginRun, first.timestamp - 4, {"runinfo": {"expt": experiment, "runnum": run}})
        pvs: dict[str, float] = {}
        for event in chain([first], events):
            if event is not first and event.scan is not None:
                announce(kinds.Disable, event.timestamp - 5, {})
                announce(kinds.EndStep, event.timestamp - 4, {})
            if event is first or event.scan is not None:
                announce(kinds.BeginStep, event.timestamp - 3, {"scan": event.scan} if event.scan else {})
                announce(kinds.Enable, event.timestamp - 2, {})
            if event.pvs:
                pvs.update(event.pvs)
                announce(kinds.SlowUpdate, event.timestamp - 1, {"epics": pvs})
            for data_writer, index_writer in pairs:
                offset, size = data_writer.append(kinds.L1Accept, event.timestamp, event.readings)
                where = {"smdinfo": {"intOffset": offset, "intDgramSize": size}}
                index_writer.append(kinds.L1Accept, event.timestamp, where)
        for later, kind in enumerate((kinds.Disable, kinds.EndStep, kinds.EndRun), 1):
            announce(kind, event.timestamp + later, {})


class _Writer:
    def __init__(
        self, file: BinaryIO, detectors: Sequence[Detector], timestamp: int, buffer: bytearray
    ) -> None:
        psana = import_psana()
        self._file, self._buffer, self._editor = file, buffer, psana.dgramedit
        try:
            self._configure = self._editor.DgramEdit(
                transition_id=psana.psexp.TransitionId.Configure, ts=timestamp, bufsize=BUFFER_BYTES
            )
        except AttributeError as error:
            raise InputError(
                f"this psana cannot write runs ({error}); that takes one from September 2025 on"
            ) from error
        self._records = {}
        for number, detector in enumerate(detectors):
            handle = self._configure.Detector(
                self._editor.DetectorDef(detector.name, detector.kind, "simulated"),
                self._editor.AlgDef(detector.algorithm, *detector.version),
                dict(detector.fields),
                nodeId=1,
                namesId=number,
                segment=0,
            )
            self._records[detector.name] = getattr(handle, detector.algorithm), detector.fields
        self._store(self._configure)

    def append(self, kind: int, timestamp: int, readings: Readings) -> tuple[int, int]:
        """Write this file's share of the readings, with 0 for fields left out. Returns offset and size."""
        datagram = self._editor.DgramEdit(
            transition_id=kind, config_dgramedit=self._configure, ts=timestamp, bufsize=BUFFER_BYTES
        )
        for name, (record, fields) in self._records.items():
            if name in readings:
                for key in fields:
                    value = readings[name].get(key, 0)
                    setattr(
                        record, key, np.ascontiguousarray(value) if isinstance(value, np.ndarray) else value
                    )
                datagram.adddata(record)
        return self._store(datagram)

    def _store(self, datagram: Any) -> tuple[int, int]:
        datagram.save(self._buffer)
        return self._file.tell(), self._file.write(memoryview(self._buffer)[: datagram.size])
