"""The part of a model that depends on the pulses: their prior, and the limits that go with it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from torch import Tensor

from ...core.errors import InputError
from ...core.progress import Progress
from ...core.tensors import concatenate
from ..common.interface import Model
from ..common.masks import check_masks
from ..common.sample import Sample
from ..common.selection import choose_lasing
from ..common.settings import TrainSettings
from ..common.summary import SummaryRange
from ..common.template import Template
from .estimator import Estimate, Estimator
from .inpainter import Inpainter
from .learning import PriorLearner
from .limits import fit_limits
from .model import FastModel
from .pinning import pinned
from .prior import PulsePrior
from .readout import pulse_energies

BATCH_SHOTS = 128
PINNINGS = 3


def retargetable(model: Model) -> FastModel:
    if not isinstance(model, FastModel):
        raise InputError(
            f"only a fast model learns where the pulses are, and this is a {model.method} one; train again"
        )
    return model


def retarget_model(model: Model, lasing: Sample, settings: TrainSettings, progress: Progress) -> FastModel:
    """The same network, with the pulses of another lasing run."""
    model, settings = retargetable(model), replace(settings, pulses=settings.pulses or model.pulses)
    inpainter, usual = model.inpainter, model.limits.usual
    _, deviations = choose_lasing(lasing, inpainter.template, usual)
    prior = learn_prior(inpainter.template, inpainter.precision, deviations, settings, progress)
    changed = {name: getattr(settings, name) for name in ("pulses", "mask_fs", "window_fs")}
    info = model.info | {"settings": model.info["settings"] | changed}
    return replace(finish_model(inpainter, prior, deviations, model.held_out, usual, info), dark=model.dark)


def learn_prior(
    template: Template, precision: Tensor, lasing: Tensor | None, settings: TrainSettings, progress: Progress
) -> PulsePrior:
    check_masks(template, settings)
    learner = PriorLearner(template, precision, settings.pulse_count, settings.mask_fs, settings.window_fs)
    return learner.without_lasing() if lasing is None else learner.from_lasing(lasing, progress)


def finish_model(
    inpainter: Inpainter,
    prior: PulsePrior,
    lasing: Tensor | None,
    held_out: Tensor,
    usual: SummaryRange,
    info: dict[str, Any],
) -> FastModel:
    """Set the limits and measure the noise floor, on held-out shots and with the search running."""
    if lasing is not None:
        prior = _pinned_with_network(inpainter, prior, lasing)
    held = _estimated(Estimator(inpainter, prior), held_out)
    limits = fit_limits(
        usual, info["training_shots"], held, pulse_energies(inpainter.template, held).significance
    )
    floor_uj = held.fit.energy_uj.square().mean(0).sqrt().tolist() if info["validation_shots"] else None
    return FastModel(None, info | {"noise_floor_uj": floor_uj}, inpainter, prior, limits, held_out)


def _pinned_with_network(inpainter: Inpainter, prior: PulsePrior, lasing: Tensor) -> PulsePrior:
    for _ in range(PINNINGS):
        found = _estimated(Estimator(inpainter, prior), lasing)
        unexplained = found.leftover - found.correction
        prior = pinned(
            prior,
            inpainter.precision,
            inpainter.template,
            found.fit,
            unexplained,
            found.masked_bins,
            settled=True,
        )
    return prior


def _estimated(estimator: Estimator, deviations: Tensor) -> Estimate:
    return concatenate([estimator(batch.double()) for batch in deviations.split(BATCH_SHOTS)])
