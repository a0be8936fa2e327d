"""Simulated runs on disk, each with its truth."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import h5py
import numpy as np

from ..core.progress import Progress, silent
from ..core.shot import Shot
from .beam import Beamline, Truth, simulate, simulate_dark
from .daq import EXPERIMENT, record, streams
from .xtc2 import run_paths, write_run

RUN_SPACING_S = 86_400


def files_of(folder: Path, run: int) -> tuple[Path, Path, Path]:
    """The data, the index and the truth."""
    return (*run_paths(folder, EXPERIMENT, run), folder / f"{EXPERIMENT}-r{run:04d}-truth.h5")


def write_simulated_run(
    folder: Path, run: int, kind: str, beamline: Beamline, count: int, seed: int, progress: Progress = silent
) -> str:
    """`kind` is dark, off or on. Returns the SOURCE."""
    seed = int(np.random.SeedSequence([seed, run]).generate_state(1)[0])
    truths: dict[int, Truth] = {}
    later = run * RUN_SPACING_S << 32

    def with_beam() -> Iterator[Shot]:
        for shot, truth in simulate(beamline, count, seed, lasing=kind == "on"):
            truths[shot.timestamp + later] = truth
            yield shot

    shots = simulate_dark(beamline, count, seed) if kind == "dark" else with_beam()
    shots = (replace(shot, timestamp=shot.timestamp + later) for shot in shots)
    events = record(beamline, progress(shots, f"simulating run {run}", "shot", count))
    write_run(folder, EXPERIMENT, run, streams(beamline), events)
    if truths:
        with h5py.File(files_of(folder, run)[2], "w") as file:
            file.attrs.update(simulated=1, beamline=json.dumps(asdict(beamline)))
            file["timestamp"] = list(truths)
            file["pulse_energy_uj"] = [truth.energy_uj for truth in truths.values()]
            file["pulse_time_fs"] = [truth.time_fs for truth in truths.values()]
            file["duration_fs"] = [truth.duration_fs for truth in truths.values()]
    return f"exp={EXPERIMENT},run={run},dir={folder}"
