"""A model's mean lasing-off bunch, as labelled arrays and as a plot."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.head import HEAD, time_label
from ...core.notebook import optional, pulse_coordinate, time_coordinate
from .template import Template

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import Dataset

    from .interface import Model

QUANTITIES = {
    "current_ka": ("current", "kA"),
    "energy_mev": ("mean slice energy", "MeV"),
    "spread_mev": ("rms slice energy spread", "MeV"),
}
PULSE_QUANTITIES = {
    "pulse_time_fs": ("usual time from the centre of charge", "fs"),
    "pulse_fwhm_fs": ("usual full width at half maximum", "fs"),
    "noise_floor_uj": ("rms energy found in held-out lasing-off shots", "uJ"),
}
FAINT_SHARE = 0.02  # of the peak current; slices with less have no energy or spread worth the name


def model_dataset(model: Model) -> Dataset:
    coordinates = {
        "time_fs": time_coordinate(model.time_fs, model.head),
        "pulse": pulse_coordinate(model.pulses),
    }
    whole, own = _slices(model.template), [_slices(part.template) for part in _bunches(model)]
    variables: dict[str, Any] = {
        name: ("time_fs", whole[name], {"long_name": label, "units": units})
        for name, (label, units) in QUANTITIES.items()
    }
    if own:
        coordinates["own_time_fs"] = time_coordinate(_bunches(model)[0].time_fs, model.head, "own_time_fs")
        coordinates["bunch"] = (
            "bunch",
            np.arange(1, len(own) + 1),
            {"units": "1", "description": _order(model)},
        )
        variables |= {
            f"bunch_{name}": (("bunch", "own_time_fs"), [each[name] for each in own], variables[name][2])
            for name in QUANTITIES
        }
    for name, values in _pulse_values(model).items():
        label, units = PULSE_QUANTITIES[name]
        axis = "bunch" if own else "pulse"
        variables[name] = axis, values, {"long_name": label, "units": units}
    about = {"method": model.method, "mode": model.mode, HEAD: model.head, "simulated": int(model.simulated)}
    return optional("xarray").Dataset(variables, coordinates, about)


def plot_model(model: Model, figure: Figure | None) -> Figure:
    """Twin bunches overlap in time, so each is drawn by itself."""
    from ...core.figure import row_of_panels

    figure, axes = row_of_panels(len(QUANTITIES), figure)
    bunches, pulses = _bunches(model), _pulse_values(model)
    for ax, (name, (label, units)) in zip(axes, QUANTITIES.items()):
        for number, part in enumerate(bunches or [model], 1):
            ax.plot(part.time_fs, _slices(part.template)[name], label=f"bunch {number}" if bunches else None)
        for number, (time_fs, width_fs) in enumerate(
            zip(pulses.get("pulse_time_fs", ()), pulses.get("pulse_fwhm_fs", ()))
        ):
            legend = None if number else "usual pulses (FWHM)"
            ax.axvspan(
                time_fs - width_fs / 2,
                time_fs + width_fs / 2,
                color="C1",
                alpha=0.25,
                linewidth=0,
                label=legend,
            )
        ax.set(xlabel=time_label(model.head, "own time" if bunches else "time"), ylabel=f"{label} ({units})")
    for ax in axes[1:]:
        ax.sharex(axes[0])
    if axes[0].get_legend_handles_labels()[0]:
        axes[0].legend(fontsize="small", loc="lower center", title=_order(model) if bunches else None)
    figure.suptitle("The model's mean bunch without lasing" + " (simulated)" * model.simulated)
    return figure


def _bunches(model: Model) -> tuple[Model, ...]:
    return getattr(model, "parts", ())


def _order(model: Model) -> str:
    """Of twin bunches. A result has them in order of time instead."""
    return "from the highest in energy" if getattr(model, "by_energy", False) else "along the time axis"


def _slices(template: Template) -> dict[str, np.ndarray]:
    current, energy, variance = (
        each.cpu().numpy().copy()
        for each in (template.current_ka, template.energy_mev, template.variance_mev2)
    )
    faint = current < FAINT_SHARE * current.max()
    energy[faint] = variance[faint] = np.nan
    return {"current_ka": current, "energy_mev": energy, "spread_mev": np.sqrt(variance.clip(min=0))}


def _pulse_values(model: Model) -> dict[str, list[float]]:
    """Those that the model has learned or measured."""
    values = {"noise_floor_uj": model.info.get("noise_floor_uj")}
    if getattr(getattr(model, "prior", None), "learned", False):
        values |= {name: getattr(model, name) for name in ("pulse_time_fs", "pulse_fwhm_fs")}
    return {name: each for name, each in values.items() if each}
