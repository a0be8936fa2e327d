"""Which array holds the frames, and along which axis the shots lie. In doubt, the choices are listed."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from ...core.errors import InputError
from .contents import Array, Contents, Pages
from .hdf5 import IMAGE, Hdf5Contents

CAMERA = "camera"
AXES = "axes"
SHOTS, ENERGY, TIME = "shots", "energy", "time"
SHOTS_FIRST, SHOTS_LAST = (SHOTS, ENERGY, TIME), (ENERGY, TIME, SHOTS)
MIN_SIDE_PX, MAX_SIDE_PX = 16, 8192
MAX_SHOTS = 50_000_000
LIMITS = f"the limits are {MAX_SHOTS} shots, and {MIN_SIDE_PX} to {MAX_SIDE_PX} pixels a side"
MOST_LISTED = 12
SAMPLED_PAIRS, SAMPLED_BYTES = 12, 256 << 20
CLEAR_RATIO = 10  # of two variances; chance hardly gives it from a dozen values


@dataclass(frozen=True)
class Stack:
    """An array as frames. `axes` names its axes, but for those of length 1 in an array of over three."""

    array: Array
    axes: tuple[str, ...]

    @property
    def places(self) -> dict[str, int]:
        return dict(zip(self.axes, _long_axes(self.array.shape)))

    def size(self, axis: str) -> int:
        return self.array.shape[self.places[axis]] if axis in self.axes else 1

    @property
    def frame_bytes(self) -> int:
        return self.array.dtype.itemsize * self.size(ENERGY) * self.size(TIME)

    @property
    def chunk_shots(self) -> int | None:
        """How many frames are packed together."""
        chunks = getattr(self.array, "chunks", None)
        return chunks[self.places[SHOTS]] if chunks and SHOTS in self.axes else None

    @property
    def within_limits(self) -> bool:
        sides = self.size(ENERGY), self.size(TIME)
        return self.size(SHOTS) <= MAX_SHOTS and all(MIN_SIDE_PX <= side <= MAX_SIDE_PX for side in sides)

    def has_frame(self, shot: int) -> bool:
        return not (isinstance(self.array, Pages) and self.axes[0] == SHOTS and shot in self.array.absent)

    def read(self, rows: range) -> np.ndarray:
        """(shots, energy rows, time columns)"""
        index: list[int | slice] = [0] * len(self.array.shape)
        for axis, place in self.places.items():
            index[place] = slice(rows.start, rows.stop) if axis == SHOTS else slice(None)
        values = self.array[tuple(index)]
        values = values.transpose([self.axes.index(axis) for axis in SHOTS_FIRST if axis in self.axes])
        return np.ascontiguousarray(values if SHOTS in self.axes else values[None])

    def __str__(self) -> str:
        return f"{self.size(SHOTS)} frames of {self.size(ENERGY)} x {self.size(TIME)} pixels"


def choose_camera(contents: Contents, given: str | None) -> str:
    is_hdf5 = isinstance(contents, Hdf5Contents)
    if (name := given or (IMAGE if is_hdf5 else None)) and name in contents.arrays:
        return name
    fitting = {name: array for name, array in contents.arrays.items() if _may_be_frames(array.shape)}
    if contents.only_pictures:
        fitting = dict(contents.arrays)
    if name is None and len(fitting or contents.arrays) == 1:
        return next(iter(fitting or contents.arrays))
    if name:
        problem = f"has no {'dataset' if is_hdf5 else 'array'} {name}"
    else:
        problem = f"holds {'several arrays' if fitting else 'no array'} that may be the frames"
    if not fitting:
        held = listed(contents.arrays) or " no numbers"
        raise InputError(f"{contents.path} {problem}; {LIMITS}. It holds:{held}")
    own = shlex.quote(f"{contents.path}:{next(iter(fitting))}")
    raise InputError(
        f"{contents.path} {problem}. Choose with one of:{listed(fitting, CAMERA)}\n"
        f"To choose for this SOURCE alone, put the name after the file's, as in {own}"
    )


def choose_axes(contents: Contents, camera: str, given: str | None, lengths: Collection[int]) -> Stack:
    """The format's usual order, unless the file speaks against it. `lengths` are those of its beam data."""
    array = contents.arrays[camera]
    where, count = f"{camera} in {contents.path} has shape {array.shape}", len(_long_axes(array.shape))
    if count not in (2, 3):
        raise InputError(f"{where}; it must have three axes (shots, energy rows, time columns), or two")
    if given:
        orders = [_axes_from(given, count, where)]
    elif count == 2:
        orders = [(ENERGY, TIME)]
    elif isinstance(contents, Hdf5Contents) or isinstance(array, Pages):
        orders = [SHOTS_FIRST]
    else:
        orders = [SHOTS_LAST, SHOTS_FIRST] if contents.shots_last else [SHOTS_FIRST, SHOTS_LAST]
    stacks = [Stack(array, order) for order in orders]
    if not (possible := [stack for stack in stacks if stack.within_limits]):
        raise InputError(f"{where}; {LIMITS}")
    matching = [stack for stack in possible if stack.size(SHOTS) in lengths] or possible
    if len(matching) == 1 or not _cuts_through_picture(matching[0]):
        return matching[0]
    choices = "".join(f"\n    --use {AXES}={','.join(stack.axes)}  for {stack}" for stack in possible)
    usual = "last" if contents.shots_last else "first"
    raise InputError(
        f"{where}, and its shots do not seem to come {usual}, as is usual. Say how its axes lie:{choices}\n"
        f"Swap {ENERGY} and {TIME} if time runs along the first of the two."
    )


def listed(arrays: Mapping[str, Array], key: str | None = None) -> str:
    """A line for each, with the option that takes it for `key`."""
    names = list(arrays)
    lines = []
    for name in names[:MOST_LISTED]:
        label = "--use " + shlex.quote(f"{key}={name}") if key else name
        lines.append(f"{label}  ({' x '.join(map(str, arrays[name].shape)) or 1}, {arrays[name].dtype.name})")
    more = [f"and {len(names) - MOST_LISTED} more"] * (len(names) > MOST_LISTED)
    return "".join(f"\n    {line}" for line in lines + more)


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    """All but the spare ones, such as the third of MATLAB's (rows, columns, 1, shots)."""
    spare = [axis for axis, size in enumerate(shape) if size == 1][: max(len(shape) - 3, 0)]
    return [axis for axis in range(len(shape)) if axis not in spare]


def _may_be_frames(shape: tuple[int, ...]) -> bool:
    return len(_long_axes(shape)) <= 3 and sum(size >= MIN_SIDE_PX for size in shape) >= 2


def _axes_from(text: str, count: int, where: str) -> tuple[str, ...]:
    axes, names = tuple(re.findall(r"[^\s,]+", text.lower())), SHOTS_FIRST[-count:]
    if count == 2:  # MATLAB drops the last axis of a stack of one
        axes = tuple(axis for axis in axes if axis != SHOTS)
    if sorted(axes) != sorted(names):
        raise InputError(f"--use {AXES} is {text!r}, and {where}; give {','.join(names)} in its axes' order")
    return axes


def _cuts_through_picture(stack: Stack) -> bool:
    """Whether the light along the supposed shots is a smooth profile, and along the array's other end is not.

    From shot to shot, the light jitters or stays even.
    """
    pairs = min(SAMPLED_PAIRS, max(2, SAMPLED_BYTES // (2 * stack.frame_bytes)))
    starts = np.linspace(0, stack.size(SHOTS) - 2, pairs).astype(int).tolist()
    across = 2 if stack.axes == SHOTS_LAST else 1
    with np.errstate(all="ignore"):  # frames may hold anything
        light = np.array([stack.read(range(n, n + 2)).mean(axis=across, dtype=float) for n in starts])
        along, other_end = light.mean(axis=2), light.mean(axis=(0, 1))
        is_even = CLEAR_RATIO * other_end.var() < along.var()
        return _is_smooth(along) and bool(is_even or not _is_smooth(other_end))


def _is_smooth(values: np.ndarray) -> bool:
    """By von Neumann's ratio, along the last axis."""
    return bool(values.var() > CLEAR_RATIO * np.mean(np.diff(values) ** 2) / 2)
