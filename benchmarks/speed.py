"""Times the commands on simulated xtc2 runs, small and full frames, and checks what they find."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

import femtopixar_psana as fp

BIN = Path(sys.executable).parent
FEW, MANY, REPEATS = 100, 2000, 3


def seconds(*words: object, ranks: int = 0) -> float:
    launcher = [BIN / "mpirun", "-n", ranks] if ranks else []
    command = [str(word) for word in (*launcher, BIN / "femtopixar", *words, "--overwrite")]
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def time_frames(folder: Path, rows: int, columns: int) -> None:
    run, result = f"exp=simulated,dir={folder},run=", folder / "result.h5"
    counts = "--dark-shots", 200, "--off-shots", 0, "--lasing-shots", 0, "--test-shots", MANY
    seconds("simulate", "--frame", rows, columns, *counts, "--seed", 5, "-o", folder)
    print(f"{rows} x {columns}: dark {seconds('dark', run + '1', '-o', folder / 'dark.h5'):.1f} s")
    words = "analyze", run + "4", "--model", folder / "model.h5", "--dark", folder / "dark.h5", "-o", result
    for ranks in (1, 2):
        short = min(seconds(*words, "--max-shots", FEW, ranks=ranks) for _ in range(REPEATS))
        per_shot = (min(seconds(*words, ranks=ranks) for _ in range(REPEATS)) - short) / (MANY - FEW)
        with h5py.File(result) as found, h5py.File(folder / "simulated-r0004-truth.h5") as truth:
            error = found["femtopixar/pulse_energy_uj"][()] - truth["pulse_energy_uj"][()]
        print(
            f"  analyze, {ranks} rank(s): {per_shot * 1e3:.2f} ms a shot, "
            f"start-up {short - FEW * per_shot:.1f} s; "
            f"kept {np.isfinite(error).mean():.1%}, {np.sqrt(np.nanmean(error**2)):.1f} uJ rms"
        )
    began = time.perf_counter()
    count = sum(1 for _ in fp.read_shots(run + "4"))
    print(f"  reading alone: {(time.perf_counter() - began) / count * 1e3:.2f} ms a shot")


def main() -> None:
    print(f"Simulated data, {len(os.sched_getaffinity(0))} cores.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run = f"exp=simulated,dir={folder},run="
        seconds(
            "simulate", "--off-shots", 4000, "--lasing-shots", 1000, "--test-shots", 0, "-o", folder, ranks=2
        )
        seconds("dark", run + "1", "-o", folder / "dark.h5")
        training = run + "2", "--dark", folder / "dark.h5", "--lasing", run + "3", "-o", folder / "model.h5"
        print(f"train on 4,000 and 1,000 shots: {seconds('train', *training):.0f} s")
        aiming = run + "3", "--model", folder / "model.h5", "-o", folder / "aimed.h5"
        print(f"retarget on 1,000 shots: {seconds('retarget', *aiming):.0f} s")
        for frame in ((256, 288), (1024, 1024)):
            time_frames(folder, *frame)


if __name__ == "__main__":
    main()
