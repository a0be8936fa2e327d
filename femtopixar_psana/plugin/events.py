"""Analyses the events of a psana loop that the user runs."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Union

import numpy as np

from ..analysis.analyzer import Analyzer
from ..core.columns import columns_of
from ..core.errors import InputError
from ..core.shot import Shot
from ..files.by_run import file_for_runs
from ..files.dark import load_dark
from ..files.model import load_model
from ..imaging.dark import Dark
from ..methods.common.interface import Model
from ..parallel.devices import claimed_device
from ..sources.compat import run_of
from ..sources.events import Daq, EventReader
from ..sources.psana1.daq import Psana1Daq, has_psana1
from ..sources.psana2.daq import Psana2Daq
from ..sources.source import Request

PathLike = Union[str, "os.PathLike[str]"]
Values = dict[str, Any]
BATCH_EVENTS = 64  # each holds on to all its detectors' data


class EventAnalyzer:
    """`run` is psana2's run. With psana1, make the DataSource first; `run` is then its number, or None.

    `model` and `dark` may be files, or folders to look in by run number. `use` is as `--use`. Whatever
    the whole run lacks raises `InputError` here. It sets torch and OpenCV to one thread.
    """

    def __init__(
        self,
        model: Model | PathLike,
        run: Any = None,
        dark: Dark | PathLike | None = None,
        use: Mapping[str, object] | None = None,
        device: str = "cpu",
    ) -> None:
        psana2 = hasattr(run, "detnames")
        if not (psana2 or has_psana1()):
            raise InputError(f"run is {run!r}; pass psana2's run, as in next(ds.runs())")
        daq: Daq = Psana2Daq(run) if psana2 else Psana1Daq()
        runs = [] if run is None else [int(run.runnum if psana2 else run)]
        self._request = Request(use=as_texts(use))
        self._reader, self._readers = EventReader(daq, self._request), {}
        if psana2:
            self._readers[run.runnum, run.timestamp] = self._reader
        self.layout = self._reader.layout
        paths = {"model": model, "dark": dark}
        self._paths = {
            kind: Path(path) for kind, path in paths.items() if isinstance(path, (str, os.PathLike))
        }
        self._files = self._files_for(runs)
        if not isinstance(model, Model):
            model = load_model(self._files["model"])
        if dark is not None and not isinstance(dark, Dark):
            dark = load_dark(self._files["dark"])
        dark = dark or model.dark or daq.facility_dark(self.layout["camera"], runs)
        if dark is None:
            raise InputError(
                "the model holds no dark, and xtcavDark made none for this run; pass one as dark="
            )
        self.analyzer = Analyzer(model, dark, claimed_device(device))
        self.time_fs = self.analyzer.time_fs

    def read(self, event: Any) -> Shot:
        """With the PVs of the event's own run."""
        if not self._readers:
            return self._reader(event)
        key = event.run().runnum, event.run().timestamp
        if key not in self._readers:
            if (run := run_of(event)) is None or self._files_for([key[0]]) != self._files:
                raise InputError(f"run {key[0]} needs an analyzer of its own; make one with that run")
            self._readers[key] = EventReader(Psana2Daq(run), self._request)
        return self._readers[key](event)

    def _files_for(self, runs: list[int]) -> dict[str, Path]:
        return {kind: file_for_runs(path, runs, kind) for kind, path in self._paths.items()}

    def __call__(self, event: Any) -> Values:
        """The result's columns for an event. With psana1, the loop must be at it."""
        return as_values(self.analyzer.analyze([self.read(event)])[0])

    def batched(
        self,
        events: Iterable[Any],
        also: Callable[[Any], Mapping[str, Any]] | None = None,
        size: int | None = None,
    ) -> Iterator[tuple[Any, Values]]:
        """Each event with its columns, in order, and several times as fast.

        psana has moved on by the time that an event comes back, and EPICS then gives later values. So read
        PVs in `also`, which is called while psana is at the event. What it returns joins the columns.
        """
        waiting: deque[tuple[Any, Values]] = deque()

        def shots() -> Iterator[Shot]:
            for event in events:
                waiting.append((event, dict(also(event)) if also else {}))
                yield self.read(event)

        for rows in self.analyzer.batches(shots(), size or min(BATCH_EVENTS, self.analyzer.batch_shots)):
            for row in rows:
                event, more = waiting.popleft()
                yield event, as_values(row) | more


def as_texts(use: Mapping[str, object] | None) -> dict[str, str]:
    return {key: str(value) for key, value in (use or {}).items()}


def as_values(row: np.void) -> Values:
    """Copies, as psana's small-data writer makes none."""
    return {column.name: row[column.name].copy() for column in columns_of(row.dtype)}
