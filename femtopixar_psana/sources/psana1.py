"""psana1 as a source. Each rank walks all events and reads its own stripe, so no rank waits for another."""

from __future__ import annotations

import glob
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files.by_run import file_for_runs
from ..files.dark import load_dark
from ..imaging.dark import Dark
from ..parallel.world import World
from ..shot import Shot
from .address import RunAddress, SharedMemory
from .datagrams import XTC1, ends_with, walk
from .events import BEAM_FIELDS, Daq, EventReader, Reader
from .source import Request, Source, Wanted

CAMERA = "XrayTransportDiagnostic.0:Opal1000.0"
BEAM, GAS_MONITOR = "EBeam", "FEEGasDetEnergy"
PEDESTALS = Path("Xtcav::CalibV1", CAMERA, "pedestals")


def has_psana1() -> bool:
    return find_spec("_psana") is not None  # its compiled core, which psana2 lacks


def is_psana1(address: RunAddress | SharedMemory | Path) -> bool:
    if isinstance(address, RunAddress):
        return bool(_run_files(address, address.runs[0]))
    return address.suffix == ".xtc" if isinstance(address, Path) else has_psana1()


def import_psana1() -> Any:
    if not has_psana1():
        raise InputError(".xtc runs need psana1; use SLAC's conda1 environment")
    import psana

    return psana


class Psana1Daq(Daq):
    """The run of psana1's latest DataSource."""

    def __init__(self) -> None:
        self._psana = import_psana1()
        named, pvs = (
            {name for names in self._psana.DetNames(kind) for name in names if name}
            for kind in ("detectors", "epics")
        )
        # psana1 makes these two whether or not the run has them.
        self.detectors, self.pvs = named | {BEAM, GAS_MONITOR}, pvs
        self.usual_names = {
            "camera": ("xtcav" if "xtcav" in named else CAMERA,),
            "ebeam": (BEAM,),
            "gem": (GAS_MONITOR,),
        }

    def camera(self, name: str) -> Reader:
        try:
            return self._psana.Detector(name).raw
        except KeyError as error:  # it has an alias, but is not in the data
            raise InputError(
                f"the run holds no data of the camera {name} ({error}); is it in the recorder's stream?"
            ) from error

    def beam(self, name: str) -> list[Reader]:
        return self._fields(name, BEAM_FIELDS)

    def gas_monitor(self, name: str) -> list[Reader]:
        return self._fields(name, ("f_11_ENRC", "f_12_ENRC"))

    def pv(self, name: str) -> Reader:
        return self._psana.Detector(name)

    def identity(self, event: Any) -> tuple[int, int] | None:
        event_id = event.get(self._psana.EventId)
        return (
            None
            if event_id is None
            else (event_id.time()[0] << 32 | event_id.time()[1], event_id.fiducials())
        )

    def facility_dark(self, camera: str, runs: Sequence[int]) -> Dark | None:
        folder = Path(self._psana.det_interface._getEnv().calibDir(), PEDESTALS)
        return load_dark(file_for_runs(folder, runs, "dark")) if runs and any(folder.glob("*.data")) else None

    def _fields(self, name: str, fields: tuple[str, ...]) -> list[Reader]:
        detector = self._psana.Detector(name)

        def reader(field: str) -> Reader:
            return lambda event: None if (data := detector.get(event)) is None else getattr(data, field)()

        return [reader(field) for field in fields]


class Psana1Source(Source):
    psana1 = True

    def __init__(
        self, name: str, address: RunAddress | SharedMemory | Path, world: World, request: Request
    ) -> None:
        self.name, self.workers, self._world, self._request = name, world.size, world, request
        if isinstance(address, RunAddress):
            self.runs, runs = address.runs, ",".join(map(str, address.runs))
            self.files, self.fault = world.from_root(lambda: _survey(address, request))
            indexed = any(path.name.endswith(".smd.xtc") for path in self.files)
            words = f"exp={address.experiment}:run={runs}:dir={address.folder}" + ":smd" * indexed
        elif isinstance(address, Path):
            self.files, words = [address], str(address)
        else:
            self.live, words = True, f"shmem={address.tag}" + ":stop=no" * request.live
        world.together(lambda: self._open(words))

    def shots(self, wanted: Wanted | None = None) -> Iterator[Shot]:
        serial = -1
        try:
            events = enumerate(self._data_source.events())
            for serial, event in self._world.stripe(events, self._request.max_shots, self.live):
                if wanted is None or wanted(serial, (self._daq.identity(event) or (0,))[0]):
                    yield self._reader(event, serial)
        except RuntimeError as error:  # psana1's C++ exceptions
            self.fault = (
                f"{self.fault or self.name + ' is damaged'}; psana1 stopped near event {serial + 1} ({error})"
            )

    def facility_dark(self) -> Dark | None:
        return self._daq.facility_dark(CAMERA, self.runs)

    def _open(self, words: str) -> None:
        try:
            self._data_source = import_psana1().DataSource(words)
        except RuntimeError as error:
            raise InputError(f"psana1 cannot open {self.name}: {error}") from error
        self._daq = Psana1Daq()
        self._reader = EventReader(self._daq, self._request)
        self.read_from, self.simulated = self._reader.layout, self._reader.simulated


def _run_files(address: RunAddress, run: int) -> list[Path]:
    """Their names begin with the experiment's name or, in older ones, its number."""
    return sorted(address.folder.glob(f"*-r{run:04d}-s*-c*.xtc"))


def _survey(address: RunAddress, request: Request) -> tuple[list[Path], str | None]:
    """The files, and what is wrong with them: each index must be whole, and end as its data file does."""
    files, faults = [], []
    for run in address.runs:
        if not _run_files(address, run) or any(address.folder.glob(f"*-r{run:04d}-s*.inprogress")):
            raise InputError(
                f"run {run} of {address.experiment} is not in {address.folder}, or not yet whole"
            )
        for data in _run_files(address, run):
            index = address.folder / "smalldata" / f"{data.stem}.smd.xtc"
            files.append(data)
            with suppress(FileNotFoundError):
                headers = list(walk(index, XTC1))
                files.append(index)
                last_chunk = data == max(
                    address.folder.glob(glob.escape(data.name.rsplit("-c", 1)[0]) + "-c*.xtc")
                )
                if not headers or sum(header.size for header in headers) != index.stat().st_size:
                    faults.append(f"{index} is cut short after datagram {len(headers)}")
                elif last_chunk and not ends_with(data, headers[-1].timestamp):
                    faults.append(f"{data} does not end as its index does; one of them is cut short")
    fault = "; ".join(faults) or None
    if fault and not request.sound_part:
        raise InputError(f"{fault}; restore the file")
    return files, fault
