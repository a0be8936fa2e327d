"""What every format offers: arrays of numbers, by name."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ...core.errors import InputError

Index = tuple[Any, ...]  # a number or a slice for each axis


class Array(Protocol):
    """Its axes are in the order that the file's owner sees. Only what is asked for need be read."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, index: Index, /) -> Any: ...


@dataclass(frozen=True)
class Pages:
    """Pictures that are stored one by one, as (pages, rows, columns). The `absent` ones read as zeros."""

    shape: tuple[int, ...]
    dtype: np.dtype
    page: Callable[[int], np.ndarray]
    absent: frozenset[int] = frozenset()

    def __getitem__(self, index: Index) -> np.ndarray:
        blank = np.broadcast_to(self.dtype.type(0), self.shape[1:])
        numbers = range(self.shape[0])[index[0]]
        if isinstance(numbers, int):
            return (blank if numbers in self.absent else self.page(numbers))[index[1:]]
        return np.stack([self[(number, *index[1:])] for number in numbers])


@dataclass
class Contents:
    """An open file. If it is `in_memory`, it was read whole, and still serves once it is closed.

    With `only_pictures`, none of its arrays is passed over without the user's word.
    """

    path: Path
    arrays: Mapping[str, Array]
    shots_last: bool = False
    in_memory: bool = False
    only_pictures: bool = False

    def flag(self, name: str) -> Any:
        """As it is stored; 0 if it is not."""
        array = self.arrays.get(name)
        return 0 if array is None else array[(slice(2),) * len(array.shape)]

    def usual_name(self, quantity: str, camera: str) -> str | None:
        """Of the array that is named for a quantity: in the struct of the frames, or else at the top."""
        beside = f"{camera.rpartition('.')[0]}.{quantity}"
        return next((name for name in (beside, quantity) if name in self.arrays), None)

    def files_behind(self, name: str) -> Iterator[Path]:
        yield self.path


def holds_numbers(array: Any) -> bool:
    return hasattr(array, "dtype") and array.dtype.kind in "iuf" and array.shape is not None


@contextmanager
def damage_refused(path: Path) -> Iterator[None]:
    """A damaged file makes these formats' libraries raise errors of any kind."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = str(error) or type(error).__name__
        raise InputError(
            f"cannot read the frame file {path}; it may be damaged or cut short ({cause})"
        ) from error
