"""Where the work on a run that the model does not fit is done and kept."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..core.status import Status
from ..methods.common.interface import Model
from .records import Holder, InMemory


class Refusal(NamedTuple):
    """Why a model could not be adapted, and the status for those rows."""

    reason: str
    status: Status


class Deal(Protocol):
    """Does the tasks, perhaps in other processes, and gives what each returned."""

    def __call__(self, tasks: Sequence[Callable[[], Any]], label: str, unit: str) -> list[Any]: ...


def in_turn(tasks: Sequence[Callable[[], Any]], label: str, unit: str) -> list[Any]:
    return [task() for task in tasks]


class Workspace:
    """This one is in memory, and serves one process; see `files/adaptations.py`."""

    def __init__(self) -> None:
        self._adaptations: dict[str, Model | Refusal] = {}

    def adaptation(self, name: str) -> Model | Refusal | None:
        return self._adaptations.get(name)

    def keep_adaptation(self, name: str, outcome: Model | Refusal) -> None:
        self._adaptations[name] = outcome

    def kept_records(self, name: str, dtype: np.dtype, count: int, batches: Iterable[np.ndarray]) -> Holder:
        """`batches` are left alone if their `count` records are there already."""
        return InMemory(np.concatenate(list(batches)))

    def model(self, name: str) -> Model:
        model = self.adaptation(name)
        if not isinstance(model, Model):
            raise OSError(f"the adapted model {name} was lost; run the same command again")
        return model
