"""A model of the default method in a file."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ...imaging.dark import Dark
from ...methods.default.inpainter import INPUT_CHANNELS, Inpainter
from ...methods.default.limits import Limits
from ...methods.default.model import FastModel
from ...methods.default.prior import PulsePrior
from ...methods.default.unet import UNet
from ..schema import Field, Schema, Values
from .common import (
    BUNCH,
    DETECTION,
    MASK_BINS,
    WINDOW,
    bunch_from,
    bunch_values,
    network_from,
)

DEVIATION_UNITS = "kA, GW, MeV^2 kA^(2/3)"
PRIOR = {
    "window_fs": WINDOW,
    "mask_bins": MASK_BINS,
    "time_fs": Field("mean time of each pulse", "fs", ("P",)),
    "time_covariance": Field("of the pulses' times", "fs^2", ("P", "P")),
    "signature": Field("weights on the current that give the log odds of a pulse", "1/kA", ("taps",)),
    "log_sigma": Field("mean logarithm of each pulse's rms width in fs", shape=("P",)),
    "log_sigma_scatter": Field("its rms", shape=("P",)),
    "roughness": Field("rms departure from a Gaussian, at four correlation lengths", shape=(3, 4)),
    "shear_fs_per_mev": Field("how much earlier an electron arrives that lost energy", "fs/MeV"),
    "shear_range_fs_per_mev": Field("scale of its scatter", "fs/MeV"),
    "heat_per_gw": Field("equation S2 for each GW", "MeV^2 kA^(2/3)/GW"),
    "heat_shares": Field("each pulse's factor on that", shape=("P",)),
    "heat_bend": Field("exponent by which it grows with the power"),
    "heat_scatter": Field("its relative rms"),
    "typical_uj": Field("rms energy of a pulse", "uJ"),
    "learned": Field("1 if the prior comes from a lasing run", kind="bool"),
}
LIMITS = {
    "peak_sigmas": Field("matched-filter response that counts as lasing outside the masks"),
    "band_sigmas": Field("rms response that counts as an unfamiliar bunch"),
    "detection_sigmas": DETECTION,
}
SCHEMA: Schema = {
    **BUNCH,
    "precision": Field(
        "inverse covariance of flattened deviations", f"1/({DEVIATION_UNITS})^2", ("3T", "3T")
    ),
    "network": {
        "scale": Field("rms of each channel, which divides the input", DEVIATION_UNITS, (3,)),
        "high_pass": Field("filter that gives the detailed input", shape=("T", "T")),
        "detail_scale": Field("rms of each filtered channel", DEVIATION_UNITS, (3,)),
        "weights": Field("the 1-D U-Net's state", kind="weights"),
    },
    "prior": PRIOR,
    "limits": LIMITS,
    "held_out": Field("deviations of unseen lasing-off shots", DEVIATION_UNITS, ("shots", 3, "T")),
}


def to_values(model: FastModel) -> Values:
    inpainter = model.inpainter
    return bunch_values(model.template, model.limits.usual) | {
        "precision": inpainter.precision,
        "network": {
            "scale": inpainter.scale,
            "high_pass": inpainter.high_pass,
            "detail_scale": inpainter.detail_scale,
            "weights": inpainter.network.state_dict(),
        },
        "prior": {name: getattr(model.prior, name) for name in PRIOR},
        "limits": {name: getattr(model.limits, name) for name in LIMITS},
        "held_out": model.held_out,
    }


def from_values(values: Values, dark: Dark | None, info: dict[str, Any]) -> FastModel:
    (template, summary_range), network, prior = bunch_from(values), values["network"], values["prior"]
    inpainter = Inpainter(
        template,
        torch.from_numpy(values["precision"]),
        torch.from_numpy(network["scale"]),
        torch.from_numpy(network["high_pass"]),
        torch.from_numpy(network["detail_scale"]),
        network_from(lambda: UNet(INPUT_CHANNELS, 2, len(template.time_fs)), network["weights"]),
    )
    members: Values = {
        name: torch.from_numpy(prior[name]) if PRIOR[name].shape else prior[name] for name in PRIOR
    }
    members["window_fs"] = tuple(prior["window_fs"].tolist())
    members["heat_scatter"] = template.time_fs.new_tensor(prior["heat_scatter"])
    limits = Limits(summary_range, *(values["limits"][name] for name in LIMITS))
    return FastModel(
        dark, info, inpainter, PulsePrior(**members), limits, torch.from_numpy(values["held_out"])
    )


def migrate(values: Values, version: int) -> Values:
    inpainter, prior = values["inpainter"], values["prior"]
    if version == 1:  # it has the roughness of the current itself, not of the flow whose slope the current is
        prior = prior | {
            "shear_range_fs_per_mev": prior["current_per_gw"] * float(np.exp(prior["log_sigma"].mean())),
            "shear_fs_per_mev": float(prior["shear_fs_per_mev"]),
            "heat_shares": np.ones_like(prior["time_fs"]),
            "heat_bend": 0.0,
        }
    return values | {
        "mean_bunch": inpainter["template"],
        "summary_range": values["limits"]["usual"],
        "precision": inpainter["precision"],
        "network": inpainter | {"weights": inpainter["network"]["weights"]},
        "prior": prior | {"heat_scatter": float(prior["heat_scatter"])},
    }
