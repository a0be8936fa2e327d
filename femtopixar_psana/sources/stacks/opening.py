"""From a file's name to its format."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from ...core.errors import InputError
from .contents import Contents, damage_refused

READERS = {".npy": "npy", ".npz": "npy", ".mat": "matlab"} | dict.fromkeys(
    (".tif", ".tiff", ".btf", ".tf8"), "tiff"
)


@contextmanager
def open_contents(path: Path) -> Iterator[Contents]:
    """Damage that is met while it is open is bad input. A format's libraries load only when it is met."""
    if not path.is_file():
        raise InputError(f"there is no frame file at {path}")
    reader = import_module(f".{READERS.get(path.suffix.lower(), 'hdf5')}", __package__)
    with damage_refused(path), reader.opened(path) as contents:
        yield contents
