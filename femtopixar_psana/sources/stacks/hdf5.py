"""Frames in HDF5, in the layout that the manual gives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from ...core.errors import InputError
from ...files.hdf5 import reading
from ...files.links import files_behind
from .contents import Array, Contents, holds_numbers

IMAGE = "/image"


class _Datasets(Mapping[str, Array]):
    """Found when asked for, as a file may hold very many."""

    def __init__(self, file: h5py.File) -> None:
        self._file = file

    def __getitem__(self, name: str) -> Array:
        where, found = f"{name} in {self._file.filename}", self._file.get(name)
        if found is None:
            if name in self._file and isinstance(
                link := self._file.get(name, getlink=True), h5py.ExternalLink
            ):
                raise InputError(f"{where} links to {link.path} in {link.filename}, which is missing")
            raise KeyError(name)
        if not holds_numbers(found):
            raise InputError(f"{where} must be a dataset of numbers")
        return found

    def __iter__(self) -> Iterator[str]:
        names = list(self._file)  # `visit` passes over links
        self._file.visit(names.append)
        return (f"/{name}" for name in dict.fromkeys(names) if holds_numbers(self._file.get(name)))

    def __len__(self) -> int:
        return sum(1 for _ in self)


@dataclass
class Hdf5Contents(Contents):
    file: Any = None

    def flag(self, name: str) -> Any:
        return self.file.attrs.get(name, 0)

    def usual_name(self, quantity: str, camera: str) -> str | None:
        return f"/{quantity}" if quantity in self.file else None

    def files_behind(self, name: str) -> Iterator[Path]:
        return files_behind(self.file[name])


@contextmanager
def opened(path: Path) -> Iterator[Contents]:
    if path.is_file() and not h5py.is_hdf5(path):
        raise InputError(
            f"{path} is not an HDF5 file, so it is no frame file; "
            "the name of one in another format must end in .npy, .npz, .mat, .tif or .tiff"
        )
    with reading(path, "frame file") as file:
        yield Hdf5Contents(path, _Datasets(file), file=file)
