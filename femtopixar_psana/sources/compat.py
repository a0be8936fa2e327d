"""Every use of psana's private names, each with its reason; and psana2's import, kept offline.

A deployed psana may lack any of them, so each use says what happens then. A date is when lcls2 gained a name.
"""

from __future__ import annotations

import io
import json
import os
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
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
def offline(psana: Any, streams: Sequence[str]) -> Iterator[None]:
    """psana asks SLAC's logbook for a run's streams, even for a local folder, and no option stops that.

    Releases differ in the address and in the method that asks, so every request gets this answer.
    Before `skip_calib_load` (2025-04), it also fetches the constants of every detector.
    """
    import requests

    def get(url: str, *arguments: Any, **options: Any) -> Any:
        if threading.current_thread() is not opening:
            return usual_get(url, *arguments, **options)
        answer = requests.Response()
        answer.status_code, answer.raw = 200, io.BytesIO(json.dumps({"value": list(streams)}).encode())
        return answer

    usual_get, opening = requests.get, threading.current_thread()
    with (
        temporary_attribute(requests, "get", get),
        temporary_attribute(
            psana.pscalib.calib.MDBWebUtils, "calib_constants_all_types", lambda *_, **__: {}
        ),
        temporary_environment({"PS_LIVE_FILE_LIST_STABLE_POLLS": "1"}),
    ):
        yield


def forget_detectors(psana: Any) -> None:
    """From 2025-07, psana keeps one object for each detector name. An earlier run may have fixed its type."""
    getattr(psana.detector.detector_impl.DetectorImpl, "_registry", {}).clear()


def accept_older_events(data_source: Any) -> None:
    """From 2025-07, psana drops events that are older than the last pause, as all are in a file's replay."""
    with suppress(AttributeError):
        data_source.dm._last_disable_ts = 0


def update_times(run: Any, store: str) -> list[list[int]] | None:
    """Each stream's growing list of the updates of "epics" or "scan". None if psana keeps it elsewhere.

    psana tells no one of an update, its look-up of a PV slows as a run grows, and `run.steps()` would take
    over a loop that may be the user's.
    """
    with suppress(AttributeError):
        return [stream._timestamps for stream in run.esm.stores[store].env_managers]
    return None


def run_of(event: Any) -> Any:
    """From 2025-10, an event knows its run only by name. None if that run cannot be found."""
    if hasattr(named := event.run(), "Detector"):
        return named
    with suppress(AttributeError):
        runs = import_psana().psexp.tools.RunHelper.run_by_id.values()
        return next(
            (run for run in runs if (run.runnum, run.timestamp) == (named.runnum, named.timestamp)), None
        )
    return None


def serial_data_source(psana: Any, **options: Any) -> Any:
    """`DataSource` would share the run out over all ranks, in a program that has psana's MPI engine on."""
    with temporary_attribute(psana.smalldata, "MODE", "SERIAL"):
        return psana.psexp.serial_ds.SerialDataSource(**options)


class ServerGone(Exception):
    """The shared-memory server has closed its connection."""


def end_with_server(data_source: Any) -> None:
    """psana would wait for another server, and hold Python's lock meanwhile. Without these names it does."""
    manager: Any = getattr(data_source, "dm", None)
    looping, reconnect = threading.current_thread(), getattr(manager, "_connect_shmem_cli", None)

    class Last:
        def service(self) -> None:
            raise ServerGone

    def give_up(tag: str) -> Any:
        if threading.current_thread() is looping:  # psana reads in a thread of its own from 2025-07
            raise ServerGone
        if reconnect and not hasattr(manager, "_transitions"):
            return reconnect(tag)
        manager._transitions.append(Last())
        waiting = getattr(manager, "_shmem_cond", threading.Condition())  # before 2026-07, the loop polls
        with waiting:
            waiting.notify_all()
        raise SystemExit  # ends that thread alone, quietly

    if reconnect:
        manager._connect_shmem_cli = give_up


def steps_so_far(run: Any) -> list[list[Any]]:
    """Each stream's BeginStep datagrams, or none. `run.Detector` gives a scan variable only for an event."""
    with suppress(AttributeError):
        return [stream.dgrams[1:] for stream in run.esm.stores["scan"].env_managers]  # the first is BeginRun
    return []


def psana1_calibration_folder(psana: Any) -> Path | None:
    """`DataSource.env()` is public, but a producer does not hand us its DataSource."""
    with suppress(AttributeError):
        return Path(psana.det_interface._getEnv().calibDir())
    return None


def read_in_place(psana: Any, events: Iterator[Any], damaged: Callable[[str, int], object]) -> Iterator[Any]:
    """psana copies each frame once more after reading it, which is a seventh of all that a shot costs.

    On a zeroed datagram it aborts, or goes on without a word. So `damaged` is told its file and byte.
    Without these names, psana reads in its own way.
    """
    module = getattr(psana.psexp, "events", None)
    stock: Any = getattr(module, "EventManager", None)
    if module is None or not hasattr(stock, "_read"):
        yield from events
        return

    class InPlace(stock):
        def _read(self, descriptor: int, size: int, offset: int) -> Any:
            chunk = np.empty(size, np.uint8).data
            if os.preadv(descriptor, [chunk], offset) != size:
                return super()._read(descriptor, size, offset)  # it has the retries
            if (sound := sound_bytes(chunk)) < size:
                damaged(str(Path(f"/proc/self/fd/{descriptor}").readlink()), int(offset) + sound)
                with suppress(AttributeError):
                    _empty_the_damaged(self, list(self.dm.fds).index(descriptor), chunk)
            return chunk

    while True:
        module.EventManager = InPlace
        try:
            event = next(events, None)
        finally:
            module.EventManager = stock  # the caller may read runs of its own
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
def closing_receives(run: Any) -> Iterator[None]:
    """psana's engine waits for a stop signal that never comes, and MPI reports the open receive at exit."""
    from mpi4py import MPI

    requests, comms = [], getattr(run, "comms", None)
    if comms is None or not hasattr(comms, "comm"):
        yield
        return

    class Remembering(MPI.Intracomm):
        def Irecv(self, *arguments: Any, **options: Any) -> MPI.Request:
            requests.append(super().Irecv(*arguments, **options))
            return requests[-1]

    with temporary_attribute(comms, "comm", Remembering(comms.comm)):
        yield
    for request in filter(None, requests):
        request.Cancel()
        request.Wait()
