"""Training's checkpoints, in an output's work folder."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..errors import InputError
from ..job import Checkpoints
from .hdf5 import creating, reading
from .model import PARTS
from .nested import read_nested, write_nested
from .output import WORK, writing


class FileCheckpoints(Checkpoints):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, name: str) -> Any:
        try:
            with reading(self._folder / f"{name}{WORK}", "checkpoint") as file:
                return read_nested(file, PARTS)
        except InputError:  # none, or one that a crash of the node has spoiled
            return None

    def put(self, name: str, value: Any) -> None:
        draft = self._folder / f"draft{WORK}"
        with writing(draft):
            with creating(draft, "checkpoint") as file:
                write_nested(value, file)
            draft.replace(self._folder / f"{name}{WORK}")
