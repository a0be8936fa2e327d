"""How many of a run's bunches are flagged, and why."""

from __future__ import annotations

from collections import Counter

import numpy as np

from ..core.status import ADVICE, WITHOUT_BUNCH, Status

DOUBTFUL_LOSS, BAD_LOSS = 0.1, 0.5


def count_statuses(statuses: np.ndarray) -> Counter[Status]:
    """A joined result's rows that were never analysed are left out."""
    codes, counts = np.unique(statuses[statuses >= 0], return_counts=True)
    return Counter({Status(code): int(count) for code, count in zip(codes, counts)})


def count_bunches(counts: Counter[Status]) -> int:
    return sum(count for status, count in counts.items() if status not in WITHOUT_BUNCH)


def main_loss(counts: Counter[Status]) -> tuple[float, str]:
    """The share of bunches that are flagged, and the main reason with its remedy.

    Dropped shots and a slower camera are normal. So frames without a bunch count only if none has one, and
    events without a frame only if none has one.
    """
    bunches = count_bunches(counts)
    lost = [status for status, _ in counts.most_common() if status not in (Status.OK, *WITHOUT_BUNCH)]
    if not bunches:
        lost = [status for status in (Status.NO_BUNCH, Status.NO_FRAME) if counts[status]]
    if not lost:
        return 0.0, ""
    return 1 - counts[Status.OK] / max(bunches, 1), f"{lost[0].label}: {ADVICE[lost[0]]}"
