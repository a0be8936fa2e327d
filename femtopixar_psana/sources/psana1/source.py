"""psana1 as a source. Each rank walks all events and reads its own stripe, so no rank waits for another."""

from __future__ import annotations

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.shot import Shot
from ...imaging.dark import Dark
from ..address import RunAddress, SharedMemory
from ..datagrams import XTC1, ends_with, walk
from ..events import EventReader
from ..source import Ranks, Request, Source, Wanted
from .daq import CAMERA, Psana1Daq, has_psana1, import_psana1


def is_psana1(address: RunAddress | SharedMemory | Path) -> bool:
    if isinstance(address, RunAddress):
        return bool(_run_files(address, address.runs[0]))
    return address.suffix == ".xtc" if isinstance(address, Path) else has_psana1()


class Psana1Source(Source):
    psana1 = True
    _begun = False

    def __init__(
        self, name: str, address: RunAddress | SharedMemory | Path, world: Ranks, request: Request
    ) -> None:
        self.name, self.workers, self._world, self._request = name, world.size, world, request
        if isinstance(address, RunAddress):
            self.runs, runs = address.runs, ",".join(map(str, address.runs))
            self.files, self.fault = world.from_root(lambda: _survey(address, request))
            # With `smd`, psana1 would pass over a file that has no index, without a word.
            indexed = 2 * sum(path.name.endswith(".smd.xtc") for path in self.files) == len(self.files)
            words = f"exp={address.experiment}:run={runs}:dir={address.folder}" + ":smd" * indexed
        elif isinstance(address, Path):
            self.files, words = [address], str(address)
        else:
            self.live, words = True, f"shmem={address.tag}" + ":stop=no" * request.live
        self._words, self.steps = words, {0: {}}
        world.together(self._open)

    def shots(self, wanted: Wanted | None = None) -> Iterator[Shot]:
        try:
            for serial, event in self._world.stripe(self._events(), self._request.max_shots, self.live):
                if wanted is None or wanted(serial, self._timestamp(event)):
                    yield self._reader(event, serial)
        except RuntimeError as error:  # psana1's C++ exceptions
            self.fault = self.fault or f"{self.name} is damaged"
            if (stop := f"; psana1 stopped near event {self._walked} ({error})") not in self.fault:
                self.fault += stop

    def _events(self) -> Iterator[tuple[int, Any]]:
        """Every event with its serial, from the start."""
        if self._begun and not self.live:
            self._open()
        self._begun, self._walked = True, 0
        for number, step in enumerate(self._data_source.steps()):
            self._daq.current_step, self.steps[number] = number, self._daq.scan_variables()
            for event in step.events():
                yield self._walked, event
                self._walked += 1

    def _timestamp(self, event: Any) -> int:
        return (self._daq.identity(event) or (0,))[0]

    def facility_dark(self) -> Dark | None:
        return self._daq.facility_dark(CAMERA, self.runs)

    def _open(self) -> None:
        try:
            self._data_source = import_psana1().DataSource(self._words)
        except RuntimeError as error:
            raise InputError(f"psana1 cannot open {self.name}: {error}") from error
        self._daq = Psana1Daq()
        self._reader = EventReader(self._daq, self._request)
        self.read_from, self.simulated = self._reader.layout, self._reader.simulated


def _run_files(address: RunAddress, run: int) -> list[Path]:
    """Their names begin with the experiment's name or, in older ones, its number."""
    return sorted(address.folder.glob(f"*-r{run:04d}-s*-c*.xtc"))


def _survey(address: RunAddress, request: Request) -> tuple[list[Path], str | None]:
    """The files, and what is wrong with them: each index must be whole, and end as its data file does.

    A data file without an index must be whole itself.
    """
    files, faults = [], []
    for run in address.runs:
        if not _run_files(address, run) or any(address.folder.glob(f"*-r{run:04d}-s*.inprogress")):
            raise InputError(
                f"run {run} of {address.experiment} is not in {address.folder}, or not yet whole"
            )
        for index in sorted((address.folder / "smalldata").glob(f"*-r{run:04d}-s*-c*.smd.xtc")):
            if not (data := address.folder / index.name.replace(".smd.", ".")).exists():
                faults.append(f"{data} is missing, though it has an index")
        for data in _run_files(address, run):
            index = address.folder / "smalldata" / f"{data.stem}.smd.xtc"
            files += [data, index] if index.exists() else [data]
            headers = list(walk(files[-1], XTC1))
            chunks = address.folder.glob(glob.escape(data.name.rsplit("-c", 1)[0]) + "-c*.xtc")
            if not headers or sum(header.size for header in headers) != files[-1].stat().st_size:
                faults.append(f"{files[-1]} is cut short after datagram {len(headers)}")
            elif index.exists() and data == max(chunks) and not ends_with(data, headers[-1].timestamp):
                faults.append(f"{data} does not end as its index does; one of them is cut short")
    fault = "; ".join(faults) or None
    if fault and not request.sound_part:
        raise InputError(f"{fault}; restore the file")
    return files, fault
