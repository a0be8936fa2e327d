"""Shots in, result rows out, by any method."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
import torch

from ..core.columns import FROM_SHOT, IDENTITY, blank_rows, row_dtype
from ..core.errors import InputError
from ..core.shot import Shot
from ..core.status import Rejected, Status
from ..core.tensors import download, full_float32
from ..imaging.bunch import find_bunch
from ..imaging.dark import Dark
from ..methods.common.interface import Findings, Model
from ..methods.common.sample import Reduced, reduce_bunch
from .inspection import Inspection, Reference

LARGEST = float(np.finfo(np.float32).max)
Columns = dict[str, np.ndarray]


class Analyzer:
    """A model made ready on one torch device. `dark` replaces the model's own."""

    def __init__(self, model: Model, dark: Dark | None = None, device: str | torch.device = "cpu") -> None:
        self.model, self.dark, self.time_fs = model, dark or model.dark, model.time_fs
        self.dtype = row_dtype(model.pulses, len(self.time_fs))
        self.device = torch.device(device)
        self._worker, self._blank = model.worker(self.device), blank_rows(1, self.dtype)
        self.batch_shots = self._fitting_shots = self._worker.batch_shots

    def analyze(self, shots: Iterable[Shot]) -> np.ndarray:
        """One row for each shot, in the order given, as a structured array."""
        return np.concatenate([self._blank[:0], *self.batches(shots)])

    def batches(self, shots: Iterable[Shot], size: int | None = None) -> Iterator[np.ndarray]:
        """The same rows, a batch at a time. A GPU works on one batch while the next is read."""
        shots, lag, pending = iter(shots), self.device.type == "cuda", []
        while finish := self._started(islice(shots, size or self.batch_shots)):
            pending.append(finish)
            if len(pending) > lag:
                yield pending.pop(0)()
        yield from (finish() for finish in pending)

    def inspect(self, shot: Shot, masks_fs: Sequence[float] | None = None) -> Inspection:
        """All about a shot that holds a whole bunch, flagged or not. Raises `Rejected` for the rest.

        `masks_fs` are centres for the masks, in place of those that the search would find.
        """
        bunch = find_bunch(shot, self.dark)
        reduced = reduce_bunch(bunch, self.model.needs_squares)
        given = (
            None
            if masks_fs is None
            else torch.tensor([sorted(masks_fs)], dtype=torch.float64, device=self.device)
        )
        found, rows = self._findings([reduced], given), self._labelled([_label(shot)])
        for name, values in download(found.columns)().items():
            rows[name] = values
        return Inspection(rows[0], self.time_fs, bunch, reduced, found)

    def reference(self, shot: Shot) -> Reference:
        return self.inspect(shot).reference()

    def _started(self, shots: Iterable[Shot]) -> Callable[[], np.ndarray] | None:
        """Reduce each frame as it comes, and set the worker going. Calling the result gives the rows."""
        labels, statuses, usable = [], [], []
        for shot in shots:
            labels.append(_label(shot))
            try:
                usable.append(reduce_bunch(find_bunch(shot, self.dark), self.model.needs_squares))
                statuses.append(Status.OK)
            except Rejected as rejected:
                statuses.append(rejected.status)
        if not labels:
            return None
        rows = self._labelled(labels)
        rows["status"] = statuses
        return partial(_filled, rows, self._measured(usable))

    def _findings(self, batch: list[Reduced], masks_fs: torch.Tensor | None = None) -> Findings:
        with full_float32(self.device):
            return self._worker(batch, masks_fs)

    def _labelled(self, labels: list[list]) -> np.ndarray:
        rows = self._blank.repeat(len(labels))
        for name, values in zip(FROM_SHOT, zip(*labels)):
            rows[name] = values if name in IDENTITY else [v if abs(v) < LARGEST else np.nan for v in values]
        return rows

    def _measured(self, usable: list[Reduced]) -> list[Callable[[], Columns]]:
        """In as few pieces as the device has memory for."""
        pieces = []
        while usable:
            piece = usable[: self._fitting_shots]
            try:
                pieces.append(download(self._findings(piece).columns))
                usable = usable[len(piece) :]
            except torch.cuda.OutOfMemoryError:
                if len(piece) == 1:
                    raise InputError(
                        f"{self.device} has no memory for even one shot; put fewer ranks on it, "
                        "or use --device cpu"
                    ) from None
                self._fitting_shots = len(piece) // 2
        return pieces


def _label(shot: Shot) -> list:
    return [getattr(shot, name) for name in FROM_SHOT]


def _filled(rows: np.ndarray, pieces: list[Callable[[], Columns]]) -> np.ndarray:
    waiting = np.flatnonzero(rows["status"] == Status.OK)
    for piece in pieces:
        columns = piece()
        status = columns.pop("status")
        analysed, waiting = waiting[: len(status)], waiting[len(status) :]
        rows["status"][analysed] = status
        trusted = status == Status.OK
        places = analysed[trusted]
        for name, values in columns.items():
            rows[name][places] = values[trusted]
    return rows
