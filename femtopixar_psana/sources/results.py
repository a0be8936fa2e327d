"""A result as a source: its shots as they were once their frames had been read."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.head import HEAD, head_from
from ..core.status import Status
from ..files.hdf5 import reading
from ..files.loading import load
from ..files.slices import SLICES, StoredSlices
from ..imaging.sliced_shot import SlicedShot
from .source import Ranks, Request, Source, Wanted

BLOCK_ROWS = 1024
COLUMNS = "timestamp", "status", "step", "gem_uj", "charge_pc", "fs_per_px", "mev_per_px", "frame_checksum"


class ResultSource(Source):
    """Ranks take blocks of rows in turn."""

    needs_dark = False

    def __init__(self, path: Path, world: Ranks, request: Request) -> None:
        self.name, self.files, self.workers, self._rank = str(path), [path], world.size, world.rank
        self._result = result = load(path)
        with reading(path, "result") as file:
            if SLICES not in file:
                raise InputError(
                    f"{path} is of an earlier release, and keeps no slices; give its run instead"
                )
        if unknown := sorted(request.use.keys() - {HEAD}):
            raise InputError(
                f"--use {unknown[0]} does not apply to a result, whose frames are read; {HEAD} does"
            )
        self.earlier = about = result.about
        self.read_from = about["calibration"] | {name: head_from(text) for name, text in request.use.items()}
        self.simulated, self.psana1, self.runs = (
            bool(about["simulated"]),
            "fiducials" in result,
            about["runs"],
        )
        stored = len(result["status"])
        self.count = min(stored, request.max_shots or stored)
        last_step = result["step"][: self.count].max(initial=0)
        self.steps = {each["step"]: each["variables"] for each in about["steps"] if each["step"] <= last_step}
        if about["fault"] and self.count != request.max_shots:
            self.fault = f"{path} is incomplete: {about['fault']}"

    def shots(self, wanted: Wanted | None = None) -> Iterator[SlicedShot]:
        count, names = self.count or 0, [*COLUMNS, *["fiducials"] * self.psana1]
        block = max(1, min(BLOCK_ROWS, -(-count // self.workers)))
        with reading(self.files[0], "result") as file:
            stored = StoredSlices(file)
            for start in range(self._rank * block, count, self.workers * block):
                rows = range(start, min(start + block, count))
                sliced = dict(stored.of(rows))
                for row, *values in zip(rows, *(self._result[n][start : rows.stop].tolist() for n in names)):
                    own: dict[str, Any] = dict(zip(names, values))
                    if wanted is None or wanted(row, own["timestamp"]):
                        own["status"], own["checksum"] = Status(own["status"]), own.pop("frame_checksum")
                        yield SlicedShot(None, serial=row, **own | sliced.get(row, {}))
