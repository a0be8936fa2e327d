"""Adapted models and the rows that they gave, in an output's work folder, for all ranks and a later job."""

from __future__ import annotations

import io
from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np
import torch

from ..analysis.records import Holder
from ..analysis.workspace import Refusal, Workspace
from ..core.status import Status
from ..methods.common.interface import Model
from .checkpoints import FileCheckpoints
from .model import read_model, write_model
from .output import WORK
from .parts import PartFile, append_rows, read_part


class FolderWorkspace(Workspace):
    def __init__(self, folder: Path) -> None:
        self._folder, self._checkpoints = folder, FileCheckpoints(folder)

    def adaptation(self, name: str) -> Model | Refusal | None:
        kept = self._checkpoints.get(f"adapted-{name}")
        if isinstance(kept, torch.Tensor):
            with h5py.File(io.BytesIO(kept.numpy().tobytes()), "r") as file:
                return read_model(file)
        return kept and Refusal(kept[0], Status(kept[1]))

    def keep_adaptation(self, name: str, outcome: Model | Refusal) -> None:
        if isinstance(outcome, Refusal):
            self._checkpoints.put(f"adapted-{name}", (outcome.reason, int(outcome.status)))
            return
        with h5py.File(content := io.BytesIO(), "w") as file:
            write_model(outcome, file)
        self._checkpoints.put(f"adapted-{name}", torch.frombuffer(content.getbuffer(), dtype=torch.uint8))

    def kept_records(self, name: str, dtype: np.dtype, count: int, batches: Iterable[np.ndarray]) -> Holder:
        path = self._folder / f"again-{name}{WORK}"
        if not (path.exists() and len(read_part(path, dtype).places) == count):
            path.unlink(missing_ok=True)
            for rows in batches:
                append_rows(path, rows)
        return PartFile(path, dtype)
