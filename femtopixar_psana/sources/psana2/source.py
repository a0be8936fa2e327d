"""psana2 as a source: a run in a folder, one xtc2 file, or shared memory."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.shot import Shot
from ...core.temporary import temporary_environment
from ...imaging.dark import Dark
from ..address import RunAddress, SharedMemory
from ..compat import (
    ServerGone,
    accept_older_events,
    closing_receives,
    end_with_server,
    forget_detectors,
    import_psana,
    offline,
    read_in_place,
    serial_data_source,
    steps_so_far,
)
from ..events import EventReader
from ..layout import wanted_detectors
from ..source import Ranks, Request, Source, Wanted
from .daq import Psana2Daq
from .run_files import RunFiles, survey_file, survey_run
from .scan import stored_variables, variables_by_step

LIVE_PAUSE_SECONDS = 86_400  # psana would give up on a paused run after a minute
INDEX_CHUNK_BYTES = 4 << 20
ENGINE_FROM_RANKS = 4  # psana's engine keeps two ranks for itself
ENGINE_BATCH_EVENTS = 16, 1000  # with psana's 1000, one worker gets all of a short run
ENGINE_BATCHES = 200  # for each worker


class Psana2Source(Source):
    """From four ranks up, psana's MPI engine shares out a run. Below that, each rank reads its own stripe."""

    _run: Any
    _reader: EventReader
    _begun = False

    def __init__(
        self, name: str, address: RunAddress | SharedMemory | Path, world: Ranks, request: Request
    ) -> None:
        self.name, self.workers, self._address, self._world = name, world.size, address, world
        self._request = request
        engine = isinstance(address, RunAddress) and world.size >= ENGINE_FROM_RANKS
        os.environ.setdefault("PS_BD_CHUNKSIZE", str(1 << 20))  # a frame at a time stays in the cache
        self._psana = world.together(lambda: import_psana(engine))
        self._engine = engine and self._psana.mode == "mpi"  # an earlier source may have settled that
        if self._engine:
            self.workers -= 1 + int(os.environ.get("PS_EB_NODES", 1))
        self._survey = survey = world.from_root(self._surveyed)
        self.count, self.repeated, self.fault = survey.count, survey.repeated, survey.fault
        self.live = survey.count is None
        self.files, self.later_fault = survey.files, survey.later_fault
        self.steps = world.from_root(lambda: stored_variables(self._psana, survey.step_headers))
        self._open(None)
        self.runs = address.runs if isinstance(address, RunAddress) else [self._run.runnum]
        self.read_from, self.simulated = self._reader.layout, self._reader.simulated

    def shots(self, wanted: Wanted | None = None) -> Iterator[Shot]:
        indexed = isinstance(self._address, RunAddress)
        # psana reads a run once, and takes a filter only when it opens one.
        if (self._begun and not self.live) or (wanted and indexed):
            self._open(wanted)
        self._begun = True
        try:
            yield from self._indexed_shots() if indexed else self._striped_shots(wanted)
        except ServerGone:
            self.damage = f"the server of {self.name} has gone"
        if self.live:
            self.steps = variables_by_step(steps_so_far(self._run))

    def _indexed_shots(self) -> Iterator[Shot]:
        limit = self._request.max_shots if self.live else None
        with closing_receives(self._run) if self._engine else nullcontext():
            yield from map(
                self._reader,
                islice(read_in_place(self._psana, iter(self._run.events()), self._damaged), limit),
            )

    def _damaged(self, path: str, byte: int) -> None:
        self.damage = self.damage or f"{path} is damaged at byte {byte}, so events lack their data"

    def _striped_shots(self, wanted: Wanted | None) -> Iterator[Shot]:
        """Without an index, every rank reads it all."""
        limit = self._request.max_shots if self.live else self.count
        for event in self._world.stripe(self._run.events(), limit, self.live):
            if wanted is None or wanted(event.timestamp, event.timestamp):
                yield self._reader(event)

    def next_run(self) -> bool:
        run = None
        if isinstance(self._address, SharedMemory) and not self.damage:
            with suppress(ServerGone), offline(self._psana, ()):
                run = next(self._runs, None)
        if run is None:
            return False
        self._run = run
        accept_older_events(self._data_source)
        self._reader = self._make_reader()
        return True

    def facility_dark(self) -> Dark | None:
        return Psana2Daq(self._run).facility_dark(self.read_from["camera"], self.runs)

    def _surveyed(self) -> RunFiles:
        if isinstance(self._address, SharedMemory):
            return RunFiles([], [], None)
        if isinstance(self._address, RunAddress):
            return survey_run(self._address, self._request, self._wanted_streams)
        return survey_file(self._address, self._request)

    def _open(self, wanted: Wanted | None) -> None:
        with offline(self._psana, self._survey.streams):
            self._connect_to(self._address, wanted)
            self._run = next(self._runs, None)
        self._reader = self._world.together(self._make_reader)

    def _connect_to(self, address: RunAddress | SharedMemory | Path, wanted: Wanted | None) -> None:
        if isinstance(address, RunAddress):
            self._connect(
                exp=address.experiment, run=address.runs[0], dir=str(address.folder), **self._sharing(wanted)
            )
        elif isinstance(address, Path):
            self._connect(files=str(address))
        else:
            try:
                self._connect(shmem=address.tag)
            except AssertionError:
                raise InputError(f"no shared-memory server answers to the tag {address.tag}") from None
            end_with_server(self._data_source)

    def _connect(self, **options: Any) -> None:
        # With psana's own 256 MB, memory would grow with the index. A datagram must fit, though.
        largest = self._survey.largest_index_datagram
        sizes = {"PS_SMD_CHUNKSIZE": str(max(INDEX_CHUNK_BYTES, 2 * largest))} if largest else {}
        alone = "exp" in options and not self._engine and self._psana.mode == "mpi"
        connect = partial(serial_data_source, self._psana) if alone else self._psana.DataSource
        with temporary_environment(sizes):
            self._data_source = connect(skip_calib_load="all", log_level="ERROR", **options)
        self._runs = self._data_source.runs()

    def _sharing(self, wanted: Wanted | None) -> dict[str, Any]:
        """The options that pick this rank's events by the index, so that it reads no others."""
        world = self._world.alone() if self._engine else self._world
        numbers, since = count(), self._survey.recent_from

        def chosen(index_run: Any) -> Iterator[Any]:
            # psana calls this anew for each piece of the index, so the counter lives outside.
            for event in index_run.events():
                time = event.timestamp
                if time >= since and (wanted is None or wanted(time, time)) and world.owns(next(numbers)):
                    yield event

        limited = self.fault or self._request.max_shots
        options: dict[str, Any] = {"max_events": (self.count or 0) if limited else 0, "live": self.live}
        if self.live:
            os.environ["PS_R_MAX_RETRIES"] = str(LIVE_PAUSE_SECONDS)
        if self._engine:
            os.environ["PS_SRV_NODES"] = "0"  # no rank is needed for psana's small-data writer
            options["batch_size"] = int(
                np.clip((self.count or 0) // (ENGINE_BATCHES * self.workers), *ENGINE_BATCH_EVENTS)
            )
        return options | ({"smd_callback": chosen} if wanted or since or world.size > 1 else {})

    def _make_reader(self) -> EventReader:
        if self._run is None:
            raise InputError(f"{self.name} holds no run")
        forget_detectors(self._psana)
        steps = max(self._survey.step_headers.values(), key=len, default=())
        return EventReader(Psana2Daq(self._run, [step.timestamp for step in steps]), self._request)

    def _wanted_streams(self, indexes: list[Path]) -> list[Path]:
        """A run's other streams can hold far more bytes than ours."""
        held = {}
        for index in indexes:
            with index.open("rb") as file:
                held[index] = set(vars(self._psana.dgram.Dgram(file_descriptor=file.fileno()).software))
        wanted = wanted_detectors(self._request)
        cameras = wanted_detectors(Request(frames_only=True, use=self._request.use)) - {"epics"}
        if not any(cameras & names for names in held.values()):
            return indexes  # so that the error can list every detector
        return [index for index in indexes if wanted & held[index]]
