"""Imports psana2 without letting it reach for SLAC's servers, and works around its rough edges."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from ...core.errors import InputError


def import_psana(mpi_engine: bool = False) -> Any:
    """The first call decides whether psana's MPI engine is on; with it on, that call is collective."""
    during_import = {
        "KRB5_CONFIG": str(Path(__file__).with_name("offline-krb5.conf")),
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


@contextmanager
def temporary_environment(values: Mapping[str, str]) -> Iterator[None]:
    """Only these variables are put back: psana leaves notes for itself in others."""
    with patch.dict(os.environ, values):
        yield
        others = {name: value for name, value in os.environ.items() if name not in values}
    os.environ.update(others)


def numpy_1_types() -> AbstractContextManager:
    """Parts of psana 4.3.4 read a table, when they are imported, that numpy 2 no longer has."""
    types = {"int": [np.int64], "uint": [np.uint64], "float": [np.float64], "complex": [np.complex128]}
    return patch.dict(vars(np), sctypes=vars(np).get("sctypes", types))


def reading_in_place(psana: Any) -> AbstractContextManager:
    """psana copies each frame once more after reading it, which is a seventh of all that a shot costs."""
    manager = psana.psexp.event_manager.EventManager
    read_with_retries = manager._read

    def read(self: Any, descriptor: int, size: int, offset: int) -> Any:
        chunk = np.empty(size, np.uint8).data
        whole = os.preadv(descriptor, [chunk], offset) == size
        return chunk if whole else read_with_retries(self, descriptor, size, offset)

    return patch.object(manager, "_read", read)


@contextmanager
def closing_receives(comms: Any) -> Iterator[None]:
    """psana's engine waits for a stop signal that never comes, and MPI reports the open receive at exit."""
    from mpi4py import MPI

    requests = []

    class Remembering(MPI.Intracomm):
        def Irecv(self, *arguments: Any, **options: Any) -> MPI.Request:
            requests.append(super().Irecv(*arguments, **options))
            return requests[-1]

    with patch.object(comms, "comm", Remembering(comms.comm)):
        yield
    for request in filter(None, requests):
        request.Cancel()
        request.Wait()
