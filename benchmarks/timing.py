"""Runs a command as a user would, and notes its time and peak memory."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

import femtopixar_psana as fp

BIN = Path(sys.executable).parent
CORES = sorted(os.sched_getaffinity(0))


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    peak_mb: float  # of the largest process

    def __str__(self) -> str:
        return f"{self.seconds:.{1 if self.seconds > 1 else 2}f} s, {self.peak_mb:.0f} MB"


def command(*words: object, ranks: int = 0, cores: int | None = None) -> list[str]:
    pinned = ["taskset", "-c", ",".join(map(str, CORES[:cores]))] if cores else []
    launcher = [BIN / "mpirun", "-n", ranks] if ranks else []
    return [str(word) for word in (*pinned, *launcher, BIN / "femtopixar", *words)]


def cost_of(words: list[str]) -> Cost:
    # A child's peak starts at its parent's size, so a small process goes between.
    meter = (
        "import os, sys; _, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], "
        "os.environ), 0);"
        "print(usage.ru_maxrss); sys.exit(bool(status))"
    )
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        done = subprocess.run([sys.executable, "-S", "-c", meter, *words], stdout=subprocess.PIPE, stderr=log)
        if done.returncode:
            log.seek(0)
            raise RuntimeError(f"{words} failed:\n{log.read()}")
    return Cost(time.perf_counter() - began, int(done.stdout.split()[-1]) / 1024)


def femtopixar(*words: object, ranks: int = 0, cores: int | None = None) -> Cost:
    return cost_of(command(*words, "--overwrite", ranks=ranks, cores=cores))


def truth_uj(folder: Path, run: int) -> np.ndarray:
    with h5py.File(folder / f"simulated-r{run:04d}-truth.h5") as file:
        return file["pulse_energy_uj"][()]


def scored(energy_uj: np.ndarray, truth: np.ndarray, most_uj: float) -> str:
    """A timing counts only with a right answer."""
    error = energy_uj - np.resize(truth, energy_uj.shape)  # a long run repeats its shots
    kept, rms = np.isfinite(error).mean(), np.sqrt(np.nanmean(error**2))
    if not (kept >= 0.9 and rms <= most_uj):
        raise RuntimeError(
            f"kept {kept:.1%} at {rms:.1f} uJ rms; at least 90% and at most {most_uj} were expected"
        )
    return f"kept {kept:.1%}, {rms:.1f} µJ rms"


def scored_file(result: Path, truth: np.ndarray, most_uj: float) -> str:
    return scored(fp.load(result)["pulse_energy_uj"], truth, most_uj)


def say(what: str, figure: object, answer: str = "") -> None:
    print(f"| {what} | {figure} | {answer} |", flush=True)
