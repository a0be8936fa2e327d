"""How long steps report, without knowing who listens."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol, TypeVar

Item = TypeVar("Item")


class Progress(Protocol):
    """Passes `items` through. Each stands for `weight` of the total: one for each rank at work."""

    def __call__(
        self, items: Iterable[Item], label: str, unit: str, total: int | None, weight: int = 1
    ) -> Iterable[Item]: ...


def silent(
    items: Iterable[Item], label: str, unit: str, total: int | None, weight: int = 1
) -> Iterable[Item]:
    return items
