"""The simulated runs and models that the benchmarks share. Each is made when first needed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from accuracy import MORE_SETUPS
from timing import Cost, femtopixar

import femtopixar_psana as fp
from femtopixar_psana.simulation.runs import files_of, write_simulated_run

DARK, OFF, LASING, TEST = 1, 2, 3, 4
SHOTS = {DARK: 200, OFF: 4000, LASING: 1000, TEST: 2000}
KINDS = {DARK: "dark", OFF: "off", LASING: "on", TEST: "on"}
BEAMLINES = {
    "small": fp.Beamline(),
    "full": fp.Beamline(frame=(1024, 1024)),
    "triple": replace(fp.Beamline(), **MORE_SETUPS["triple"]),
}


@dataclass(frozen=True)
class Bench:
    root: Path

    def run(self, setup: str, number: int) -> str:
        folder = self.root / setup
        if not files_of(folder, number)[0].exists():
            write_simulated_run(folder, number, KINDS[number], BEAMLINES[setup], SHOTS[number], seed=5)
        return f"exp=simulated,run={number},dir={folder}"

    def dark(self, setup: str) -> Path:
        path = self.root / setup / "dark.h5"
        if not path.exists():
            femtopixar("dark", self.run(setup, DARK), "-o", path)
        return path

    def train(self, setup: str, name: str, *options: object) -> tuple[Path, Cost]:
        path = self.root / setup / f"{name}.h5"
        sources = self.run(setup, OFF), "--lasing", self.run(setup, LASING), "--dark", self.dark(setup)
        return path, femtopixar(
            "train", *sources, "--pulses", len(BEAMLINES[setup].slots_fs), *options, "-o", path
        )

    def model(self, setup: str) -> Path:
        """Full frames take the small frames' model, with a dark of their own."""
        setup = "small" if setup == "full" else setup
        path = self.root / setup / "fast.h5"
        return (
            path
            if path.exists()
            else self.train(setup, "fast", *("--max-rounds", 10) * (setup != "small"))[0]
        )
