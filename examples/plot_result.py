"""Draws one shot of a result with its lasing-off reference, and the run's pulse energies."""

from __future__ import annotations

import argparse
from itertools import islice
from pathlib import Path

import h5py
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import femtopixar_psana as fp
from femtopixar_psana.analyzer import Reference


def draw_images(axes: list[Axes], reference: Reference) -> None:
    peak = reference.measured.max()
    light = {"cmap": "viridis", "vmin": 0, "vmax": peak}
    change = {"cmap": "RdBu_r", "vmin": -peak / 3, "vmax": peak / 3}
    panels = (
        ("Measured, with the masks", reference.measured, light),
        ("Lasing-off reference", reference.lasing_off, light),
        ("Measured less reference", reference.measured - reference.lasing_off, change),
    )
    for ax, (title, image, colours) in zip(axes, panels):
        ax.pcolormesh(reference.time_fs, reference.energy_mev, image, **colours)
        ax.set(title=title, xlabel="time (fs)", ylabel="electron energy (MeV)")
    for edge in np.flatnonzero(np.diff(reference.masked)):
        axes[0].axvline(reference.time_fs[edge : edge + 2].mean(), color="white", linewidth=0.7)


def draw_power(ax: Axes, result: h5py.File, row: int) -> None:
    time_fs, rows = result["UserDataCfg/femtopixar/time_fs"][()], result["femtopixar"]
    power, error = rows["power_gw"][row], rows["power_err_gw"][row]
    ax.plot(time_fs, rows["s1_power_gw"][row], ".", color="grey", label="equation S1")
    ax.plot(time_fs, power, label="best estimate")
    ax.fill_between(time_fs, power - error, power + error, alpha=0.3, label="1 sigma")
    pulses = zip(rows["pulse_energy_uj"][row], rows["pulse_energy_err_uj"][row])
    title = ", ".join(f"{energy:.1f} ± {sigma:.1f} µJ" for energy, sigma in pulses)
    ax.set(title=title, xlabel="time (fs)", ylabel="X-ray power (GW)")
    ax.legend(loc="upper left")


def draw_against(ax: Axes, known: np.ndarray, found: np.ndarray, name: str, quantity: str) -> None:
    ax.plot(known, found, ".", markersize=2)
    ax.axline((0, 0), slope=1, color="black", linewidth=0.7)
    both = np.isfinite(known + found)
    title = f"{np.sqrt(np.mean((found - known)[both] ** 2)):.1f} µJ rms apart" if both.any() else "No values"
    ax.set(title=title, xlabel=f"{name} (µJ)", ylabel=f"{quantity} (µJ)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", type=Path, help="run this in the folder where `analyze` ran")
    parser.add_argument(
        "--row", type=int, help="default: of the first 200, the one with the strongest pulses"
    )
    parser.add_argument("--dark", type=Path, help="the dark that `analyze` was given, if any")
    parser.add_argument("--truth", type=Path, help="from `femtopixar simulate`")
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()

    figure = Figure(figsize=(13, 7.5), layout="constrained")
    top, bottom = figure.subplots(2, 3)
    with h5py.File(options.result) as result:
        about, energy_uj = result["UserDataCfg/femtopixar"], result["femtopixar/pulse_energy_uj"][()]
        row = int(np.nan_to_num(energy_uj[:200].min(axis=1)).argmax()) if options.row is None else options.row
        model = fp.load_model(about["model_path"].asstr()[()])
        shot = next(islice(fp.read_shots(about["source"].asstr()[()]), row, None))
        draw_images(top, fp.Analyzer(model, options.dark and fp.load_dark(options.dark)).reference(shot))
        draw_power(bottom[0], result, row)
        draw_against(
            bottom[1], result["femtopixar/gem_uj"][()], energy_uj.sum(1), "gas monitor", "total energy"
        )
        if options.truth:
            with h5py.File(options.truth) as truth:
                draw_against(
                    bottom[2], truth["pulse_energy_uj"][()], energy_uj, "truth", "energy of each pulse"
                )
        else:
            bottom[2].hist(energy_uj[np.isfinite(energy_uj[:, 0])], bins=30, histtype="step")
            bottom[2].set(xlabel="energy of each pulse (µJ)", ylabel="shots")
        kind = "Simulated data" if about["simulated"][()] else options.result.name
        figure.suptitle(f"{kind}: shot {row}, and all {len(energy_uj)} shots", parse_math=False)
    figure.savefig(options.output, dpi=90)
    print(f"Wrote {options.output.resolve()}")


if __name__ == "__main__":
    main()
