"""Finds a model or dark in a folder by LCLS's convention: its name is the runs that it serves."""

from __future__ import annotations

import re
from collections.abc import Sequence
from math import inf
from pathlib import Path

from ..core.errors import InputError

_NAME = re.compile(r"([0-9]+)-([0-9]+|end)\.(?:h5|data)")
_FORM = "<first>-<last|end>.h5 or .data"


def file_for_runs(path: Path, runs: Sequence[int], kind: str) -> Path:
    """`path` itself unless it is a folder. As in psana, the latest first run wins, then the earliest last."""
    if not path.is_dir():
        return path
    if not runs:
        raise InputError(
            f"{path} is a folder, but the source has no run number to choose a {kind} by; name a file"
        )
    spans = {
        file: (int(match[1]), inf if match[2] == "end" else int(match[2]))
        for file in sorted(path.iterdir())
        if (match := _NAME.fullmatch(file.name))
    }
    chosen: dict[Path, int] = {}
    for run in runs:
        valid = [(first, -last) for first, last in spans.values() if first <= run <= last]
        if not valid:
            names = ", ".join(file.name for file in spans) or "none"
            raise InputError(f"no {kind} in {path} serves run {run}; those named {_FORM} are: {names}")
        chosen |= {file: run for file, (first, last) in spans.items() if (first, -last) == max(valid)}
    if len(chosen) > 1:
        listed = " and ".join(f"{file.name} (run {run})" for file, run in chosen.items())
        raise InputError(f"{path} offers {listed} as the {kind}; name one file, or take the runs one by one")
    return next(iter(chosen))
