"""What a long step needs from whoever runs it, without knowing who that is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from .progress import Progress, silent

Value = TypeVar("Value")


class Checkpoints:
    """Work that outlives a killed job. This one keeps nothing; see `files/checkpoints.py`.

    A value is made of tensors, numbers and strings, in dicts, lists and tuples.
    """

    def get(self, name: str) -> Any:
        return None

    def put(self, name: str, value: Any) -> None:
        pass

    def within(self, part: str) -> Checkpoints:
        """For one of several parts of a job that use the same names."""
        return _Within(self, part)

    def kept(self, name: str, compute: Callable[[], Value]) -> Value:
        """`compute` must draw no random number, or a resumed job would differ from an unbroken one."""
        value = self.get(name)
        if value is None:
            self.put(name, value := compute())
        return value


@dataclass(frozen=True)
class _Within(Checkpoints):
    whole: Checkpoints
    part: str

    def get(self, name: str) -> Any:
        return self.whole.get(f"{self.part}-{name}")

    def put(self, name: str, value: Any) -> None:
        self.whole.put(f"{self.part}-{name}", value)


@dataclass(frozen=True)
class Job:
    """`notify` takes a sentence for the user. Only the paper's network trains on the `device`."""

    progress: Progress = silent
    notify: Callable[[str], object] = field(default_factory=lambda: lambda _: None)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
