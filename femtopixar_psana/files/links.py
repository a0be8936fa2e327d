"""The files that hold a dataset's values, which links may put far from the file that names it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import h5py

from ..core.errors import InputError

MOST_DEPTH = 8


def files_behind(dataset: h5py.Dataset, depth: int = 0) -> Iterator[Path]:
    """Raises if part of a virtual dataset is missing, which HDF5 would fill in without a word."""
    yield (own := Path(dataset.file.filename))
    yield from (Path(name) for name, _, _ in dataset.external or ())
    for part in dataset.virtual_sources() if dataset.is_virtual else ():
        path = own if part.file_name == "." else _found(part.file_name, own.parent)
        where = f"{dataset.name} in {own} takes values from {part.dset_name} in {part.file_name}"
        if path is None or depth > MOST_DEPTH:
            raise InputError(f"{where}, and that file is missing")
        with h5py.File(path, "r") as file:
            if not isinstance(source := file.get(part.dset_name), h5py.Dataset):
                raise InputError(f"{where}, which lacks that dataset")
            if source.size < part.vspace.get_select_npoints():
                raise InputError(f"{where}, which has too few")
            yield from files_behind(source, depth + 1)


def _found(name: str, folder: Path) -> Path | None:
    """In the order in which HDF5 looks."""
    path = Path(name)
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(folder)).split(":")
    relative = Path(path.name) if path.is_absolute() else path
    places = [Path(prefix) / relative for prefix in (*filter(None, prefixes), str(folder), ".")]
    return next((each for each in [path] * path.is_absolute() + places if each.is_file()), None)
