"""A model of a bunch that lases all along, in a file."""

from __future__ import annotations

from typing import Any

from ...imaging.dark import Dark
from ...methods.default.whole_bunch.law import Law
from ...methods.default.whole_bunch.model import WholeBunchModel
from ...methods.default.whole_bunch.reference import WholeReference
from ...methods.default.whole_bunch.screen import ScreenLine
from ..schema import Field, Schema, Values
from .common import BUNCH, DETECTION, bunch_from, bunch_values
from .default import HELD_OUT, INPAINTER, inpainter_from, inpainter_values, members

LAW = {
    "typical_mev2": Field("mean added variance of a shot of strength 1, which the rest is for", "MeV^2"),
    "coefficients_mev": Field("loss for each term of the law", "MeV", ("terms",)),
    "remainder_mev": Field("mean loss beyond those terms", "MeV", ("T",)),
    "drift_gw": Field("mean of equation S1 beyond that", "GW", ("T",)),
    "scatter": Field("covariance of the power about the law", "GW^2", ("T", "T")),
    "mean_covariance": Field("covariance of the mean power, zero level included", "GW^2", ("T", "T")),
    "camera": Field("variance that wider slices add to equation S1", "GW^2", ("T",)),
    "scale_scatter": Field("relative scatter of whole shots about the law"),
    "strength_range": Field("rms logarithm of the strengths that it was learned from"),
    "filling": Field("share of the charge that lased in those shots"),
    "filling_range": Field("its rms"),
    "scale_sigmas": Field("mean score of those shots for a change of the law's scale"),
    "learned": Field("1 if the law comes from a lasing run", kind="bool"),
}
SCREEN = {
    "offsets_mev": Field(
        "screen less beam energy: a constant, and factors on log charge and log length",
        "MeV",
        (3,),
        optional=True,
    ),
    "noise_mev": Field("its scatter on one shot", "MeV", optional=True),
    "drift_mev": Field("its scatter from run to run", "MeV", optional=True),
}
LIMITS = {
    "floor": Field("covariance of the power that lasing-off shots give", "GW^2", ("T", "T")),
    "noise_level": Field("rms residual that counts as an unfamiliar bunch"),
    "detection_sigmas": DETECTION,
}
SCHEMA: Schema = {
    **BUNCH,
    **INPAINTER,
    "s1_covariance": Field("of equation S1 without lasing, given the current", "GW^2", ("T", "T")),
    "s1_drift": Field("variance of its main modes from run to run, in their own", shape=("modes",)),
    "screen": SCREEN,
    "law": LAW,
    "limits": LIMITS,
    "held_out": HELD_OUT,
}


def to_values(model: WholeBunchModel) -> Values:
    reference = model.reference
    return {
        **bunch_values(model.template, model.summary_range),
        **inpainter_values(reference.inpainter),
        "s1_covariance": reference.covariance,
        "s1_drift": reference.drift,
        "screen": {name: getattr(reference.screen, name, None) for name in SCREEN},
        "law": {name: getattr(model.law, name) for name in LAW},
        "limits": {name: getattr(model, name) for name in LIMITS},
        "held_out": model.held_out,
    }


def from_values(values: Values, dark: Dark | None, info: dict[str, Any]) -> WholeBunchModel:
    (template, summary_range), arrays = (
        bunch_from(values),
        members(values, "s1_covariance", "s1_drift", "held_out"),
    )
    screen = (
        None if values["screen"]["offsets_mev"] is None else ScreenLine(**members(values["screen"], *SCREEN))
    )
    return WholeBunchModel(
        dark,
        info,
        WholeReference(inpainter_from(values, template), arrays["s1_covariance"], arrays["s1_drift"], screen),
        Law(**members(values["law"], *LAW)),
        summary_range,
        held_out=arrays["held_out"],
        **members(values["limits"], *LIMITS),
    )
