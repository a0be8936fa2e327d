"""Trains the default model on simulated set-ups, and prints a table of its errors against the truth."""

from __future__ import annotations

import argparse
import time
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from tracked import draw_linac, track

import femtopixar_psana as fp
from femtopixar_psana.simulation.setups import SETUPS

WITH_SLOTS = [name for name, setup in SETUPS.items() if fp.Beamline(**setup).slots_fs]
MORE_SETUPS = {
    "short": {
        "slots_fs": (-7.0, 3.0),
        "pulse_uj": 12,
        "pulse_fwhm_fs": 3.2,
        "slot_jitter_fs": 1.2,
        "charge_pc": 90,
        "length_fs": 48,
        "chirp_mev": -30,
        "wake_mev": 16,
        "spread_mev": 4,
        "foil_mev": 2.5,
        "heating_mev": 6,
        "fs_per_px": -0.4,
        "mev_per_px": 0.8,
        "resolution_fs": 0.9,
        "read_noise_counts": 14,
    },
    "triple": {
        "slots_fs": (-55.0, -10.0, 40.0),
        "pulse_uj": 45,
        "pulse_fwhm_fs": 14,
        "spikiness": 0.3,
        "slot_jitter_fs": 5,
        "charge_pc": 400,
        "length_fs": 260,
        "horns": 1.4,
        "chirp_mev": 6,
        "wake_mev": 5,
        "spread_mev": 1.6,
        "microbunching_mev": 0.3,
        "foil_mev": 0.5,
        "heating_mev": 1.2,
        "fs_per_px": 2.8,
        "mev_per_px": -0.3,
        "resolution_fs": 4,
        "frame": (320, 200),
    },
    "dim": {
        "slots_fs": (-22.0,),
        "pulse_uj": 40,
        "pulse_fwhm_fs": 11,
        "slot_jitter_fs": 6,
        "length_fs": 110,
        "length_jitter": 0.06,
        "horns": 0,
        "foil_mev": 0,
        "microbunching_mev": 0.45,
        "strand": 0.35,
        "shear_fs_per_mev": -0.1,
        "peak_counts": 150,
        "fs_per_px": 1.3,
    },
}
# No setting was chosen with these, nor with `short`. Keep it so: to tune on one, add another first.
LINACS = {f"linac{seed}": draw_linac(seed) for seed in range(101, 104)}
HEADER = (
    "set-up | mean pulse, µJ | kept | rms, µJ | linear only | S1 only | worst bias | within 1 sigma | "
    "time rms, fs | lasing off: 80% and 99% within, µJ | training, s"
)


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.nanmean(np.square(values))))


def score(name: str, use_lasing: bool) -> str:
    if name in LINACS:
        fire, dark = partial(track, LINACS[name]), None
    else:
        beamline = fp.Beamline(**(SETUPS | MORE_SETUPS)[name])
        fire, dark = partial(fp.simulate, beamline), fp.make_dark(fp.simulate_dark(beamline, 200, seed=21))

    def shots(count: int, seed: int, lasing: bool) -> list[fp.Shot]:
        return [shot for shot, _ in fire(count, seed, lasing)]

    scored, truths = zip(*fire(1000, 24))
    off, lasing = shots(4000, 22, False), shots(1000, 23, True) if use_lasing else None
    began = time.perf_counter()
    model = fp.train(off, dark, lasing, fp.TrainSettings(pulses=None if lasing else len(truths[0].energy_uj)))
    seconds = time.perf_counter() - began

    linear = deepcopy(model)
    for weights in linear.inpainter.network.head.parameters():
        weights.data.zero_()
    rows, zero = fp.analyze(scored, model), fp.analyze(shots(1000, 25, False), model)
    good = rows["status"] == fp.Status.OK
    rows, zero_uj = rows[good], zero["total_energy_uj"][zero["status"] == fp.Status.OK]
    energy_uj, time_fs = (
        np.array([getattr(t, key) for t in truths])[good] for key in ("energy_uj", "time_fs")
    )
    error = rows["pulse_energy_uj"] - energy_uj
    clear = (energy_uj > energy_uj.mean() / 2).all(1)
    cells = (
        name if use_lasing else f"{name}, no `--lasing`",
        f"{energy_uj.mean():.0f}",
        f"{good.mean():.1%}",
        f"{rms(error):.2f}",
        f"{rms(fp.analyze(scored, linear, frozen=True)['pulse_energy_uj'][good] - energy_uj):.2f}",
        f"{rms(rows['pulse_s1_energy_uj'] - energy_uj):.1f}",
        f"{max(error.mean(0) / energy_uj.mean(0), key=abs):+.1%}",
        f"{np.mean(np.abs(error) < rows['pulse_energy_err_uj']):.0%}",
        f"{rms((rows['pulse_time_fs'] - time_fs)[clear]):.2f}",
        "{:.1f}, {:.1f}".format(*np.quantile(np.abs(zero_uj), (0.8, 0.99))),
        f"{seconds:.0f}",
    )
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "setups", nargs="*", default=[*WITH_SLOTS, *MORE_SETUPS, *LINACS], help="default: %(default)s"
    )
    parser.add_argument("--no-lasing", action="store_true", help="train without a lasing run")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(f"All figures are from simulation.\n\n| {HEADER} |\n{'|---' * (HEADER.count('|') + 1)}|")
    for name in options.setups:
        print(f"| {score(name, not options.no_lasing)} |", flush=True)


if __name__ == "__main__":
    main()
