"""The workers on a device, from prepared crops, against the CPU. It needs neither psana nor pytest.

Without a GPU, `--device cpu` runs the same steps on fewer shots.
"""

from __future__ import annotations

import argparse
import time
from dataclasses import replace

import numpy as np
import torch

import femtopixar_psana as fp
from femtopixar_psana.core.tensors import download, full_float32
from femtopixar_psana.methods.common.sample import chunks, collect
from femtopixar_psana.parallel.devices import claim
from femtopixar_psana.simulation.setups import SETUPS

TOLERANCE_UJ = 0.1


def energies(worker: object, shots: list) -> tuple[np.ndarray, float]:
    """As in `Analyzer.batches`, a batch is fetched only once the next is under way."""
    began, found, waiting = time.perf_counter(), [], []
    for batch in chunks(shots, worker.batch_shots):
        with full_float32(torch.device("cuda")):  # as `Analyzer` does
            waiting.append(download(worker(batch).columns))
        found += [waiting.pop(0)()["pulse_energy_uj"] for _ in waiting[1:]]
    found.append(waiting.pop()()["pulse_energy_uj"])
    return np.concatenate(found), len(shots) / (time.perf_counter() - began)


def agree(label: str, found: np.ndarray, expected: np.ndarray) -> bool:
    difference = np.abs(found[: len(expected)] - expected).max()
    print(f"{label}: at most {difference:.2g} µJ apart on {len(expected)} shots", flush=True)
    return bool(difference <= TOLERANCE_UJ)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0", type=torch.device)
    parser.add_argument("--width", default=64, type=int, help="of the paper's network")
    parser.add_argument("--minutes", default=2, type=float, help="for training it")
    options = parser.parse_args()
    device, cpu, beamline = options.device, torch.device("cpu"), fp.Beamline()
    on_gpu = device.type == "cuda"
    claim(device)
    print(f"Simulated shots on {torch.cuda.get_device_name(device) if on_gpu else 'the CPU'}.")
    dark = fp.make_dark(fp.simulate_dark(beamline, 50, 1))
    off, on = (
        [shot for shot, _ in fp.simulate(beamline, count, count, count < 1000)] for count in (1000, 512)
    )
    shots = collect(on, dark, squares=True).shots

    model = fp.train(off, dark, on, fp.TrainSettings(max_rounds=3))
    worker = model.worker(device)
    energies(worker, shots)
    found, rate = energies(worker, shots * (100 if on_gpu else 1))
    print(f"default: {rate:.0f} shots/s")
    holds = [agree("default, against the CPU", found, energies(model.worker(cpu), shots)[0])]

    for name in ("sase", "twin"):
        runs = [fp.simulate(fp.Beamline(**SETUPS[name]), 512, lasing, lasing) for lasing in (0, 1)]
        quiet, lit = ([shot for shot, _ in run] for run in runs)
        model = fp.train(quiet, dark, lit, fp.TrainSettings(max_rounds=1))
        reduced, worker = collect(lit, dark, bunches=model.bunches).shots, model.worker(device)
        energies(worker, reduced)
        found, rate = energies(worker, reduced * (100 if on_gpu else 1))
        print(f"default, {model.mode}: {rate:.0f} shots/s")
        holds.append(agree(f"{model.mode}, against the CPU", found, energies(model.worker(cpu), reduced)[0]))

    settings = replace(fp.TrainSettings(), preset="paper", width=options.width, max_minutes=options.minutes)
    model = fp.train(off, dark, settings=settings, device=device)
    worker, shots, by_precision = model.worker(device), shots[: None if on_gpu else 4], {}
    for worker.half in (False, True):
        energies(worker, shots[: worker.batch_shots])
        by_precision[worker.half], rate = energies(worker, shots)
        print(
            f"paper, width {options.width}, search in {'half' if worker.half else 'single'} precision: "
            f"{rate:.3g} shots/s"
        )
    holds.append(agree("paper, half against single precision", by_precision[True], by_precision[False]))
    holds.append(
        agree("paper, against the CPU", by_precision[True], energies(model.worker(cpu), shots[:3])[0])
    )
    raise SystemExit(0 if all(holds) else f"results differ by more than {TOLERANCE_UJ} µJ")


if __name__ == "__main__":
    main()
