"""psana2 as a source: a run in a folder, one xtc2 file, or shared memory."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import count, islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ..errors import InputError
from ..parallel.world import World
from ..shot import Shot
from .address import RunAddress, SharedMemory
from .layout import wanted_detectors
from .psana2_events import EventReader
from .psana_import import closing_receives, import_psana
from .source import Request
from .xtc2_files import survey_file, survey_run

ENGINE_FROM_RANKS = 4  # psana's engine keeps two ranks for itself
ENGINE_BATCH_EVENTS = 16  # with psana's 1000, one worker gets all of a short run


class Psana2Source:
    """From four ranks up, psana's MPI engine shares out a run. Below that, each rank reads its own stripe."""

    needs_dark = True

    def __init__(
        self, name: str, address: RunAddress | SharedMemory | Path, world: World, request: Request
    ) -> None:
        self.name, self._world, self._request = name, world, request
        engine = isinstance(address, RunAddress) and world.size >= ENGINE_FROM_RANKS
        self.workers = world.size
        self.files: list[Path] = []
        self.count: int | None = None
        self._share: tuple[int | None, ...] = (None,)  # the arguments of islice
        os.environ.setdefault("PS_BD_CHUNKSIZE", str(1 << 20))  # a frame at a time stays in the cache
        self._psana = world.together(lambda: import_psana(engine))
        self._engine = engine and self._psana.mode == "mpi"  # an earlier source may have settled that
        if isinstance(address, RunAddress):
            self._open_run(address)
        elif isinstance(address, Path):
            self._open_file(address)
        else:
            self._open_shared_memory(address)
        self._run: Any = next(self._data_source.runs(), None)
        self._reader = world.together(self._make_reader)
        self.read_from, self.simulated = self._reader.layout, self._reader.simulated

    def shots(self) -> Iterator[Shot]:
        events = islice(self._run.events(), *self._share)
        with closing_receives(self._run.comms) if self._engine else nullcontext():
            yield from map(self._reader, events)

    def _open_run(self, address: RunAddress) -> None:
        world, limit = self._world, self._request.max_shots
        run = world.from_root(lambda: survey_run(address, limit, self._wanted_streams))
        self.files, self.count = run.files, run.count
        options: dict[str, Any] = {"max_events": limit or 0}
        if self._engine:
            os.environ["PS_SRV_NODES"] = "0"  # no rank is needed for psana's small-data writer
            options["batch_size"] = ENGINE_BATCH_EVENTS
        else:
            numbers = count()

            def stripe(index_run: Any) -> Iterator[Any]:
                # psana calls this anew for each piece of the index, so the counter lives outside.
                return (event for event in index_run.events() if next(numbers) % world.size == world.rank)

            if world.size > 1:
                options["smd_callback"] = stripe
        # psana would ask SLAC's logbook which streams there are, even for a local folder.
        base = self._psana.psexp.ds_base.DataSourceBase
        with patch.object(base, "_get_file_info_from_db", return_value={"xtc_files": run.streams}):
            self._open(exp=address.experiment, run=address.run, dir=str(address.folder), **options)
        if self._engine:
            self.workers -= 1 + int(os.environ.get("PS_EB_NODES", 1))

    def _open_file(self, path: Path) -> None:
        run = self._world.from_root(lambda: survey_file(path, self._request.max_shots))
        self.files, self.count = run.files, run.count
        # Without an index, every rank reads it all.
        self._share = self._world.rank, run.count, self._world.size
        self._open(files=str(path))

    def _open_shared_memory(self, address: SharedMemory) -> None:
        """Each rank is a client of its own, until the run ends."""
        limit = self._request.max_shots
        self._share = (limit and len(range(self._world.rank, limit, self._world.size)),)
        try:
            self._open(shmem=address.tag)
        except AssertionError:
            raise InputError(f"no shared-memory server answers to the tag {address.tag}") from None

    def _open(self, **options: Any) -> None:
        self._data_source = self._psana.DataSource(skip_calib_load="all", log_level="ERROR", **options)

    def _make_reader(self) -> EventReader:
        if self._run is None:
            raise InputError(f"{self.name} holds no run")
        # psana keeps one object for each detector name, which an earlier run may have given another type.
        self._psana.detector.detector_impl.DetectorImpl._registry.clear()
        return EventReader(self._run, self._request)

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
