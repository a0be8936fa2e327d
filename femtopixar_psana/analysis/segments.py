"""The parts of a run in which the beam stayed the same, and what became of each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.formatting import format_values
from ..core.status import Status

FITS, ADAPTED, FLAGGED = "fits", "adapted", "flagged"


@dataclass(frozen=True, eq=False)
class Segment:
    """`rows` ascend, and are of one step. `bunches` of them hold a whole bunch.

    `model` names the adapted model that measured them, and `changes` is what that has learned.
    """

    step: int
    rows: np.ndarray
    bunches: int
    outcome: str = FITS
    reason: str = ""
    status: Status = Status.OK
    model: str | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)

    def described(self) -> dict[str, Any]:
        """As a result records it."""
        rows = [int(self.rows[0]), int(self.rows[-1]) + 1]
        about = {"rows": rows, "bunches": self.bunches, "outcome": self.outcome}
        if self.outcome == FLAGGED:
            about |= {"status": self.status.label, "reason": self.reason}
        return about | ({"model": self.model, **self.changes} if self.model else {})


def explain(segment: Mapping[str, Any]) -> str:
    """What became of a described segment, in words."""
    if segment["outcome"] != ADAPTED:
        return segment.get("reason", "the model fits")
    if "zero_level" in segment:
        sources = " and the ".join(dict.fromkeys(filter(None, segment["zero_level"])))
        return f"learned the {segment['learned']} again; the zero level is from the {sources}"
    times, widths = (format_values(segment[name]) for name in ("pulse_time_fs", "pulse_fwhm_fs"))
    zero = "; the gas monitor fixed the zero level" * segment["zero_from_gas_monitor"]
    return f"learned the {segment['learned']} again; pulses at {times} fs, {widths} fs FWHM{zero}"


def summarise(segments: Iterable[Segment], most: int) -> list[str]:
    """A line for each of the first few that the model did not fit."""
    notable = [segment for segment in segments if segment.outcome != FITS]
    lines = [
        f"Step {each.step}, rows {each.rows[0]} to {each.rows[-1]}, {each.outcome}: "
        f"{explain(each.described())}."
        for each in notable[:most]
    ]
    if rest := Counter(each.outcome for each in notable[most:]):
        counts = " and ".join(f"{count} {outcome}" for outcome, count in rest.items())
        lines.append(f"Further segments: {counts}; `femtopixar report` lists them.")
    return lines
