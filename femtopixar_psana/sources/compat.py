"""Every use of psana's private names, each with its reason; and psana2's import, kept offline."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InputError
from ..core.temporary import temporary_attribute, temporary_environment


def import_psana(mpi_engine: bool = False) -> Any:
    """The first call decides whether psana's MPI engine is on; with it on, that call is collective."""
    during_import = {
        "KRB5_CONFIG": str(Path(__file__).parent / "psana2" / "offline-krb5.conf"),
        "PS_PARALLEL": "mpi" if mpi_engine else "none",
    }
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


def epics_updates(run: Any) -> int:
    """How many have come. psana tells no one of an update, and its look-up of a PV slows as a run grows."""
    return sum(stream.n_items for stream in run.esm.stores["epics"].env_managers)


def steps_begun(run: Any) -> int:
    """So far. `run.steps()` would take over a loop that may be the user's."""
    return run.esm.stores["scan"].env_managers[0].n_items - 1  # the first item is BeginRun


def steps_so_far(run: Any) -> list[list[Any]]:
    """Each stream's BeginStep datagrams. `run.Detector` gives a scan variable only for an event of ours."""
    return [stream.dgrams[1:] for stream in run.esm.stores["scan"].env_managers]  # the first is BeginRun


def psana1_calibration_folder(psana: Any) -> Path:
    """`DataSource.env()` is public, but a producer does not hand us its DataSource."""
    return Path(psana.det_interface._getEnv().calibDir())


def reading_in_place(psana: Any) -> AbstractContextManager:
    """psana copies each frame once more after reading it, which is a seventh of all that a shot costs."""
    manager = psana.psexp.event_manager.EventManager
    read_with_retries = manager._read

    def read(self: Any, descriptor: int, size: int, offset: int) -> Any:
        chunk = np.empty(size, np.uint8).data
        whole = os.preadv(descriptor, [chunk], offset) == size
        return chunk if whole else read_with_retries(self, descriptor, size, offset)

    return temporary_attribute(manager, "_read", read)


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
