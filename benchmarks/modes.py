"""Whole bunches and twin bunches: the default method and the classical one, on the same simulated shots.

A pair is there to compare costs with.
"""

from __future__ import annotations

import argparse
import time
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from accuracy import rms
from tracked import lasing_all_along, track

import femtopixar_psana as fp
from femtopixar_psana.simulation.beam import PROFILE_FS, Truth
from femtopixar_psana.simulation.setups import SETUPS

BEAMLINES = {name: SETUPS[name] for name in ("pair20", "sase", "taper", "twin")} | {
    "weak": SETUPS["sase"] | {"pulse_uj": 100.0, "spikiness": 0.6},
    "touching twins": SETUPS["twin"] | {"twin": (8.0, -38.0, 1.2)},
    "twins in a row": SETUPS["twin"] | {"twin": (80.0, 0.0, 0.5)},
}
LINACS = {f"linac{seed}": lasing_all_along(seed) for seed in range(201, 205)}
HEADER = (
    "set-up | method | mean pulse, µJ | kept | energy rms | bias | within 1 sigma | beyond 3 sigma | "
    "profile | duration rms, fs | within 1 sigma | zero level | ms a shot"
)


def scores(rows: np.ndarray, time_fs: np.ndarray, truths: list[Truth]) -> list[str]:
    good = rows["status"] == fp.Status.OK
    rows, truths = rows[good], [truth for truth, kept in zip(truths, good) if kept]
    energy_uj = np.array([truth.energy_uj for truth in truths])
    error = rows["pulse_energy_uj"] - energy_uj
    power_gw = np.array([np.interp(time_fs, PROFILE_FS, truth.power_gw) for truth in truths])
    peak_gw = power_gw.max(1, keepdims=True)
    misses = np.mean(((rows["power_gw"] - power_gw) / peak_gw) ** 2, 1, where=power_gw > 0.05 * peak_gw)
    duration_fs = rows["duration_fs"] - [truth.duration_fs for truth in truths]
    return [
        f"{energy_uj.mean():.0f}",
        f"{good.mean():.1%}",
        f"{rms(error) / energy_uj.mean():.1%}",
        f"{error.mean() / energy_uj.mean():+.1%}",
        f"{np.mean(np.abs(error) < rows['pulse_energy_err_uj']):.0%}",
        f"{np.mean(np.abs(error) > 3 * rows['pulse_energy_err_uj']):.1%}",
        f"{np.sqrt(np.median(misses)):.1%}",
        f"{rms(duration_fs):.2f}",
        f"{np.mean(np.abs(duration_fs) < rows['duration_err_fs']):.0%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setups", nargs="*", default=[*BEAMLINES, *LINACS], help="default: %(default)s")
    parser.add_argument("--without", nargs="+", default=[], choices=["beam_energy_mev", "gem_uj"])
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(f"All figures are from simulation.\n\n| {HEADER} |\n{'|---' * (HEADER.count('|') + 1)}|")
    for name in options.setups:
        if name in LINACS:
            fire, dark = partial(track, LINACS[name]), None
        else:
            beamline = fp.Beamline(**BEAMLINES[name])
            fire, dark = (
                partial(fp.simulate, beamline),
                fp.make_dark(fp.simulate_dark(beamline, 100, seed=21)),
            )
        runs = [list(fire(*run)) for run in ((2000, 22, False), (500, 23, True), (500, 24, True))]
        lacking = dict.fromkeys(options.without, np.nan)
        off, lasing, scored = ([replace(shot, **lacking) for shot, _ in run] for run in runs)
        for method in ("unet", "classical"):
            model = fp.train(off, dark, lasing, fp.TrainSettings(method=method))
            cells = scores(fp.analyze(scored, model), model.time_fs, [truth for _, truth in runs[2]])
            levels = [bunch.get("zero_level") or "" for bunch in model.info.get("bunches", [model.info])]
            started = time.process_time()
            fp.analyze(scored, model, frozen=True)
            cells += [
                ", ".join(dict.fromkeys(levels)),
                f"{1e3 * (time.process_time() - started) / len(scored):.2f}",
            ]
            print(f"| {' | '.join([name, model.method, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
