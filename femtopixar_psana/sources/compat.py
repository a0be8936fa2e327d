"""Every use of psana's private names, each with its reason; and psana2's import, kept offline."""

from __future__ import annotations

import os
import struct
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InputError
from ..core.temporary import temporary_attribute, temporary_environment
from .datagrams import XTC2, sound_bytes


def import_psana(mpi_engine: bool = False) -> Any:
    """The first call decides whether psana's MPI engine is on; with it on, that call is collective.

    Unless it is asked for, that is left to PS_PARALLEL, as if the caller had imported psana.
    """
    during_import = {"KRB5_CONFIG": str(Path(__file__).parent / "psana2" / "offline-krb5.conf")}
    during_import |= {"PS_PARALLEL": "mpi"} if mpi_engine else {}
    try:
        with temporary_environment(during_import):
            import psana
            import psana.dgramedit
    except ImportError as error:
        raise InputError(
            f"xtc2 runs need psana2, which cannot be imported ({error}); "
            "use SLAC's conda2 environment, or install this package with its [psana] extra"
        ) from error
    return psana


def numpy_1_types() -> AbstractContextManager:
    """Parts of psana 4.3.4 read a table, when they are imported, that numpy 2 no longer has."""
    types = {"int": [np.int64], "uint": [np.uint64], "float": [np.float64], "complex": [np.complex128]}
    return temporary_attribute(np, "sctypes", getattr(np, "sctypes", types))


@contextmanager
def local_streams(psana: Any, streams: list[str]) -> Iterator[None]:
    """psana asks SLAC's logbook for a run's streams, even for a local folder, and no option stops that."""

    def answer(*_: object) -> dict[str, list[str]]:
        return {"xtc_files": streams}

    base = psana.psexp.ds_base.DataSourceBase
    with (
        temporary_attribute(base, "_get_file_info_from_db", answer),
        temporary_attribute(base, "_get_file_info_from_db_with_retry", answer),  # older releases lack it
    ):
        yield


def forget_detectors(psana: Any) -> None:
    """psana keeps one object for each detector name, which an earlier run may have given another type."""
    psana.detector.detector_impl.DetectorImpl._registry.clear()


def accept_older_events(data_source: Any) -> None:
    """psana drops events that are older than the last pause, as all are when a server replays a file."""
    data_source.dm._last_disable_ts = 0


def last_epics_update(run: Any, timestamp: int) -> int:
    """Its timestamp, or 0. psana tells no one of an update, and its look-up of a PV slows as a run grows."""
    series = (stream._timestamps for stream in run.esm.stores["epics"].env_managers)
    return max((times[place - 1] for times in series if (place := bisect_right(times, timestamp))), default=0)


def steps_begun(run: Any, timestamp: int) -> int:
    """By then. `run.steps()` would take over a loop that may be the user's."""
    times = run.esm.stores["scan"].env_managers[0]._timestamps
    return bisect_right(times, timestamp, 1) - 1  # the first item is BeginRun


def run_of(event: Any) -> Any:
    """An event knows its run only by name. None if that run is gone."""
    runs = import_psana().psexp.tools.RunHelper.run_by_id.values()
    return next((run for run in runs if run._run_ctx is event.run()), None)


def serial_data_source(psana: Any, **options: Any) -> Any:
    """`DataSource` would share the run out over all ranks, in a program that has psana's MPI engine on."""
    with temporary_attribute(psana.smalldata, "MODE", "SERIAL"):
        return psana.psexp.serial_ds.SerialDataSource(**options)


class ServerGone(Exception):
    """The shared-memory server has closed its connection."""


def end_with_server(data_source: Any) -> None:
    """psana's reading thread would wait for another server, and hold Python's lock meanwhile."""
    manager = data_source.dm

    class Last:
        def service(self) -> None:
            raise ServerGone

    def give_up(_: str) -> None:
        with manager._shmem_cond:
            manager._transitions.append(Last())
            manager._shmem_cond.notify_all()
        raise SystemExit  # ends that thread alone, quietly

    manager._connect_shmem_cli = give_up


def steps_so_far(run: Any) -> list[list[Any]]:
    """Each stream's BeginStep datagrams. `run.Detector` gives a scan variable only for an event of ours."""
    return [stream.dgrams[1:] for stream in run.esm.stores["scan"].env_managers]  # the first is BeginRun


def psana1_calibration_folder(psana: Any) -> Path:
    """`DataSource.env()` is public, but a producer does not hand us its DataSource."""
    return Path(psana.det_interface._getEnv().calibDir())


def read_in_place(psana: Any, events: Iterator[Any], damaged: Callable[[str, int], object]) -> Iterator[Any]:
    """psana copies each frame once more after reading it, which is a seventh of all that a shot costs.

    On a zeroed datagram it aborts, or goes on without a word. So `damaged` is told its file and byte.
    """
    manager = psana.psexp.event_manager.EventManager
    read_with_retries = manager._read

    def read(self: Any, descriptor: int, size: int, offset: int) -> Any:
        chunk = np.empty(size, np.uint8)
        if os.preadv(descriptor, [chunk.data], offset) != size:
            return read_with_retries(self, descriptor, size, offset)
        if (sound := sound_bytes(chunk.data)) < size:
            _empty_the_damaged(self, list(self.dm.fds).index(descriptor), chunk.data)
            damaged(self.dm.fds_map[descriptor], int(offset) + sound)
        return chunk.data

    while True:
        with temporary_attribute(manager, "_read", read):  # never while the caller has control
            event = next(events, None)
        if event is None:
            return
        yield event


def _empty_the_damaged(manager: Any, stream: int, chunk: memoryview) -> None:
    """Each takes the header of its entry in the index, and no content."""
    (header, before_extent), start = XTC2, 0
    for event in range(manager.i_evt, len(manager.bd_size_array)):
        size, entry = int(manager.bd_size_array[event, stream]), int(manager.smd_offset_array[event, stream])
        if start >= len(chunk):
            break
        if size and sound_bytes(chunk[start : start + size]) < size:
            empty = bytes(manager.smd_view[entry : entry + header.size - 4]) + struct.pack(
                "<I", header.size - before_extent
            )
            chunk[start : start + header.size] = empty
        start += size


@contextmanager
def closing_receives(comms: Any) -> Iterator[None]:
    """psana's engine waits for a stop signal that never comes, and MPI reports the open receive at exit."""
    from mpi4py import MPI

    requests = []

    class Remembering(MPI.Intracomm):
        def Irecv(self, *arguments: Any, **options: Any) -> MPI.Request:
            requests.append(super().Irecv(*arguments, **options))
            return requests[-1]

    with temporary_attribute(comms, "comm", Remembering(comms.comm)):
        yield
    for request in filter(None, requests):
        request.Cancel()
        request.Wait()
