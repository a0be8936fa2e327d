"""Frame files: exported frames in HDF5."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from ..core.errors import InputError
from ..core.shot import Shot
from ..files.hdf5 import reading
from .source import Ranks, Request, Source, Wanted

BEAM_VALUES = ("fs_per_px", "mev_per_px", "charge_pc")
MIN_SIDE_PX, MAX_SIDE_PX = 16, 8192
MAX_SHOTS = 50_000_000
BLOCK_BYTES = 8 << 20
MAX_CHUNK_BYTES = 512 << 20


class FrameFile(Source):
    """Ranks take blocks of frames in turn."""

    def __init__(self, path: Path, world: Ranks, request: Request) -> None:
        self.name, self.files, self.workers, self._rank = str(path), [path], world.size, world.rank
        with reading(path, "frame file") as file:
            self._stored = _checked_frames(file, path)
            self.count = min(self._stored, request.max_shots or self._stored)
            self.needs_dark = not _is_set(file, "dark_subtracted")
            self.simulated = _is_set(file, "simulated")
            self.read_from = {"camera": "/image"}
            self._values = {"timestamp": np.arange(self._stored), "step": np.zeros(self._stored, int)}
            for name in (*BEAM_VALUES, "gem_uj", "beam_energy_mev", "timestamp", "step"):
                if name in request.use:
                    self._values[name] = np.broadcast_to(_number(name, request.use[name]), self._stored)
                    self.read_from[name] = request.use[name]
                elif name in file:
                    self._values[name], self.read_from[name] = self._per_shot(file[name]), f"/{name}"
                elif name in BEAM_VALUES and not request.frames_only:
                    raise InputError(f"{path} has no /{name}; add it, or pass --use {name}=VALUE")
        if unknown := sorted(request.use.keys() - set(BEAM_VALUES)):
            raise InputError(
                f"--use {unknown[0]} does not apply to a frame file; {', '.join(BEAM_VALUES)} do"
            )
        self._make_whole("timestamp", -(2**63), 2**63, "below 2**63, such as nanoseconds")
        self._make_whole("step", 0, 2**31, "from 0")
        self.steps = {step: {} for step in np.unique(self._values["step"][: self.count]).tolist()}

    def shots(self, wanted: Wanted | None = None) -> Iterator[Shot]:
        count = self.count or 0
        with reading(self.files[0], "frame file") as file:
            images = file["image"]
            frame_bytes = images.dtype.itemsize * images.shape[-2] * images.shape[-1]
            block = max(1, min(BLOCK_BYTES // frame_bytes, -(-count // self.workers)))
            if images.chunks and images.ndim == 3:  # whole chunks, or each would be unpacked many times
                block = min(
                    -(-block // images.chunks[0]) * images.chunks[0], max(1, MAX_CHUNK_BYTES // frame_bytes)
                )
            for start in range(self._rank * block, count, self.workers * block):
                rows = range(start, min(start + block, count))
                chosen = [
                    row for row in rows if wanted is None or wanted(row, int(self._values["timestamp"][row]))
                ]
                frames = images[start : rows.stop if chosen else start] if images.ndim == 3 else [images[()]]
                for row in chosen:
                    values = {name: column[row].item() for name, column in self._values.items()}
                    yield Shot(frames[row - start], dark_subtracted=not self.needs_dark, serial=row, **values)

    def _per_shot(self, dataset: h5py.Dataset) -> np.ndarray:
        if not isinstance(dataset, h5py.Dataset) or dataset.dtype.kind not in "iuf":
            raise InputError(f"{dataset.name} in {self.name} must be a dataset of numbers")
        allowed = (self._stored,) if dataset.name == "/timestamp" else (1, self._stored)
        if dataset.size not in allowed:
            raise InputError(
                f"{dataset.name} in {self.name} has shape {dataset.shape}, "
                f"but there are {self._stored} frames"
            )
        return np.broadcast_to(np.ravel(dataset[()]), self._stored)

    def _make_whole(self, name: str, least: float, limit: float, rule: str) -> None:
        values = self._values[name]
        if not np.all((values == np.floor(values)) & (values >= float(least)) & (values < float(limit))):
            raise InputError(f"/{name} in {self.name} must hold whole numbers {rule}")
        self._values[name] = values.astype(np.int64)


def _checked_frames(file: h5py.File, path: Path) -> int:
    images = file.get("image")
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
