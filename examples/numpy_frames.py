"""The three steps on numpy frames, with neither psana nor MPI. The frames here are simulated."""

import numpy as np

import femtopixar_psana as fp

beamline = fp.Beamline()


def shots(count: int, seed: int, lasing: bool) -> list[fp.Shot]:
    """With your own data, build each one as Shot(image, fs_per_px, mev_per_px, charge_pc)."""
    return [shot for shot, _ in fp.simulate(beamline, count, seed, lasing)]


dark = fp.make_dark(fp.simulate_dark(beamline, 50, seed=1))
settings = fp.TrainSettings(pulses=2, max_rounds=1)  # leave max_rounds out for real work
model = fp.train(shots(400, 2, lasing=False), dark, lasing=shots(100, 3, lasing=True), settings=settings)

rows = fp.analyze(shots(100, 4, lasing=True), model)
good = rows[rows["status"] == fp.Status.OK]
print(f"{len(good)} of {len(rows)} simulated shots kept")
print("mean pulse energies, uJ:", good["pulse_energy_uj"].mean(axis=0).round(1))
print(f"median delay, fs: {np.median(good['delay_fs']):.1f}")
