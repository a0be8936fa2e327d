"""Frame files: exported frames, in any of the formats of `stacks`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InputError
from ..core.head import HEAD, head_from
from ..core.shot import Shot
from .address import file_and_array
from .lagged import LAG
from .layout import TILT, tilt_from
from .source import Ranks, Request, Source, Wanted, plain_variable
from .stacks.choosing import AXES, CAMERA, SHOTS, Stack, choose_axes, choose_camera, listed
from .stacks.contents import Array, Contents
from .stacks.opening import open_contents

BEAM_VALUES = ("fs_per_px", "mev_per_px", "charge_pc")
WHOLE = {"timestamp": (-(2**63), 2**63, "below 2**63, such as nanoseconds"), "step": (0, 2**31, "from 0")}
OPTIONAL = ("gem_uj", "beam_energy_mev", *WHOLE)
SCAN, DARK_SUBTRACTED, NONE = "scan", "dark_subtracted", "none"
KEYS = (*BEAM_VALUES, *OPTIONAL, SCAN, CAMERA, AXES, DARK_SUBTRACTED, HEAD, TILT, LAG)
BLOCK_BYTES = 8 << 20
MAX_CHUNK_BYTES = 64 << 20
CHECKED_ROWS = 1 << 20


class FrameFile(Source):
    """Ranks take blocks of frames in turn. Memory holds one block, unless the format must be read whole."""

    def __init__(self, path: Path, world: Ranks, request: Request) -> None:
        self.name, self.workers, self._rank, use = str(path), world.size, world.rank, dict(request.use)
        if "gem" in use:  # its key for a run, which `check` advises
            use["gem_uj"] = use.pop("gem")
        if unknown := sorted(use.keys() - set(KEYS)):
            raise InputError(f"--use {unknown[0]} does not apply to a frame file; {', '.join(KEYS)} do")
        self._given = {name: float(use[name]) for name in BEAM_VALUES if _is_number(use.get(name, ""))}
        self._given |= {TILT: tilt_from(use[TILT])} if TILT in use else {}
        use |= {HEAD: head_from(use[HEAD])} if HEAD in use else {}
        path, array = file_and_array(path)
        use |= {CAMERA: array} if array else {}
        with open_contents(path) as contents:
            self._kept = contents if contents.in_memory else None
            self._camera = choose_camera(contents, use.get(CAMERA))
            self._names = self._beam_arrays(contents, use, request.frames_only)
            arrays = {quantity: contents.arrays[name] for quantity, name in self._names.items()}
            lengths = [prod(array.shape) for array in arrays.values()]
            stack = choose_axes(contents, self._camera, use.get(AXES), lengths)
            self._axes, self._shape, stored = stack.axes, stack.array.shape, stack.size(SHOTS)
            self._check_lengths(arrays, stored)
            self.count = min(stored, request.max_shots or stored)
            self.needs_dark = not _is_set(contents, DARK_SUBTRACTED, use)
            self.simulated = _is_set(contents, "simulated", use)
            self.read_from = {CAMERA: self._camera, AXES: ",".join(stack.axes)} | self._names | use
            behind = (contents.files_behind(name) for name in (self._camera, *self._names.values()))
            self.files = list(dict.fromkeys([path, *(each for files in behind for each in files)]))
            self.steps = self._steps(arrays, self.count)

    def shots(self, wanted: Wanted | None = None) -> Iterator[Shot]:
        count = self.count or 0
        with self._opened() as contents:
            stack = Stack(contents.arrays[self._camera], self._axes)
            if stack.array.shape != self._shape:
                raise InputError(f"{self.name} has changed since it was opened")
            arrays = {key: contents.arrays[name] for key, name in self._names.items() if key != SCAN}
            block = max(1, min(BLOCK_BYTES // stack.frame_bytes, -(-count // self.workers)))
            if packed := stack.chunk_shots:  # whole chunks, or each would be unpacked many times
                block = min(-(-block // packed) * packed, max(1, MAX_CHUNK_BYTES // stack.frame_bytes))
            for start in range(self._rank * block, count, self.workers * block):
                rows = range(start, min(start + block, count))
                values = {name: column.tolist() for name, column in self._values(arrays, rows).items()}
                chosen = [
                    n for n, row in enumerate(rows) if wanted is None or wanted(row, values["timestamp"][n])
                ]
                frames: Any = stack.read(rows) if chosen else None
                for n in chosen:
                    # A frame that is kept would hold on to all of a large block.
                    frame = frames[n].copy() if block * stack.frame_bytes > 2 * BLOCK_BYTES else frames[n]
                    own: dict[str, Any] = {name: column[n] for name, column in values.items()} | self._given
                    image = frame if stack.has_frame(start + n) else None
                    yield Shot(image, dark_subtracted=not self.needs_dark, serial=start + n, **own)
                del frames

    def _opened(self) -> AbstractContextManager[Contents]:
        return nullcontext(self._kept) if self._kept else open_contents(self.files[0])

    def _beam_arrays(self, contents: Contents, use: Mapping[str, str], frames_only: bool) -> dict[str, str]:
        """The name of the array for each quantity that has one."""
        names = {}
        for quantity in (*BEAM_VALUES, *OPTIONAL, SCAN):
            given = use.get(quantity)
            if quantity in self._given or (given == NONE and quantity not in BEAM_VALUES):
                continue
            if given and given in contents.arrays:
                names[quantity] = given
            elif given and not frames_only:  # a dark run need not have what the other runs have
                raise InputError(self._no_such_array(contents, quantity, given))
            elif not given and quantity != SCAN and (name := contents.usual_name(quantity, self._camera)):
                names[quantity] = name
        if not frames_only and (missing := [q for q in BEAM_VALUES if q not in names | self._given]):
            options = " ".join(f"--use {quantity}=VALUE" for quantity in missing)
            raise InputError(f"{self.name} has no {' or '.join(missing)}; pass {options}")
        return names

    def _no_such_array(self, contents: Contents, quantity: str, given: str) -> str:
        lists = {name: array for name, array in contents.arrays.items() if _is_list(array)}
        other = "a number" if quantity in BEAM_VALUES else NONE
        choices = f":{listed(lists, quantity)}" if lists else ", and it has none with a value for each shot"
        return f"--use {quantity} is {given!r}; it must be {other}, or name an array in {self.name}{choices}"

    def _check_lengths(self, arrays: Mapping[str, Array], stored: int) -> None:
        for quantity, array in arrays.items():
            allowed = (stored,) if quantity == "timestamp" else (1, stored)
            if prod(array.shape) not in allowed or not _is_list(array):
                raise InputError(
                    f"{self._names[quantity]} in {self.name} has shape {array.shape}, but there are "
                    f"{stored} frames{_way_out(quantity)}"
                )
        if SCAN in arrays and "step" not in arrays:
            raise InputError(
                f"--use {SCAN} needs each shot's step, which {self.name} lacks; pass --use step=NAME"
            )

    def _steps(self, arrays: Mapping[str, Array], count: int) -> dict[int, dict[str, Any]]:
        """A scan variable is taken from the first shot of each step. Timestamps are checked on the way."""
        steps: dict[int, dict[str, Any]] = {}
        arrays = {quantity: array for quantity, array in arrays.items() if quantity in (*WHOLE, SCAN)}
        variable = self._names.get(SCAN, "").lstrip("/")
        for start in range(0, count, CHECKED_ROWS):
            values = self._values(arrays, range(start, min(start + CHECKED_ROWS, count)))
            for step, first in zip(*np.unique(values["step"], return_index=True)):
                steps.setdefault(
                    int(step), {variable: plain_variable(values[SCAN][first])} if variable else {}
                )
        return steps

    def _values(self, arrays: Mapping[str, Array], rows: range) -> dict[str, np.ndarray]:
        """Of these rows, with timestamps and steps in any case."""
        values = {"timestamp": np.arange(rows.start, rows.stop), "step": np.zeros(len(rows), int)}
        for name, array in arrays.items():
            place = tuple(slice(rows.start, rows.stop) if size > 1 else 0 for size in array.shape)
            values[name] = column = np.broadcast_to(array[place], len(rows))
            if name in WHOLE:
                least, limit, rule = WHOLE[name]
                if not np.all(
                    (column == np.floor(column)) & (column >= float(least)) & (column < float(limit))
                ):
                    raise InputError(
                        f"{self._names[name]} in {self.name} must hold whole numbers {rule}{_way_out(name)}"
                    )
                values[name] = column.astype(np.int64)
        return values


def _way_out(quantity: str) -> str:
    return f"; to do without it, pass --use {quantity}={'VALUE' if quantity in BEAM_VALUES else NONE}"


def _is_list(array: Array) -> bool:
    return prod(array.shape) == max(array.shape, default=1)


def _is_set(contents: Contents, name: str, use: Mapping[str, str]) -> bool:
    value = use[name] if name in use else contents.flag(name)
    words = [str(item).lower() for item in np.ravel(value).astype(str)]
    if words not in (["0"], ["0.0"], ["false"], ["1"], ["1.0"], ["true"]):
        where = f"--use {name}" if name in use else f"{name} in {contents.path}"
        raise InputError(f"{where} is {value!r}; it must be 0 or 1")
    return words[0] in ("1", "1.0", "true")


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
