"""Checkpoints, in an output's work folder. Only the release that wrote one reads it."""

from __future__ import annotations

import hashlib
import io
from pathlib import Path
from typing import Any

import torch

from ..core.job import Checkpoints
from .output import WORK, writing

DIGEST_BYTES = hashlib.sha256().digest_size


class FileCheckpoints(Checkpoints):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, name: str) -> Any:
        path = self._folder / f"{name}{WORK}"
        content = memoryview(path.read_bytes() if path.exists() else b"")
        digest, saved = content[:DIGEST_BYTES], content[DIGEST_BYTES:]
        if hashlib.sha256(saved).digest() != digest:  # none, or one that a crash of the node has spoiled
            return None
        return torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)

    def put(self, name: str, value: Any) -> None:
        draft = self._folder / f"draft-{name}{WORK}"  # ranks write at once, each under other names
        torch.save(value, saved := io.BytesIO())
        with writing(draft):
            with draft.open("wb") as file:
                file.writelines([hashlib.sha256(saved.getbuffer()).digest(), saved.getbuffer()])
            draft.replace(self._folder / f"{name}{WORK}")
