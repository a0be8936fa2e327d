"""Trains on a handful of lasing-off shots and no lasing run, on many tracked linacs; prints the errors."""

from __future__ import annotations

import argparse

import numpy as np
import torch
from tracked import draw_linac, drifted, track

import femtopixar_psana as fp

LINACS = 24
FIRST_SEED = 200  # no setting was chosen with the linacs from here on
TRAINING_SHOTS, SCORED_SHOTS = (4, 30), 100
MASK_PER_FWHM = 3
HEADER = (
    "pulses | training shots | kept | rms of a linac: median, worst | within 1 sigma | beyond 3 sigma | "
    "lasing off, beyond 3 sigma"
)


def errors_of(seed: int) -> dict[int, tuple[np.ndarray, ...]]:
    """For each size of training set: errors in mean pulses, in sigmas, and those of lasing-off shots.

    Flagged shots have NaN.
    """
    linac = draw_linac(seed)
    earlier = drifted(linac, np.random.default_rng(seed))
    off = [shot for shot, _ in track(earlier, max(TRAINING_SHOTS), seed=1, lasing=False)]
    scored, truths = zip(*track(linac, SCORED_SHOTS, seed=2))
    null = [shot for shot, _ in track(linac, SCORED_SHOTS, seed=3, lasing=False)]
    mask_fs = MASK_PER_FWHM * linac.pulse_fwhm * linac.length_fs
    settings = fp.TrainSettings(pulses=len(linac.places), mask_fs=mask_fs, min_shots=3)
    errors = {}
    for count in TRAINING_SHOTS:
        model = fp.train(off[:count], settings=settings)
        rows, zero = fp.analyze(scored, model), fp.analyze(null, model)
        error_uj = rows["pulse_energy_uj"] - [truth.energy_uj for truth in truths]
        errors[count] = (
            error_uj / linac.pulse_uj,
            error_uj / rows["pulse_energy_err_uj"],
            zero["pulse_energy_uj"] / zero["pulse_energy_err_uj"],
        )
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first_seed", nargs="?", type=int, default=FIRST_SEED)
    seeds = parser.parse_args().first_seed + np.arange(LINACS)
    torch.set_num_threads(1)
    print(f"All figures are from simulation.\n\n| {HEADER} |\n{'|---' * (HEADER.count('|') + 1)}|")
    for pulses in (1, 2):
        linacs = [errors_of(seed) for seed in seeds if len(draw_linac(seed).places) == pulses]
        for count in TRAINING_SHOTS:
            shares, sigmas, null = np.array([errors[count] for errors in linacs]).swapaxes(0, 1)
            kept = np.isfinite(sigmas)
            rms = np.sqrt(np.nanmean(shares[kept.any((1, 2))] ** 2, axis=(1, 2)))
            print(
                f"| {pulses} | {count} | {kept.mean():.1%} | {np.median(rms):.1%}, {rms.max():.0%} | "
                f"{np.mean(np.abs(sigmas[kept]) < 1):.0%} | {np.mean(np.abs(sigmas[kept]) > 3):.1%} | "
                f"{np.mean(np.abs(null[np.isfinite(null)]) > 3):.1%} |"
            )


if __name__ == "__main__":
    main()
