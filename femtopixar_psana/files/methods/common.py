"""The groups that the models of several methods hold."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import nn

from ...methods.common.plain_readout import Basis, Noise
from ...methods.common.summary import SummaryRange
from ...methods.common.template import Template
from ..schema import Field, Schema, Values

Network = TypeVar("Network", bound=nn.Module)

MEAN_BUNCH = {
    "time_fs": Field("the time axis, from the centre of charge", "fs", ("T",)),
    "current_ka": Field("mean current", "kA", ("T",)),
    "energy_mev": Field("mean slice energy, up to a constant", "MeV", ("T",)),
    "variance_mev2": Field("mean slice energy variance", "MeV^2", ("T",)),
}
BUNCH: Schema = {
    "mean_bunch": MEAN_BUNCH,
    "summary_range": {
        "centre": Field("median log charge, log length, skew, two chirp terms and spread", shape=(6,)),
        "tolerance": Field("how far a familiar bunch may lie from the centre", shape=(6,)),
    },
}
WINDOW = Field("first and last time at which a pulse may be centred", "fs", (2,))
MASK_BINS = Field("width of a mask, in bins of the time axis", kind="int")
DETECTION = Field("sigmas above which a pulse counts")
BASIS: Schema = {
    **BUNCH,
    "fit": {"sigma_fs": Field("rms width that the Gaussian fit starts from", "fs"), "window_fs": WINDOW},
    "noise": {
        "energy_covariance": Field("of the pulse energies of held-out lasing-off shots", "uJ^2", ("P", "P")),
        "power_gw": Field("rms power of those shots", "GW", ("T",)),
        "detection_sigmas": DETECTION,
    },
}


def template_values(template: Template) -> Values:
    return {name: getattr(template, name) for name in MEAN_BUNCH}


def template_from(values: Values) -> Template:
    return Template(*(torch.from_numpy(values[name]) for name in MEAN_BUNCH))


def bunch_values(template: Template, summary_range: SummaryRange) -> Values:
    return {
        "mean_bunch": template_values(template),
        "summary_range": {"centre": summary_range.centre, "tolerance": summary_range.tolerance},
    }


def bunch_from(values: Values) -> tuple[Template, SummaryRange]:
    limits = (values["summary_range"][name] for name in ("centre", "tolerance"))
    return template_from(values["mean_bunch"]), SummaryRange(*map(torch.from_numpy, limits))


def basis_values(basis: Basis) -> Values:
    return bunch_values(basis.template, basis.summary_range) | {
        "fit": {"sigma_fs": basis.sigma_fs, "window_fs": basis.window_fs},
        "noise": {
            "energy_covariance": basis.noise.energy_covariance,
            "power_gw": basis.noise.power_gw,
            "detection_sigmas": basis.noise.detection_sigmas,
        },
    }


def basis_from(values: Values) -> Basis:
    fit, noise = values["fit"], values["noise"]
    covariance, power_gw = (torch.from_numpy(noise[name]) for name in ("energy_covariance", "power_gw"))
    return Basis(
        *bunch_from(values),
        fit["sigma_fs"],
        tuple(fit["window_fs"].tolist()),
        Noise(covariance, power_gw, noise["detection_sigmas"]),
    )


def migrated_basis(values: Values) -> Values:
    """From formats 1 and 2."""
    basis = values["basis"]
    return {
        "mean_bunch": basis["template"],
        "summary_range": basis["usual"],
        "fit": {name: basis[name] for name in ("sigma_fs", "window_fs")},
        "noise": basis["noise"],
    }


def network_from(make: Callable[[], Network], weights: Values) -> Network:
    with torch.device("meta"):  # so that it takes no more memory than the file's weights
        network = make()
    scalars = {name for name, tensor in network.state_dict().items() if not tensor.ndim}
    state = {
        name: torch.from_numpy(array.reshape(()) if name in scalars else array)
        for name, array in weights.items()
    }
    network.load_state_dict(state, assign=True)
    return network
