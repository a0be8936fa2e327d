"""Times every interface on simulated runs, checks the answers, and prints a table."""

from __future__ import annotations

import argparse
import os
import tempfile
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # as the command sets it, before numpy loads

import commands
import live
import loops
import scale
import sparse
from bench import Bench
from timing import CORES

PARTS = {
    "training": commands.training,
    "process": commands.process,
    "analysis": commands.analysis,
    "loops": loops.loops,
    "monitor": live.monitor,
    "methods": commands.methods,
    "long-runs": scale.long_runs,
    "gather": scale.gather,
    "sparse-camera": sparse.sparse_camera,
    "long-training": scale.long_training,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help="default: %(default)s")
    parser.add_argument("--folder", type=Path, help="keeps the runs and models for the next call")
    options = parser.parse_args()
    print(f"Simulated data, {len(CORES)} cores.\n\n| what | cost | answer |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.parts:
            PARTS[name](Bench(options.folder or Path(temporary)))


if __name__ == "__main__":
    main()
