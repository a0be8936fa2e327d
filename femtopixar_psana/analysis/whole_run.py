"""Tests a model against each step of a run, and adapts it or flags the rows where it does not fit."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from ..core.sampling import subsample
from ..core.status import Status
from ..methods import adapting
from ..methods.common.interface import Model
from .analyzer import Analyzer
from .changepoints import BLOCK_SHOTS, find_stretches
from .records import Holder, InMemory, Records, as_rows, flag, repeats
from .segments import ADAPTED, FLAGGED, Segment
from .workspace import Deal, Refusal, Workspace, in_turn

CHUNK_SHOTS = 50 * BLOCK_SHOTS
NAME_DIGITS = 12
MISFIT = "the model does not fit"


@dataclass(frozen=True, eq=False)
class JudgedRun:
    """The adapted models that the segments name are in the `workspace`."""

    records: Records
    segments: list[Segment] = field(default_factory=list)
    workspace: Workspace = field(default_factory=Workspace)
    repeated: np.ndarray = field(
        default_factory=lambda: np.empty(0, int)
    )  # rows with the frame before theirs

    @cached_property
    def _reasons(self) -> np.ndarray:
        reasons = np.zeros(len(self.records), np.int8)
        for segment in self.segments:
            reasons[segment.rows] = segment.status
        reasons[self.repeated] = Status.REPEATED_FRAME
        return reasons

    def rows(self, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The final rows of these records."""
        records = self.records[chosen]
        rows = np.concatenate(
            [as_rows(np.empty(0, records.dtype)), *(as_rows(c.read()) for c in records.chunks(CHUNK_SHOTS))]
        )
        flag(rows, self._reasons[chosen])
        return rows


def judge_in_memory(analyzer: Analyzer, batches: Iterable[np.ndarray], frozen: bool = False) -> JudgedRun:
    """From the analyzer's `records`. They keep the order given.

    They are judged in order of time, unless some cannot be told apart: then time tells no order.
    """
    array = np.concatenate([np.empty(0, analyzer.record_dtype), *batches])
    order = np.lexsort((array["serial"], array["timestamp"]))
    if not (np.diff(array["timestamp"][order]) | np.diff(array["serial"][order])).all():
        order = np.arange(len(array))
    records = Records.in_one(array.dtype, InMemory(array), len(array))
    run = judge_run(records[order], analyzer.model, frozen, Workspace())
    segments = [replace(segment, rows=np.sort(order[segment.rows])) for segment in run.segments]
    return JudgedRun(run.records[order.argsort()], segments, run.workspace, order[run.repeated])


def judge_run(
    records: Records, model: Model, frozen: bool, workspace: Workspace, deal: Deal = in_turn
) -> JudgedRun:
    """`records` are the model's, in order of time. A step without a bunch has no segment."""
    steps, has_bunch = (_field(records, name) for name in ("step", "has_bunch"))
    repeated = np.flatnonzero(repeats(_field(records, "frame_checksum"))[0] & has_bunch)
    has_bunch[repeated] = False
    by_step = steps.argsort(kind="stable")
    segments = [
        segment
        for rows in np.split(by_step, np.flatnonzero(np.diff(steps[by_step])) + 1)
        if has_bunch[rows].any()
        for segment in _cut(Segment(int(steps[rows[0]]), rows, 0), records, has_bunch, model, MISFIT)
    ]
    unfit = []
    for number, segment in enumerate(segments):
        if segment.reason == MISFIT:
            if obstacle := _obstacle(model, frozen, segment.bunches):
                segments[number] = replace(segment, reason=f"{MISFIT}, and {obstacle}")
            else:
                unfit.append(number)
    if not unfit:
        return JudgedRun(records, segments, workspace, repeated)

    bunches = {number: segments[number].rows[has_bunch[segments[number].rows]] for number in unfit}
    samples = (subsample(rows, adapting.MOST_TO_ADAPT) for rows in bunches.values())
    names = {_name(records, rows): records[rows] for rows in samples}
    jobs = [partial(_adapt, model, name, sample, workspace) for name, sample in names.items()]
    outcomes = deal(jobs, "adapting the model", "segment")
    chunks, tasks = [], []
    for (number, rows), name, outcome in zip(bunches.items(), names, outcomes):
        segment = segments[number]
        if isinstance(outcome, Refusal):
            reason = f"{MISFIT}, and cannot be adapted: {outcome.reason}"
            segments[number] = replace(segment, reason=reason, status=outcome.status)
            continue
        segments[number] = Segment(segment.step, segment.rows, 0, ADAPTED, model=name, changes=outcome)
        for chunk in np.split(rows, range(CHUNK_SHOTS, len(rows), CHUNK_SHOTS)):
            chunks.append(chunk)
            tasks.append(partial(_measure_again, name, _name(records, chunk), records[chunk], workspace))
    records = records.replaced(list(zip(chunks, deal(tasks, "measuring again", "chunk") if tasks else [])))

    def checked(segment: Segment) -> list[Segment]:
        if segment.model is None:
            return [segment]
        adapted = workspace.model(segment.model)
        return _cut(segment, records, has_bunch, adapted, "the adapted model does not fit either")

    return JudgedRun(
        records, [piece for segment in segments for piece in checked(segment)], workspace, repeated
    )


def _field(records: Records, name: str) -> np.ndarray:
    chunks = (chunk.read(name) for chunk in records.chunks(4 * CHUNK_SHOTS))
    return np.concatenate([np.empty(0, records.dtype[name]), *chunks])


def _cut(whole: Segment, records: Records, has_bunch: np.ndarray, model: Model, why: str) -> list[Segment]:
    """In pieces, of which those that the model does not fit are flagged."""
    places = np.flatnonzero(has_bunch[whole.rows])
    scores = (chunk.read("scores") for chunk in records[whole.rows[places]].chunks(CHUNK_SHOTS))
    stretches = find_stretches(scores, len(places), model.info["training_shots"])
    pieces = []
    for stretch, rows in zip(stretches, np.split(whole.rows, places[[s.first for s in stretches[1:]]])):
        piece = replace(whole, rows=rows, bunches=stretch.stop - stretch.first)
        if not stretch.fits:
            reason = "the beam changes here" if stretch.fits is None else why
            piece = replace(piece, outcome=FLAGGED, reason=reason, status=Status.MODEL_MISFIT)
        pieces.append(piece)
    return pieces


def _obstacle(model: Model, frozen: bool, bunches: int) -> str | None:
    if not model.can_adapt:
        return f"a {model.method} model cannot adapt; take a lasing-off run and train again"
    if frozen:
        return "it is frozen"
    if bunches < adapting.FEWEST_TO_ADAPT:
        return f"adapting it takes {adapting.FEWEST_TO_ADAPT} bunches, not {bunches}"
    return None


def _name(records: Records, rows: np.ndarray) -> str:
    """The same for the same events, whichever job read them."""
    return hashlib.sha256(rows.tobytes() + records[rows].read("serial").tobytes()).hexdigest()[:NAME_DIGITS]


def _adapt(model: Model, name: str, sample: Records, workspace: Workspace) -> dict[str, Any] | Refusal:
    """What the model has learned. It is then in the workspace under this name."""
    if (outcome := workspace.adaptation(name)) is None:
        read = (torch.from_numpy(sample.read(each)) for each in ("slice_moments", "places", "gem_uj"))
        try:
            outcome = replace(adapting.adapt_model(model, *read), dark=None)
        except adapting.CannotAdapt as error:
            outcome = Refusal(str(error), error.status)
        workspace.keep_adaptation(name, outcome)
    return outcome if isinstance(outcome, Refusal) else adapting.describe_adaptation(outcome)


def _measure_again(model_name: str, name: str, chunk: Records, workspace: Workspace) -> Holder:
    def batches() -> Iterator[np.ndarray]:
        analyzer = Analyzer(workspace.model(model_name))
        yield analyzer.measure_again(chunk.read())

    return workspace.kept_records(f"{model_name}-{name}", chunk.dtype, len(chunk), batches())
