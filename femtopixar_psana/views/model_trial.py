"""What `analyze` would make of the first events of a run. Of all that `check` does, only this needs torch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.recfunctions import repack_fields

from ..analysis.analyzer import Analyzer
from ..analysis.whole_run import judge_in_memory
from ..core.shot import Shot
from ..core.status import Status
from ..imaging.dark import Dark
from ..methods.common.interface import Model
from .verdict import JUDGED_COLUMNS

MODEL_SECONDS = 3.0  # for a method that is slow


class Trial(NamedTuple):
    """As `judge` takes them. The first `tried` rows are the model's, and the rest were flagged before it."""

    rows: np.ndarray
    about: dict[str, Any]
    tried: int


def try_model(
    model: Model, dark: Dark | None, bunches: Iterator[Shot], counts: Counter[Status]
) -> Trial | None:
    """None without a bunch.

    `counts` has the statuses of all events that were read to get the `bunches` so far.
    """
    analyzer, seconds = Analyzer(model, dark), model.cpu_seconds_per_shot()
    records = list(analyzer.records(islice(bunches, int(MODEL_SECONDS / seconds) + 1 if seconds else None)))
    if not records:
        return None
    run = judge_in_memory(analyzer, records)
    rows = repack_fields(run.rows()[list(JUDGED_COLUMNS)])
    lost = [status for status in counts.elements() if status != Status.OK]
    rejected = np.zeros(len(lost), rows.dtype)
    rejected["status"] = lost
    about = {
        "model": model.info,
        "scaled_to_gas_monitor": model.info["settings"]["scale_to_gem"],
        "steps": [{"step": each.step, "segments": [each.described()]} for each in run.segments],
    }
    return Trial(np.concatenate([rows, rejected]), about, len(rows))
