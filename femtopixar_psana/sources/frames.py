"""Frame files: exported frames in HDF5."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..core.errors import InputError
from ..core.shot import Shot
from ..files.hdf5 import reading
from ..files.links import files_behind
from .lagged import LAG
from .layout import TILT, tilt_from
from .source import Ranks, Request, Source, Wanted

BEAM_VALUES = ("fs_per_px", "mev_per_px", "charge_pc")
MIN_SIDE_PX, MAX_SIDE_PX = 16, 8192
MAX_SHOTS = 50_000_000
BLOCK_BYTES = 8 << 20
MAX_CHUNK_BYTES = 64 << 20
CHECKED_ROWS = 1 << 20
WHOLE = {"timestamp": (-(2**63), 2**63, "below 2**63, such as nanoseconds"), "step": (0, 2**31, "from 0")}


class FrameFile(Source):
    """Ranks take blocks of frames in turn. Memory holds one block, however many the file declares."""

    def __init__(self, path: Path, world: Ranks, request: Request) -> None:
        self.name, self.workers, self._rank = str(path), world.size, world.rank
        if unknown := sorted(request.use.keys() - {*BEAM_VALUES, TILT}):
            keys = ", ".join((*BEAM_VALUES, TILT, LAG))
            raise InputError(f"--use {unknown[0]} does not apply to a frame file; {keys} do")
        self._given = {
            name: tilt_from(text) if name == TILT else _number(name, text)
            for name, text in request.use.items()
        }
        with reading(path, "frame file") as file:
            self._stored = _checked_frames(file, path)
            self.count = min(self._stored, request.max_shots or self._stored)
            self.needs_dark = not _is_set(file, "dark_subtracted")
            self.simulated = _is_set(file, "simulated")
            self._names = [
                n
                for n in (*BEAM_VALUES, "gem_uj", "beam_energy_mev", *WHOLE)
                if n in file and n not in request.use
            ]
            self.read_from = (
                {"camera": "/image"} | {name: f"/{name}" for name in self._names} | dict(request.use)
            )
            for name in () if request.frames_only else BEAM_VALUES:
                if name not in self.read_from:
                    raise InputError(f"{path} has no /{name}; add it, or pass --use {name}=VALUE")
            datasets = [file["image"], *(self._checked(file, name) for name in self._names)]
            self.files = list(
                dict.fromkeys([path, *(each for one in datasets for each in files_behind(one))])
            )
            self.steps = {}
            for start in range(0, self.count, CHECKED_ROWS):
                values = self._values(
                    {n: file[n] for n in self._names if n in WHOLE},
                    range(start, min(start + CHECKED_ROWS, self.count)),
                )
                self.steps |= {step: {} for step in np.unique(values["step"]).tolist()}

    def shots(self, wanted: Wanted | None = None) -> Iterator[Shot]:
        count = self.count or 0
        with reading(self.files[0], "frame file") as file:
            images, datasets = file["image"], {name: file[name] for name in self._names}
            frame_bytes = images.dtype.itemsize * images.shape[-2] * images.shape[-1]
            block = max(1, min(BLOCK_BYTES // frame_bytes, -(-count // self.workers)))
            if images.chunks and images.ndim == 3:  # whole chunks, or each would be unpacked many times
                block = min(
                    -(-block // images.chunks[0]) * images.chunks[0], max(1, MAX_CHUNK_BYTES // frame_bytes)
                )
            for start in range(self._rank * block, count, self.workers * block):
                rows = range(start, min(start + block, count))
                values = {name: column.tolist() for name, column in self._values(datasets, rows).items()}
                chosen = [
                    n for n, row in enumerate(rows) if wanted is None or wanted(row, values["timestamp"][n])
                ]
                frames = images[start : rows.stop if chosen else start] if images.ndim == 3 else [images[()]]
                for n in chosen:
                    # A frame that is kept would hold on to all of a large block.
                    frame = frames[n].copy() if block * frame_bytes > 2 * BLOCK_BYTES else frames[n]
                    own: dict[str, Any] = {name: column[n] for name, column in values.items()} | self._given
                    yield Shot(frame, dark_subtracted=not self.needs_dark, serial=start + n, **own)
                del frames

    def _checked(self, file: h5py.File, name: str) -> h5py.Dataset:
        dataset = file[name]
        if not isinstance(dataset, h5py.Dataset) or dataset.dtype.kind not in "iuf":
            raise InputError(f"/{name} in {self.name} must be a dataset of numbers")
        allowed = (self._stored,) if name == "timestamp" else (1, self._stored)
        if dataset.size not in allowed or dataset.size != max(dataset.shape, default=1):
            raise InputError(
                f"/{name} in {self.name} has shape {dataset.shape}, but there are {self._stored} frames"
            )
        return dataset

    def _values(self, datasets: dict[str, h5py.Dataset], rows: range) -> dict[str, np.ndarray]:
        """Of these rows, with timestamps and steps in any case."""
        values = {"timestamp": np.arange(rows.start, rows.stop), "step": np.zeros(len(rows), int)}
        for name, dataset in datasets.items():
            place = tuple(slice(rows.start, rows.stop) if size > 1 else 0 for size in dataset.shape)
            values[name] = column = np.broadcast_to(dataset[place], len(rows))
            if name in WHOLE:
                least, limit, rule = WHOLE[name]
                if not np.all(
                    (column == np.floor(column)) & (column >= float(least)) & (column < float(limit))
                ):
                    raise InputError(f"/{name} in {self.name} must hold whole numbers {rule}")
                values[name] = column.astype(np.int64)
        return values


def _checked_frames(file: h5py.File, path: Path) -> int:
    images = file.get("image")
    if images is None and isinstance(link := file.get("image", getlink=True), h5py.ExternalLink):
        raise InputError(f"/image in {path} links to {link.path} in {link.filename}, which is missing")
    if not isinstance(images, h5py.Dataset):
        raise InputError(
            f"{path} has no dataset /image, so it is not a frame file; it holds: {', '.join(file)}"
        )
    if images.ndim not in (2, 3) or images.dtype.kind not in "iuf":
        raise InputError(
            f"/image in {path} is {images.dtype} of shape {images.shape}; "
            "it must be numbers of shape (shots, energy rows, time columns)"
        )
    count = len(images) if images.ndim == 3 else 1
    if count > MAX_SHOTS or not all(MIN_SIDE_PX <= side <= MAX_SIDE_PX for side in images.shape[-2:]):
        raise InputError(
            f"/image in {path} has shape {images.shape}; the limits are {MAX_SHOTS} shots, "
            f"and {MIN_SIDE_PX} to {MAX_SIDE_PX} pixels a side"
        )
    return count


def _is_set(file: h5py.File, name: str) -> bool:
    value = file.attrs.get(name, 0)
    words = [str(item).lower() for item in np.ravel(value).astype(str)]
    if words not in (["0"], ["0.0"], ["false"], ["1"], ["1.0"], ["true"]):
        raise InputError(f"the attribute {name} of {file.filename} is {value!r}; it must be 0 or 1")
    return words[0] in ("1", "1.0", "true")


def _number(name: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"--use {name} is {text!r}; it must be a number") from None
