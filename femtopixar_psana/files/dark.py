"""The dark file."""

from __future__ import annotations

import os
from pathlib import Path

import h5py

from ..imaging.dark import Dark
from .hdf5 import reading, stamp
from .output import Output


def save_dark(dark: Dark, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    with Output(Path(path), overwrite) as output:
        write_dark_file(dark, output)


def load_dark(path: str | os.PathLike[str]) -> Dark:
    with reading(Path(path), "dark") as file:
        return read_dark(file)


def write_dark_file(dark: Dark, output: Output) -> None:
    with h5py.File(output.draft, "w") as file:
        stamp(file, "dark")
        write_dark(dark, file)
    output.finish()


def write_dark(dark: Dark, group: h5py.Group) -> None:
    group.create_dataset("counts", data=dark.counts, fletcher32=True).attrs["units"] = "counts"
    group.attrs.update(frames=dark.frames, source=dark.source, simulated=int(dark.simulated))
    if dark.origin_px is not None:
        group.attrs["origin_px"] = dark.origin_px


def read_dark(group: h5py.Group) -> Dark:
    about = group.attrs
    origin_px = tuple(about["origin_px"].tolist()) if "origin_px" in about else None
    return Dark(
        group["counts"][()], int(about["frames"]), origin_px, about["source"], bool(about["simulated"])
    )
