"""Which shots a report draws, and their pictures."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ...core.errors import InputError
from ...core.status import Status
from ..clock import format_time
from ..losses import count_statuses
from ..shot_picture import Shown, draw_shots
from . import markup
from .run import Run

ODD_STATUSES = 3


class Frames(NamedTuple):
    """`read` gives the shots of some of a result's first `rows`, by their titles, or raises `InputError`."""

    read: Callable[[Mapping[str, int]], Mapping[str, Shown]]
    rows: int


def shots_markup(run: Run, frames: Frames) -> str:
    chosen, count = choose_rows(run, frames.rows), len(run.good)
    among = f"They are chosen among the first {frames.rows:,} of {count:,} events." * (frames.rows < count)
    if not chosen:
        return markup.paragraphs(f"No shots are drawn: none has a frame. {among}")
    try:
        shown = frames.read(chosen)
    except InputError as error:
        return markup.paragraphs(f"The pictures of shots are left out: {error}.")
    cards = (
        markup.card(title, draw_shots({"": shown[title]}, run.result.head), *_identity(run, row))
        for title, row in chosen.items()
    )
    return markup.paragraphs(among) + markup.grid(cards)


def choose_rows(run: Run, rows: int) -> dict[str, int]:
    """Among the first `rows`, by their titles. No row is chosen twice."""
    result, chosen = run.result, {}
    status, lasing = result["status"][:rows], run.lasing[:rows]
    # A false alarm would be drawn as a second pulse, with a delay.
    lasing = lasing & (result["pulse_count"][:rows] == run.found[:rows].sum(1))
    usual = np.flatnonzero(lasing if lasing.any() else status == Status.OK)
    if len(usual):
        names = ("pulse_energy_uj", "duration_fs") if lasing.any() else ("pulse_energy_uj",)
        values = np.column_stack([np.nan_to_num(result[name][usual]) for name in names]).astype(float)
        low, middle, high = np.quantile(values, (0.25, 0.5, 0.75), axis=0)
        distance = np.square((values - middle) / np.where(high > low, high - low, np.inf))
        chosen[int(usual[distance.sum(1).argmin()])] = "A typical shot"
        strongest = "The strongest shot" if lasing.any() else "The largest reading"
        chosen.setdefault(
            int(np.where(status == Status.OK, result["total_energy_uj"][:rows], -np.inf).argmax()), strongest
        )
        if lasing.any() and distance[:, -1].any():
            chosen.setdefault(int(usual[distance[:, -1].argmax()]), "Odd: the most unusual duration")
    flagged = [
        each for each, _ in count_statuses(status).most_common() if each not in (Status.OK, Status.NO_FRAME)
    ]
    # An empty screen is worth a picture only if there is nothing else to see.
    for each in [each for each in flagged if each != Status.NO_BUNCH or not len(usual)][:ODD_STATUSES]:
        chosen[int(np.argmax(status == each))] = f"Odd: flagged {each.label}"
    return {title: row for row, title in chosen.items()}


def _identity(run: Run, row: int) -> tuple[str, str]:
    text = f"Row {row}"
    if run.verdict.steps:
        text += f", step {run.result['step'][row]}"
    if run.seconds is not None and np.isfinite(run.seconds[row]):
        text += f", {format_time(run.seconds[row])}"
    return f"Timestamp {run.result['timestamp'][row]}", text
