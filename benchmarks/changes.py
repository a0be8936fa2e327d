"""Trains one model, changes its beam at random, and prints the errors of `analyze` and of a stream."""

from __future__ import annotations

import argparse
import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from accuracy import rms

import femtopixar_psana as fp

BEAMLINE = fp.Beamline()
SHOTS, SETTLING_SHOTS = 800, 200
CHANGES_AT_ONCE = 2
HEADER = (
    "change | kept | rms, µJ | within 1 sigma | kept and beyond 3 sigma | the same, of a stream | time, s"
)


def draw_change(seed: int) -> dict[str, Any]:
    random = np.random.default_rng(seed)
    middle_fs, delay_fs = random.uniform(-12, 12), random.uniform(12, 38)

    def scaled(name: str, most: float) -> dict[str, float]:
        return {name: round(getattr(BEAMLINE, name) * most ** random.uniform(-1, 1), 2)}

    streak = random.uniform(0.7, 2)
    kinds: list[dict[str, Any]] = [
        {"slots_fs": (round(middle_fs - delay_fs / 2, 1), round(middle_fs + delay_fs / 2, 1))},
        {name: round(getattr(BEAMLINE, name) * streak, 2) for name in ("fs_per_px", "resolution_fs")},
        scaled("pulse_fwhm_fs", 2),
        scaled("foil_mev", 2),
        scaled("heating_mev", 2),
        scaled("microbunching_mev", 2),
        scaled("chirp_mev", 1.5),
    ]
    chosen = random.choice(len(kinds), CHANGES_AT_ONCE, replace=False)
    return {name: value for kind in sorted(chosen) for name, value in kinds[kind].items()}


def wrong_share(rows: np.ndarray, energy_uj: np.ndarray) -> float:
    return float(
        (np.abs(rows["pulse_energy_uj"] - energy_uj) > 3 * rows["pulse_energy_err_uj"]).any(1).mean()
    )


def score(model: fp.Model, seed: int) -> str:
    change = draw_change(seed)
    shots, truths = zip(*fp.simulate(replace(BEAMLINE, **change), SHOTS, seed))
    energy_uj, began = np.array([truth.energy_uj for truth in truths]), time.process_time()
    rows = fp.analyze(shots, model)
    seconds, stream = time.process_time() - began, fp.Analyzer(model).analyze(shots)
    good = rows["status"] == fp.Status.OK
    error = (rows["pulse_energy_uj"] - energy_uj)[good]
    cells = (
        ", ".join(f"`{name}` {value}" for name, value in change.items()),
        f"{good.mean():.1%}",
        f"{rms(error):.1f}" if good.any() else "",
        f"{np.mean(np.abs(error) < rows['pulse_energy_err_uj'][good]):.0%}" if good.any() else "",
        f"{wrong_share(rows, energy_uj):.1%}",
        f"{wrong_share(stream[SETTLING_SHOTS:], energy_uj[SETTLING_SHOTS:]):.1%}",
        f"{seconds:.0f}",
    )
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=range(100, 108), help="one for each change")
    seeds = parser.parse_args().seeds
    torch.set_num_threads(1)
    off, lasing = (
        [shot for shot, _ in fp.simulate(BEAMLINE, count, seed, lases)]
        for count, seed, lases in ((4000, 22, False), (1000, 23, True))
    )
    model = fp.train(off, fp.make_dark(fp.simulate_dark(BEAMLINE, 200, seed=21)), lasing)
    print(f"All figures are from simulation.\n\n| {HEADER} |\n{'|---' * (HEADER.count('|') + 1)}|")
    for seed in seeds:
        print(f"| {score(model, seed)} |", flush=True)


if __name__ == "__main__":
    main()
