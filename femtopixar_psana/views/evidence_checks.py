"""Whether the evidence from a user's own data holds for a result. It needs neither matplotlib nor torch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..analysis.segments import ADAPTED
from .against_s1 import against_s1
from .self_tests import Check, Figures, injection_check, null_check

if TYPE_CHECKING:
    from ..files.loading import Result

SelfTest = Callable[["Figures | None"], Check]


def checks_of(result: Result) -> list[Check]:
    """Plain S1, the lasing-off shots and the injected pulses."""
    return [against_s1(result).check, *(self_test(result, test)[0] for test in (null_check, injection_check))]


def failures_of(result: Result) -> list[str]:
    """A sentence for each piece of evidence that does not hold."""
    return [check.sentences[0] for check in checks_of(result) if check.holds is False]


def self_test(result: Result, test: SelfTest) -> tuple[Check, Figures | None]:
    """And its figures. They are those of the model that measured most rows, unless another fails."""
    evidence: dict[str | None, Figures | None] = {None: result.about["model"].get("evidence")}
    good, steps = result.good, result["step"]
    shots: Counter[str | None] = Counter({None: int(good.sum())})
    for segment in result.segments:
        if segment["outcome"] == ADAPTED:
            rows = slice(*segment["rows"])
            count = int(np.sum(good[rows] & (steps[rows] == segment["step"])))
            evidence[segment["model"]] = segment.get("evidence")
            shots.update({segment["model"]: count, None: -count})
    checks = {name: test(evidence[name]) for name, _ in (+shots).most_common() or [(None, 0)]}
    name = min(checks, key=lambda each: (False, True, None).index(checks[each].holds))
    check, whose = checks[name], "the model as given" if name is None else "a model that was adapted to them"
    if not good.any():
        scope = ["This is of the model alone, as the run has no usable shot."] * (check.holds is not None)
    elif len(checks) > 1:
        others = Counter(each.holds for each in checks.values() if each is not check)
        outcomes = {True: "holds", False: "fails", None: "could not be made"}
        scope = [
            f"This is for the {shots[name]:,} of {good.sum():,} usable shots measured with {whose}.",
            "Of the other models, the test "
            + " and ".join(f"{outcomes[holds]} for {count}" for holds, count in others.items())
            + ".",
        ]
    else:
        scope = ["This is for the model that was adapted to this run."] * (name is not None)
    return replace(check, sentences=check.sentences + scope), evidence[name]
