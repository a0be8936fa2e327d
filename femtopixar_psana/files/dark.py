"""The dark file."""

from __future__ import annotations

import os
from pathlib import Path

from ..imaging.dark import Dark
from .hdf5 import creating, reading
from .output import Output
from .xtcav_dark import is_xtcav_dark, xtcav_dark


def save_dark(dark: Dark, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    with Output(Path(path), overwrite) as output:
        write_dark_file(dark, output)


def load_dark(path: str | os.PathLike[str]) -> Dark:
    """One of ours, or one from psana's `xtcavDark`."""
    if is_xtcav_dark(Path(path)):
        with reading(Path(path), None) as file:
            return xtcav_dark(file, str(path))
    with reading(Path(path), "dark") as file:
        about = file.attrs
        origin_px = tuple(about["origin_px"].tolist()) if "origin_px" in about else None
        return Dark(
            file["counts"][()], int(about["frames"]), origin_px, about["source"], bool(about["simulated"])
        )


def write_dark_file(dark: Dark, output: Output) -> None:
    with output.draft() as draft, creating(draft, "dark") as file:
        file.create_dataset("counts", data=dark.counts, fletcher32=True).attrs["units"] = "counts"
        file.attrs.update(
            frames=dark.frames,
            source=dark.source.encode(errors="replace").decode(),
            simulated=int(dark.simulated),
        )
        if dark.origin_px is not None:
            file.attrs["origin_px"] = dark.origin_px
