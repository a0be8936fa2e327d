"""The part of a model that depends on the pulses: their prior, and the limits that go with it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from ..errors import InputError
from ..progress import Progress
from ..pulses.learning import MIN_MASK_BINS, PriorLearner
from ..pulses.prior import PulsePrior
from ..records import concatenate
from ..reference.inpainter import Inpainter
from ..reference.template import Template
from .estimator import Estimate, Estimator
from .limits import CURRENT_TERMS, fit_limits, outline
from .model import Model
from .selection import Sample, by_reason
from .settings import TrainSettings

MOST_LASING_SHOTS = 1500
BATCH_SHOTS = 128


def retarget_model(model: Model, lasing: Sample, settings: TrainSettings, progress: Progress) -> Model:
    """The same network, with the pulses of another lasing run."""
    inpainter, usual = model.inpainter, (model.limits.outline_centre, model.limits.outline_tolerance)
    deviations = lasing_deviations(lasing, inpainter.template, usual)
    prior = learn_prior(inpainter.template, inpainter.precision, deviations, settings, progress)
    changed = {name: getattr(settings, name) for name in ("pulses", "mask_fs", "window_fs")}
    info = model.info | {"settings": model.info["settings"] | changed}
    return replace(finish_model(inpainter, prior, deviations, model.held_out, usual, info), dark=model.dark)


def lasing_deviations(lasing: Sample, template: Template, usual: tuple[Tensor, Tensor]) -> Tensor:
    """Shots from all along the run, without those whose current is unlike the training set's."""
    if not lasing.slices:
        raise InputError(f"the lasing run has no usable shot (left out: {by_reason(lasing.left_out)})")
    count = len(lasing.slices)
    spread_out = lasing.taken(np.arange(0, count, -(-count // MOST_LASING_SHOTS)))
    deviations = template.deviations(spread_out.moments(template.time_fs.numpy()))
    centre, tolerance = usual
    familiar = ((outline(template, deviations) - centre).abs() <= tolerance)[:, CURRENT_TERMS].all(1)
    if 2 * familiar.sum() < len(familiar):
        raise InputError(
            "most bunches of the lasing run differ from the lasing-off ones in charge, length or skew; "
            "use runs of one set-up"
        )
    return deviations[familiar]


def learn_prior(
    template: Template, precision: Tensor, lasing: Tensor | None, settings: TrainSettings, progress: Progress
) -> PulsePrior:
    learner = PriorLearner(template, precision, settings.pulses, settings.mask_fs, settings.window_fs)
    first, last = learner.widest_window_fs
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
    return learner.without_lasing() if lasing is None else learner.from_lasing(lasing, progress)


def finish_model(
    inpainter: Inpainter,
    prior: PulsePrior,
    lasing: Tensor | None,
    held_out: Tensor,
    usual: tuple[Tensor, Tensor],
    info: dict[str, Any],
) -> Model:
    """Set the limits and measure the noise floor, on held-out shots and with the search running."""
    if lasing is not None:
        prior = _pinned(inpainter, prior, lasing)
    estimator = Estimator(inpainter, prior)
    estimate = _estimated(estimator, held_out)
    energy_uj, responses = estimate.fit.energy_uj, estimator.probes(estimate.leftover)
    limits = fit_limits(usual, info["training_shots"], responses, energy_uj / estimate.fit.energy_err_uj)
    floor_uj = energy_uj.square().mean(0).sqrt().tolist() if info["validation_shots"] else None
    return Model(inpainter, prior, limits, held_out, info=info | {"noise_floor_uj": floor_uj})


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
