"""Shots in, result rows out, by any method."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from operator import attrgetter
from typing import cast

import numpy as np
import torch

from ..core.columns import FROM_SHOT, IDENTITY, blank_rows
from ..core.errors import InputError
from ..core.shot import Shot
from ..core.status import Rejected, Status
from ..core.tensors import download, full_float32
from ..imaging.bunch import find_bunch
from ..imaging.dark import Dark
from ..imaging.sliced_shot import SlicedShot, slice_found, slice_shot
from ..methods.common.interface import AdaptiveWorker, Findings, Model
from ..methods.common.sample import Reduced, reduced
from .causes import HOPELESS, Causes
from .inspection import Inspection, Reference
from .records import HIDDEN, as_rows, flag, record_dtype, repeats, rows_dtype
from .running_test import RunningTest
from .single_shots import SingleShots

LARGEST = float(np.finfo(np.float32).max)
Columns = dict[str, np.ndarray]


class Analyzer:
    """A model made ready on one torch device. `dark` replaces the model's own.

    Its shots are one stream, from call to call. With `running_test`, rows are flagged while the last shots
    reject the model. It never adapts the model.
    """

    def __init__(
        self,
        model: Model,
        dark: Dark | None = None,
        device: str | torch.device = "cpu",
        running_test: bool = True,
    ) -> None:
        self.model, self.dark, self.time_fs = model, dark or model.dark, model.time_fs
        self.dtype, self.record_dtype = rows_dtype(model), record_dtype(model)
        self.device = torch.device(device)
        self._worker, self._blank = model.worker(self.device), blank_rows(1, self.record_dtype)
        self._causes, self._last_frame = Causes(model), -1
        self._test = RunningTest(model.info["training_shots"]) if running_test else None
        self._single = (
            SingleShots(model, self._measure) if model.can_adapt and self.device.type == "cpu" else None
        )
        self.batch_shots = self._fitting_shots = self._worker.batch_shots

    def analyze(self, shots: Iterable[Shot]) -> np.ndarray:
        """One row for each shot, in the order given, as a structured array."""
        return np.concatenate([*self.batches(shots)] or [np.empty(0, self.dtype)])

    def batches(self, shots: Iterable[Shot], size: int | None = None) -> Iterator[np.ndarray]:
        """The same rows, a batch at a time. A GPU works on one batch while the next is read."""
        for records in self.records(shots, size):
            rows, has_bunch = as_rows(records), records["has_bunch"]
            again, self._last_frame = repeats(rows["frame_checksum"], self._last_frame)
            flag(rows, (again & has_bunch) * Status.REPEATED_FRAME)
            has_bunch = has_bunch & ~again
            if self._test and has_bunch.any():
                reasons = np.zeros(len(rows), int)
                reasons[has_bunch] = self._test(records["scores"][has_bunch]) * Status.MODEL_MISFIT
                flag(rows, reasons)
            yield rows

    def records(self, shots: Iterable[Shot], size: int | None = None) -> Iterator[np.ndarray]:
        """Batches for one who judges the run as a whole: each shot on its own, as in `records.py`."""
        shots, lag, pending = iter(shots), self.device.type == "cuda", []
        while finish := self._started(islice(shots, size or self.batch_shots)):
            pending.append(finish)
            if len(pending) > lag:
                yield pending.pop(0)()
        yield from (finish() for finish in pending)

    def sliced(self, shot: Shot) -> SlicedShot:
        """All that this model reads from the frame. It may stand in for the shot."""
        return slice_shot(shot, self.dark, self.model.needs_squares, self.model.bunches)

    def measure_again(self, records: np.ndarray) -> np.ndarray:
        """Records of whole bunches as this model gives them. It must be adapted from the one that did."""
        again = self._blank.repeat(len(records))
        for name in FROM_SHOT:
            again[name] = records[name]
        again["status"] = Status.OK
        moments, places = (
            torch.from_numpy(records[name].copy()).to(self.device).split(self.batch_shots)
            for name in ("slice_moments", "places")
        )
        with full_float32(self.device):
            return _filled(again, list(map(download, map(self._measure, moments, places))))

    def inspect(
        self, shot: Shot, masks_fs: Sequence[float] | None = None, in_stream: bool = False
    ) -> Inspection:
        """All about a shot that holds a whole bunch, flagged or not. Raises `Rejected` for the rest.

        `masks_fs` are centres for the masks, in place of those that the search would find. Only a shot
        `in_stream` takes part in the running test.
        """
        bunch = find_bunch(shot, self.dark)
        sliced = slice_found(bunch, self.model.needs_squares, self.model.bunches)
        usable = self._reduced(sliced)
        given = (
            None
            if masks_fs is None
            else torch.tensor([sorted(masks_fs)], dtype=torch.float64, device=self.device)
        )
        findings = cache(lambda: self._findings([usable], given))
        # Twin bunches are looked at one by one, which takes the findings anyway.
        quick = self._replayed([usable]) if in_stream and given is None and not usable.islands else None
        fields, rows = (quick or download(_fields(findings())))(), as_rows(self._labelled([sliced]))
        for name in fields.keys() - HIDDEN:
            rows[name] = fields[name]
        if status := rows["status"][0]:
            rows["status"] = self._causes.named(status, sliced, usable.slices)
        if in_stream:
            (again,), self._last_frame = repeats(rows["frame_checksum"], self._last_frame)
            if again:
                rows["status"] = Status.REPEATED_FRAME
            elif self._test and self._test(fields["scores"])[0]:
                rows["status"] = rows["status"][0] or Status.MODEL_MISFIT
        return Inspection(rows[0], self.model, bunch, usable, findings)

    def reference(self, shot: Shot) -> Reference:
        return self.inspect(shot).reference()

    def _started(self, shots: Iterable[Shot]) -> Callable[[], np.ndarray] | None:
        """Reduce each frame as it comes, and set the worker going. Calling the result gives the rows."""
        sliced, usable, statuses = list(map(self.sliced, shots)), [], []
        if not sliced:
            return None
        for shot in sliced:
            try:
                usable.append(self._reduced(shot))
                statuses.append(Status.OK)
            except Rejected as rejected:
                statuses.append(rejected.status)
        rows = self._labelled(sliced)
        rows["status"] = statuses
        pieces = self._measured(usable)
        return lambda: self._with_causes(_filled(rows, pieces), sliced)

    def _with_causes(self, rows: np.ndarray, shots: list[SlicedShot]) -> np.ndarray:
        for number in np.flatnonzero(rows["has_bunch"] & (rows["status"] != Status.OK)):
            row, shot = rows[number], shots[number]
            row["status"] = self._causes.named(row["status"], shot, reduced(shot).slices)
            row["has_bunch"] = row["status"] not in HOPELESS
        return rows

    def _reduced(self, shot: SlicedShot) -> Reduced:
        self._causes.check_streak(shot)
        return reduced(shot)

    def _findings(self, batch: list[Reduced], masks_fs: torch.Tensor | None = None) -> Findings:
        with full_float32(self.device):
            return self._worker(batch, masks_fs)

    def _measure(self, moments: torch.Tensor, places: torch.Tensor) -> dict[str, torch.Tensor]:
        return _fields(cast(AdaptiveWorker, self._worker).measure(moments, places))

    def _replayed(self, batch: list[Reduced]) -> Callable[[], Columns] | None:
        found = self._single(batch[0]) if self._single and len(batch) == 1 else None
        return found.copy if found else None

    def _labelled(self, shots: list[SlicedShot]) -> np.ndarray:
        rows = self._blank.repeat(len(shots))
        for name, values in zip(FROM_SHOT, zip(*map(attrgetter(*FROM_SHOT), shots))):
            rows[name] = values if name in IDENTITY else [v if abs(v) < LARGEST else np.nan for v in values]
        return rows

    def _measured(self, usable: list[Reduced]) -> list[Callable[[], Columns]]:
        """In as few pieces as the device has memory for."""
        pieces = []
        while usable:
            piece = usable[: self._fitting_shots]
            try:
                pieces.append(self._replayed(piece) or download(_fields(self._findings(piece))))
                usable = usable[len(piece) :]
            except torch.cuda.OutOfMemoryError:
                if len(piece) == 1:
                    raise InputError(
                        f"{self.device} has no memory for even one shot; put fewer ranks on it, "
                        "or use --device cpu"
                    ) from None
                self._fitting_shots = len(piece) // 2
        return pieces


def _fields(found: Findings) -> dict[str, torch.Tensor]:
    moments = {} if found.slice_moments is None else {"slice_moments": found.slice_moments}
    places = {} if found.places is None else {"places": found.places}
    return found.columns | {"scores": found.scores} | moments | places


def _filled(rows: np.ndarray, pieces: list[Callable[[], Columns]]) -> np.ndarray:
    waiting = np.flatnonzero(rows["status"] == Status.OK)
    for piece in pieces:
        columns = piece()
        status = columns.pop("status")
        analysed, waiting = waiting[: len(status)], waiting[len(status) :]
        rows["status"][analysed], rows["has_bunch"][analysed] = status, True
        for name in columns.keys() & HIDDEN:
            rows[name][analysed] = columns.pop(name)
        trusted = status == Status.OK
        places = analysed[trusted]
        for name, values in columns.items():
            rows[name][places] = values[trusted]
    return rows
