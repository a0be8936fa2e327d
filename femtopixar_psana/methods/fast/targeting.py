"""The part of a model that depends on the pulses: their prior, and the limits that go with it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from torch import Tensor

from ...errors import InputError
from ...progress import Progress
from ...pulses.learning import MIN_MASK_BINS, PriorLearner
from ...pulses.prior import PulsePrior
from ...records import concatenate
from ...reference.inpainter import Inpainter
from ...reference.template import Template
from ..model import Model
from ..outline import UsualOutline
from ..sample import Sample
from ..selection import choose_lasing
from ..settings import TrainSettings
from .estimator import Estimate, Estimator
from .limits import fit_limits
from .model import FastModel

BATCH_SHOTS = 128


def retargetable(model: Model) -> FastModel:
    if not isinstance(model, FastModel):
        raise InputError(
            f"only a fast model learns where the pulses are, and this is a {model.method} one; train again"
        )
    return model


def retarget_model(model: Model, lasing: Sample, settings: TrainSettings, progress: Progress) -> FastModel:
    """The same network, with the pulses of another lasing run."""
    model = retargetable(model)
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
    learner = PriorLearner(template, precision, settings.pulses, settings.mask_fs, settings.window_fs)
    return learner.without_lasing() if lasing is None else learner.from_lasing(lasing, progress)


def check_masks(template: Template, settings: TrainSettings) -> None:
    first, last = settings.window_fs or template.core_fs
    if first < template.time_fs[0] or last > template.time_fs[-1]:
        raise InputError(
            f"--window-fs is {first:g} to {last:g}; it must lie on the time axis, "
            f"{template.time_fs[0]:.1f} to {template.time_fs[-1]:.1f} fs from the centre of charge"
        )
    least_fs = MIN_MASK_BINS * template.step_fs
    if last - first < settings.pulses * least_fs or (settings.mask_fs or least_fs) < least_fs:
        raise InputError(
            f"a mask must span {MIN_MASK_BINS} steps of the time axis ({least_fs:.3g} fs), and the search "
            f"window ({last - first:.3g} fs) as much for each pulse; widen --mask-fs or --window-fs"
        )
    if settings.pulses * (settings.mask_fs or 0) > template.core_fs[1] - template.core_fs[0]:
        raise InputError(
            f"{settings.pulses} masks of {settings.mask_fs:g} fs would cover the whole bunch; "
            "lower --mask-fs or --pulses"
        )


def finish_model(
    inpainter: Inpainter,
    prior: PulsePrior,
    lasing: Tensor | None,
    held_out: Tensor,
    usual: UsualOutline,
    info: dict[str, Any],
) -> FastModel:
    """Set the limits and measure the noise floor, on held-out shots and with the search running."""
    if lasing is not None:
        prior = _pinned(inpainter, prior, lasing)
    estimator = Estimator(inpainter, prior)
    estimate = _estimated(estimator, held_out)
    energy_uj, responses = estimate.fit.energy_uj, estimator.probes(estimate.leftover)
    limits = fit_limits(usual, info["training_shots"], responses, energy_uj / estimate.fit.energy_err_uj)
    floor_uj = energy_uj.square().mean(0).sqrt().tolist() if info["validation_shots"] else None
    return FastModel(None, info | {"noise_floor_uj": floor_uj}, inpainter, prior, limits, held_out)


def _pinned(inpainter: Inpainter, prior: PulsePrior, lasing: Tensor) -> PulsePrior:
    """Pin equation S2 to S1: fitted apart, the two must give the run the same energy.

    Pulses count by their energy, so that a small offset of the reference cannot sway the scale.
    The weights come from the tied fit, whose noise favours neither equation.
    """
    weight = _estimated(Estimator(inpainter, prior), lasing).fit.energy_uj
    apart = _estimated(Estimator(inpainter, prior, tied=False), lasing).fit
    ratio = (weight * apart.whole.heat_uj).nansum() / (weight * apart.energy_uj).nansum()
    return replace(prior, heat_per_gw=prior.heat_per_gw * float(ratio))


def _estimated(estimator: Estimator, deviations: Tensor) -> Estimate:
    return concatenate([estimator(batch.double()) for batch in deviations.split(BATCH_SHOTS)])
