"""Frames from `numpy.save` and `numpy.savez`. No pickle is loaded."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ...core.errors import InputError
from .contents import Array, Contents, Index, holds_numbers


@dataclass(frozen=True)
class Mapped:
    """Plain values in a file. Each read maps them anew, so that memory does not fill with what was read."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool = False

    def __post_init__(self) -> None:
        lacking = (
            self.offset + self.dtype.itemsize * np.prod(self.shape, dtype=object) - self.path.stat().st_size
        )
        if lacking > 0:
            raise InputError(
                f"{self.path} is cut short: its array of shape {self.shape} lacks {lacking} bytes"
            )

    def __getitem__(self, index: Index) -> np.ndarray:
        values = np.memmap(
            self.path, self.dtype, "r", self.offset, self.shape, "F" if self.fortran_order else "C"
        )
        return np.array(values[index])


@contextmanager
def opened(path: Path) -> Iterator[Contents]:
    if path.suffix.lower() == ".npz":
        yield Contents(path, dict(_members(path)), in_memory=True)
        return
    with path.open("rb") as file:
        shape, fortran_order, dtype = _header(file)
        if dtype.hasobject:
            raise InputError(
                f"{path} holds pickled objects, which are never loaded, as they can run code; "
                "save one array of numbers, as with np.save(path, np.stack(frames))"
            )
        array = Mapped(path, file.tell(), shape, dtype, fortran_order)
    if not holds_numbers(array):
        raise InputError(f"{path} holds values of type {dtype}; frames must be integers or floats")
    yield Contents(path, {"array": array})


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    return (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)


def _members(path: Path) -> Iterator[tuple[str, Array]]:
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as file:
                if name.endswith(".npy") and _header(file)[2].kind in "biuf":
                    file.seek(0)
                    array = npy.read_array(file, allow_pickle=False)
                    yield name.removesuffix(".npy"), array.astype(np.uint8) if array.dtype == bool else array
