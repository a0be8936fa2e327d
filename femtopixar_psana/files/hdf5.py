"""What all our HDF5 files share: a kind, a format version, and plain errors."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from .. import __version__
from ..core.errors import InputError

FORMAT_VERSIONS = {"dark": 1, "model": 3, "result": 2}
KIND, VERSION = "femtopixar_kind", "femtopixar_format"


class _Stream(io.FileIO):
    """HDF5 crashes when it closes a file that it could not write, so it is never told."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return memoryview(data).nbytes

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0


@contextmanager
def creating(path: Path, kind: str) -> Iterator[h5py.File]:
    """Raises `OSError` if the disk fills up. In the format of HDF5 1.10, names have checksums too."""
    with _Stream(path, "w+") as stream:
        try:
            with h5py.File(stream, "w", libver="earliest" if kind == "result" else ("v110", "v110")) as file:
                mark_kind(file, kind)
                yield file
        finally:
            if stream.failure:
                raise stream.failure


def mark_kind(group: h5py.Group, kind: str) -> None:
    group.attrs.update({KIND: kind, VERSION: FORMAT_VERSIONS[kind], "femtopixar_version": __version__})


def check_kind(group: h5py.Group, kind: str, name: str) -> None:
    found = group.attrs.get(KIND, "frame file")
    if found != kind:
        made = f"is a femtopixar {found}" if KIND in group.attrs else "was not written by femtopixar"
        raise InputError(f"{name} {made}, but a {kind} is needed here")
    if kind in FORMAT_VERSIONS and group.attrs[VERSION] > FORMAT_VERSIONS[kind]:
        raise InputError(
            f"{name} has {kind} format {group.attrs[VERSION]}, and this release reads up to "
            f"{FORMAT_VERSIONS[kind]}; upgrade femtopixar-psana"
        )


def kind_of(path: Path) -> str | None:
    """None unless it is one of our files."""
    if not (path.is_file() and h5py.is_hdf5(path)):
        return None
    with reading(path, None) as file:
        return file.attrs.get(KIND)


@contextmanager
def reading(path: Path, kind: str | None) -> Iterator[h5py.File]:
    """Open a file of one of our kinds, a "frame file", or with None any. Damage met in it is bad input."""
    wanted, kind = kind, kind or "data file"
    if not path.is_file():
        raise InputError(f"there is no {kind} at {path}")
    if not h5py.is_hdf5(path):
        raise InputError(f"{path} is not an HDF5 file, so it is no {kind}")
    try:
        with h5py.File(path, "r") as file:
            if wanted:
                check_kind(file, wanted, str(path))
            yield file
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"cannot read the {kind} {path}; it may be damaged ({error})") from error
