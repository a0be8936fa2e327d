"""Seeded properties of the whole analysis."""

from dataclasses import replace

import numpy as np
import pytest
from support import errors_of

import femtopixar_psana as fp


@pytest.mark.parametrize("seed", range(6))
def test_energies_do_not_change_under_mirroring_shifting_and_gain(seed, model, scored, rows):
    rng = np.random.default_rng(seed)
    chosen, changed = rng.choice(np.flatnonzero(rows["status"] == 0), 10, replace=False), []
    for shot in (scored[0][index] for index in chosen):
        (up, right), shift = rng.choice([-1, 1], 2), rng.integers(-25, 25, 2)
        image = np.roll(shot.image - model.dark.counts, shift, (0, 1))[::up, ::right] * rng.uniform(0.01, 50)
        scales = {"mev_per_px": up * shot.mev_per_px, "fs_per_px": right * shot.fs_per_px}
        changed.append(replace(shot, image=image, dark_subtracted=True, **scales))
    moved_uj = np.abs(errors_of(fp.analyze(changed, model), rows["pulse_energy_uj"][chosen]))
    # Where a mask tips over to the next bin, an energy moves by a small part of its error.
    assert (moved_uj > 0.5).any(1).sum() <= 1 and (moved_uj < 0.5 * rows["pulse_energy_err_uj"][chosen]).all()


@pytest.mark.parametrize("seed", range(3))
def test_no_value_of_a_shot_gives_an_infinity_or_a_number_under_a_flag(seed, model, scored, rows):
    rng = np.random.default_rng(seed)
    extremes = [0, -50, 1e-300, 1e-30, 1e-3, 1e6, 1e30, 1e300, np.inf, -np.inf, np.nan]
    shots = [
        replace(
            shot,
            **{
                str(rng.choice(["fs_per_px", "mev_per_px", "charge_pc", "gem_uj"])): float(
                    rng.choice(extremes)
                )
            },
        )
        for shot in scored[0][:50]
    ]
    shots += [
        replace(shot, image=shot.image * factor)
        for shot, factor in zip(scored[0], (1e30, 1e36, 1e300, -1.0, 0.0))
    ]
    found = fp.analyze(shots, model)
    assert not any(np.isinf(found[name]).any() for name in found.dtype.names)
    assert np.array_equal(np.isnan(found["total_energy_uj"]), found["status"] != 0)
    for shot, was, row, usual in zip(shots[:50], scored[0], found, rows):
        assert row["status"] == usual["status"] if shot.gem_uj != was.gem_uj else row["status"] != 0
