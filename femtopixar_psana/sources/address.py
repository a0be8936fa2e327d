"""Reads the SOURCE argument."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError

FORMS = "exp=E,run=N[,dir=D], shmem=TAG, an .xtc2 file or an HDF5 frame file"
DATA_ROOT = "/sdf/data/lcls/ds"
# A separator counts only before a key or a psana1 flag, so a folder may hold ":", "," and spaces.
_SEPARATOR = re.compile(r"(?:\s*[,:]\s*|\s+)(?=\w+\s*=|(?:smd|idx)\s*(?:$|[,:]))")


@dataclass(frozen=True)
class RunAddress:
    experiment: str
    run: int
    folder: Path


@dataclass(frozen=True)
class SharedMemory:
    tag: str


def parse_source(text: str) -> RunAddress | SharedMemory | Path:
    if os.path.exists(text) or not re.match(r"\s*(exp|run|dir|shmem)\s*=", text):  # noqa: PTH110 (takes any length)
        return Path(text).expanduser()
    values: dict[str, str] = {}
    for part in _SEPARATOR.split(text.strip().rstrip(",:")):
        key, _, value = (word.strip() for word in part.partition("="))
        if key in ("smd", "idx"):
            continue
        if key not in ("exp", "run", "dir", "shmem") or key in values or not value:
            raise InputError(f"cannot use {part!r} in SOURCE {text!r}; give {FORMS}")
        values[key] = value
    if values.keys() == {"shmem"}:
        return SharedMemory(values["shmem"])
    if values.keys() - {"dir"} != {"exp", "run"}:
        raise InputError(f"SOURCE {text!r} is incomplete or mixes forms; give {FORMS}")
    if not re.fullmatch(r"[0-9]{1,9}", values["run"]):
        raise InputError(f"run is {values['run']!r} in SOURCE {text!r}; it must be one run number")
    experiment = values["exp"]
    usual = Path(os.environ.get("SIT_PSDM_DATA", DATA_ROOT), experiment[:3], experiment, "xtc")
    return RunAddress(experiment, int(values["run"]), Path(values.get("dir", usual)).expanduser())
