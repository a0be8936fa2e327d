"""Frames from MATLAB: arrays, cell arrays and structs, in files up to v7 and of v7.3, which is HDF5.

Either is first made a tree, of a dict for a struct, a list for a cell array or for a field of a struct
array, an `Array` for numbers, and None for what is empty or holds no numbers.
"""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import loadmat

from .contents import Array, Contents, Index, Pages, holds_numbers


class _Reversed:
    """HDF5 has MATLAB's axes in the opposite order."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset, self.dtype, self.shape = dataset, dataset.dtype, dataset.shape[::-1]

    @property
    def chunks(self) -> tuple[int, ...] | None:
        return self._dataset.chunks and self._dataset.chunks[::-1]

    def __getitem__(self, index: Index) -> np.ndarray:
        return self._dataset[index[::-1]].T


@contextmanager
def opened(path: Path) -> Iterator[Contents]:
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            yield Contents(path, dict(_named("", _hdf5_tree(file))), shots_last=True)
    else:
        _try_apart(path)
        with path.open("rb") as stream:
            tree = {
                name: _tree(value) for name, value in loadmat(stream).items() if not name.startswith("__")
            }
        yield Contents(path, dict(_named("", tree)), shots_last=True, in_memory=True)


def _try_apart(path: Path) -> None:
    """Some damage makes scipy's reader crash its process, which may be a notebook's."""
    # The first of the paths is the working folder, whose files must not be imported.
    program = "import sys; del sys.path[0]; import scipy.io; scipy.io.loadmat(sys.stdin.buffer)"
    with path.open("rb") as stream:
        trial = subprocess.run([sys.executable, "-c", program], stdin=stream, capture_output=True)
    if trial.returncode < 0:
        raise OSError(f"scipy's reader was ended by signal {-trial.returncode}")


def _tree(value: Any) -> Any:
    if type(value) is not np.ndarray or not value.size:  # scipy has subclasses for functions and objects
        return None
    if value.dtype.names:
        return {name: _tree(value[name]) for name in value.dtype.names}
    if value.dtype.hasobject:
        return [_tree(each) for each in value.ravel(order="F")]
    return value if holds_numbers(value) else None


def _hdf5_tree(item: h5py.Group | h5py.Dataset) -> Any:
    about = item.attrs
    if any(mark in about for mark in ("MATLAB_sparse", "MATLAB_object_decode")) or about.get("MATLAB_empty"):
        return None
    if isinstance(item, h5py.Group):
        return {name: _hdf5_tree(item[name]) for name in item if not name.startswith("#")}
    if h5py.check_ref_dtype(item.dtype):
        return [_hdf5_tree(item.file[each]) for each in item[()].ravel()]
    is_text = about.get("MATLAB_class") in (b"char", "char")
    return _Reversed(item) if holds_numbers(item) and not is_text else None


def _named(name: str, node: Any) -> Iterator[tuple[str, Array]]:
    """Elements that are alike make one array: `shots.image` has the image of each of `shots`."""
    if isinstance(node, dict):
        for field, value in node.items():
            yield from _named(f"{name}.{field}" if name else field, value)
    elif isinstance(node, list):
        yield from _elements(name, node)
    elif node is not None:
        yield name, node


def _elements(name: str, nodes: list[Any]) -> Iterator[tuple[str, Array]]:
    nodes = [_unwrapped(node) for node in nodes]
    filled = [node for node in nodes if node is not None]
    shapes = {getattr(node, "shape", ()) for node in filled}
    shape = shapes.pop() if len(shapes) == 1 else ()
    whole = (slice(None),) * 2
    if len(nodes) == 1:
        yield from _named(name, nodes[0])
    elif all(isinstance(node, dict) for node in filled):
        fields = dict.fromkeys(field for node in filled for field in node)
        yield from _named(name, {field: [(node or {}).get(field) for node in nodes] for field in fields})
    elif shape == (1, 1):
        yield name, np.array([np.nan if node is None else node[whole].item() for node in nodes])
    elif len(shape) == 2:
        absent = frozenset(number for number, node in enumerate(nodes) if node is None)
        yield name, Pages((len(nodes), *shape), filled[0].dtype, lambda number: nodes[number][whole], absent)
    else:
        for number, node in enumerate(nodes, 1):
            yield from _named(f"{name}{{{number}}}", node)


def _unwrapped(node: Any) -> Any:
    """MATLAB's single struct is an array of one."""
    return _unwrapped(node[0]) if isinstance(node, list) and len(node) == 1 else node
