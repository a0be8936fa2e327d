"""Reads the SOURCE argument."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import InputError

FORMS = (
    "exp=E,run=N[-M][,dir=D], shmem=TAG, an .xtc2 or .xtc file, or frames in HDF5, .npy, .npz, .mat or TIFF"
)
MAX_RUNS = 100
DATA_ROOT = "/sdf/data/lcls/ds"
# A separator counts only before a key or a psana1 flag, so a folder may hold ":", "," and spaces.
_SEPARATOR = re.compile(r"(?:\s*[,:]\s*|\s+)(?=\w+\s*=|(?:smd|idx)\s*(?:$|[,:]))")


@dataclass(frozen=True)
class RunAddress:
    experiment: str
    runs: tuple[int, ...]
    folder: Path


@dataclass(frozen=True)
class SharedMemory:
    tag: str


def home_path(text: str) -> Path:
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (leaves an unknown user in place)
    if text.startswith("~") and str(path).startswith("~") and not os.path.lexists(path.parts[0]):
        raise InputError(f"there is no user {path.parts[0][1:]}, whose home {text} names")
    return path


def parse_source(text: str) -> RunAddress | SharedMemory | Path:
    if os.path.exists(text) or not re.match(r"\s*(exp|run|dir|shmem)\s*=", text):  # noqa: PTH110 (takes any length)
        return home_path(text)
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
    experiment = values["exp"]
    usual = Path(os.environ.get("SIT_PSDM_DATA", DATA_ROOT), experiment[:3], experiment, "xtc")
    return RunAddress(experiment, _runs(values["run"], text), home_path(values.get("dir", str(usual))))


def file_and_array(path: Path) -> tuple[Path, str | None]:
    """FILE:NAME is one array of a frame file. A file that has the colon in its own name goes first."""
    text = str(path)
    for colon in () if os.path.lexists(text) else re.finditer(":", text):
        if os.path.isfile(text[: colon.start()]):  # noqa: PTH113 (takes any length)
            return Path(text[: colon.start()]), text[colon.end() :]
    return path, None


def anchored(text: str, folder: Path) -> str:
    """The SOURCE as it would be read in another working folder."""
    address = parse_source(text)
    if isinstance(address, RunAddress):
        return (
            f"exp={address.experiment},run={','.join(map(str, address.runs))},dir={folder / address.folder}"
        )
    return str(folder / address) if isinstance(address, Path) else text


def _runs(words: str, text: str) -> tuple[int, ...]:
    runs: set[int] = set()
    for item in words.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:[-\u2013]\s*([0-9]{1,9})\s*)?", item)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        runs.update(span[: MAX_RUNS + 1])
        if not span or len(runs) > MAX_RUNS:
            raise InputError(
                f"run is {words!r} in SOURCE {text!r}; it must be like 12, 12-15 or 12,14-15, "
                f"and at most {MAX_RUNS} runs"
            )
    return tuple(sorted(runs))
