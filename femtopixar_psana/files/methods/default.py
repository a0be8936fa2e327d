"""A model of the default method in a file."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ...imaging.dark import Dark
from ...methods.common.template import Template
from ...methods.default.inpainter import INPUT_CHANNELS, Inpainter
from ...methods.default.limits import Limits
from ...methods.default.model import FastModel
from ...methods.default.prior import PulsePrior
from ...methods.default.readout import Uncertainty
from ...methods.default.reference import GaussianReference
from ...methods.default.unet import UNet
from ..schema import Field, Schema, Values
from .common import BUNCH, DETECTION, MASK_BINS, bunch_from, bunch_values, network_from
from .default_migration import migrate

__all__ = ["SCHEMA", "from_values", "migrate", "to_values"]

UNITS = "kA, GW, MeV^2 kA^(2/3)"
PER_UJ = f"({UNITS})/uJ"
PRIOR = {
    "imprint": Field("what each slot adds, with the slot at bin T // 2", UNITS, ("P", 3, "T")),
    "imprint_modes": Field("1 sigma of each way in which that varies", UNITS, ("P", "K", 3, "T")),
    "response": Field("what each uJ adds, likewise", PER_UJ, ("P", 3, "T")),
    "reshaping": Field("its change with the logarithm of the pulse's strength", PER_UJ, ("P", 3, "T")),
    "response_modes": Field("1 sigma of each way in which it varies", PER_UJ, ("P", "M", 3, "T")),
    "scale_covariance": Field("of the relative errors of the pulses' scales", shape=("P", "P")),
    "s2_exponent": Field("by which equation S2 grows faster than the power"),
    "slot_fs": Field("mean time of each slot", "fs", ("P",)),
    "slot_covariance": Field("of the slots' times", "fs^2", ("P", "P")),
    "current_weights": Field("weights on the current that add to the log odds of a slot", "1/kA", ("T",)),
    "window_fs": Field("first and last time at which a slot may lie", "fs", (2,)),
    "typical_uj": Field("rms energy of a pulse", "uJ"),
    "mask_bins": MASK_BINS,
    "learned": Field("1 if the prior comes from a lasing run", kind="bool"),
}
LIMITS = {
    "peak_sigmas": Field("matched-filter response that counts as lasing outside the masks"),
    "noise_level": Field("rms response that counts as an unfamiliar bunch"),
    "detection_sigmas": DETECTION,
}
INPAINTER: Schema = {
    "reference": {
        "mean": Field("of the deviations from the mean bunch, less the slots", UNITS, (3, "T")),
        "precision": Field("their inverse covariance, flattened", f"1/({UNITS})^2", ("3T", "3T")),
    },
    "network": {
        "scale": Field("rms of each channel, which divides the input", UNITS, (3,)),
        "high_pass": Field("filter that gives the detailed input", shape=("T", "T")),
        "detail_scale": Field("rms of each filtered channel", UNITS, (3,)),
        "weights": Field("the 1-D U-Net's state", kind="weights"),
    },
}
HELD_OUT = Field("deviations of lasing-off shots, which set the limits", UNITS, ("shots", 3, "T"))
SCHEMA: Schema = {
    **BUNCH,
    **INPAINTER,
    "prior": PRIOR,
    "uncertainty": {
        "zero_covariance": Field("of the pulses' zero levels", "uJ^2", ("P", "P")),
        "error_scale": Field("factor on the fit's errors"),
    },
    "limits": LIMITS,
    "held_out": HELD_OUT,
}


def inpainter_values(inpainter: Inpainter) -> Values:
    return {
        "reference": {"mean": inpainter.reference.mean, "precision": inpainter.reference.precision},
        "network": {
            "scale": inpainter.scale,
            "high_pass": inpainter.high_pass,
            "detail_scale": inpainter.detail_scale,
            "weights": inpainter.network.state_dict(),
        },
    }


def inpainter_from(values: Values, template: Template) -> Inpainter:
    network = values["network"]
    return Inpainter(
        GaussianReference(template, **members(values["reference"], "mean", "precision")),
        network=network_from(lambda: UNet(INPUT_CHANNELS, 2, len(template.time_fs)), network["weights"]),
        **members(network, "scale", "high_pass", "detail_scale"),
    )


def to_values(model: FastModel) -> Values:
    uncertainty = model.uncertainty
    return {
        **bunch_values(model.template, model.limits.summary_range),
        **inpainter_values(model.inpainter),
        "prior": {name: getattr(model.prior, name) for name in PRIOR},
        "uncertainty": {
            "zero_covariance": uncertainty.zero_covariance,
            "error_scale": uncertainty.error_scale,
        },
        "limits": {name: getattr(model.limits, name) for name in LIMITS},
        "held_out": model.held_out,
    }


def from_values(values: Values, dark: Dark | None, info: dict[str, Any]) -> FastModel:
    template, summary_range = bunch_from(values)
    prior = members(values["prior"], *PRIOR)
    prior["window_fs"] = tuple(values["prior"]["window_fs"].tolist())
    return FastModel(
        dark,
        info,
        inpainter_from(values, template),
        PulsePrior(template.step_fs, **prior),
        Uncertainty(**members(values["uncertainty"], "zero_covariance", "error_scale")),
        Limits(summary_range, **members(values["limits"], *LIMITS)),
        torch.from_numpy(values["held_out"]),
    )


def members(values: Values, *names: str) -> Values:
    return {name: torch.from_numpy(v) if isinstance(v := values[name], np.ndarray) else v for name in names}
