"""Makes a model from lasing-off shots and, if there is one, a lasing run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..imaging.slices import choose_time_axis
from ..progress import Progress
from ..pulses.learning import PriorLearner
from ..pulses.prior import PulsePrior
from ..pulses.search import MaskSearch
from ..records import concatenate
from ..reference.carry_over import carried_covariance, carried_weights
from ..reference.inpainter import Inpainter, mask_bins, untrained_inpainter
from ..reference.linear import fit_precision
from ..reference.template import Template, fit_template
from ..reference.training import train_network
from .estimator import Estimate, Estimator
from .limits import fit_limits, outline, usual_outline
from .model import Model
from .selection import Sample, by_gas_monitor, ordinary
from .settings import TrainSettings

VALIDATION_SHARE = 0.1
MOST_VALIDATION_SHOTS = 1500
FEWEST_FOR_NETWORK = 40
MOST_HELD_OUT = 500
MOST_LASING_SHOTS = 1500
BATCH_SHOTS = 128


def train_model(
    off: Sample, lasing: Sample | None, settings: TrainSettings, start: Model | None, progress: Progress
) -> Model:
    chosen = by_gas_monitor(off, lasing, settings.max_gem_uj)
    _require(len(chosen.slices), chosen.left_out, settings)
    step_fs = start.inpainter.template.step_fs if start else settings.step_fs
    axis = choose_time_axis(chosen.slices, step_fs, settings.axis_fs)
    moments, time_fs = chosen.moments(axis), torch.from_numpy(axis)
    kept = ordinary(moments, time_fs)
    moments, left_out = (
        moments[kept],
        chosen.left_out + Counter({"lasing_or_odd_by_shape": int((~kept).sum())}),
    )
    _require(len(moments), left_out, settings)

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        moments = moments[torch.randperm(len(moments))]
        # A handful of shots is all needed for the mean, and cannot train a network.
        held = min(round(VALIDATION_SHARE * len(moments)), MOST_VALIDATION_SHOTS) * (
            len(moments) >= FEWEST_FOR_NETWORK
        )
        template = fit_template(moments[held:], time_fs)
        deviations = template.deviations(moments)
        training, validation = deviations[held:], deviations[:held] if held else deviations
        covariance = carried_covariance(start.inpainter, time_fs) if start else None
        precision = fit_precision(training, template, covariance)
        lasing_deviations = None if lasing is None else _lasing_deviations(lasing, template)
        prior = _prior(template, precision, lasing_deviations, settings, progress)
        inpainter = untrained_inpainter(training, template, precision, 2.2 * prior.sigma_fs)
        losses = []
        if held:
            weights = carried_weights(start.inpainter, inpainter) if start else None
            masks, rounds = _mask_drawer(inpainter, prior), settings.max_rounds
            losses = train_network(
                inpainter, training, validation, masks, prior.sigma_fs, rounds, progress, weights
            )
    info = {
        "training_shots": len(training),
        "validation_shots": held,
        "left_out": dict(left_out),
        "validation_losses": losses,
        "settings": asdict(settings),
    }
    if lasing_deviations is not None:
        prior = _pinned(inpainter, prior, lasing_deviations)
    usual = usual_outline(outline(template, deviations))
    return _finished(inpainter, prior, validation[:MOST_HELD_OUT].float(), usual, info)


def retarget_model(model: Model, lasing: Sample, settings: TrainSettings, progress: Progress) -> Model:
    """The same network, with the pulses of another lasing run."""
    inpainter = model.inpainter
    deviations = _lasing_deviations(lasing, inpainter.template)
    prior = _pinned(
        inpainter, _prior(inpainter.template, inpainter.precision, deviations, settings, progress), deviations
    )
    usual = model.limits.outline_centre, model.limits.outline_tolerance
    changed = {name: getattr(settings, name) for name in ("pulses", "mask_fs", "window_fs")}
    info = model.info | {"settings": model.info["settings"] | changed}
    return replace(_finished(model.inpainter, prior, model.held_out, usual, info), dark=model.dark)


def _require(count: int, left_out: Counter[str], settings: TrainSettings) -> None:
    if count < settings.min_shots:
        reasons = ", ".join(f"{n} {reason}" for reason, n in left_out.most_common()) or "none"
        remedy = "take more shots, or lower --min-shots"
        if left_out["lasing_by_gas_monitor"] > count:
            remedy = "train on a lasing-off run, or raise --max-gem-uj if the gas monitor has an offset"
        raise InputError(
            f"{count} usable lasing-off shots, and {settings.min_shots} are needed "
            f"(left out: {reasons}); {remedy}"
        )


def _prior(
    template: Template, precision: Tensor, lasing: Tensor | None, settings: TrainSettings, progress: Progress
) -> PulsePrior:
    learner = PriorLearner(template, precision, settings.pulses, settings.mask_fs, settings.window_fs)
    first, last = learner.widest_window_fs
    if first < template.time_fs[0] or last > template.time_fs[-1]:
        raise InputError(
            f"--window-fs is {first:g} to {last:g}; it must lie on the time axis, "
            f"{template.time_fs[0]:.1f} to {template.time_fs[-1]:.1f} fs from the centre of charge"
        )
    if settings.pulses * (settings.mask_fs or 0) > template.core_fs[1] - template.core_fs[0]:
        raise InputError(
            f"{settings.pulses} masks of {settings.mask_fs:g} fs would cover the whole bunch; "
            "lower --mask-fs or --pulses"
        )
    return learner.without_lasing() if lasing is None else learner.from_lasing(lasing, progress)


def _lasing_deviations(lasing: Sample, template: Template) -> Tensor:
    if not lasing.slices:
        reasons = ", ".join(f"{n} {reason}" for reason, n in lasing.left_out.most_common()) or "it is empty"
        raise InputError(f"the lasing run has no usable shot ({reasons})")
    spread_out = lasing.taken(np.arange(0, len(lasing.slices), -(-len(lasing.slices) // MOST_LASING_SHOTS)))
    return template.deviations(spread_out.moments(template.time_fs.numpy()))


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


def _mask_drawer(inpainter: Inpainter, prior: PulsePrior) -> Callable[[Tensor], Tensor]:
    """Most masks go near where that shot would lase. The rest go anywhere, for other delays."""
    template = inpainter.template
    first, last = template.core_fs
    search = MaskSearch(prior, inpainter.precision, template)

    def draw(batch: Tensor) -> Tensor:
        centres_fs = first + (last - first) * torch.rand(len(batch), prior.pulses, dtype=torch.float64)
        near = slice(len(batch) // 4, None)
        blur_fs = 0.4 * prior.sigma_fs * torch.randn_like(centres_fs[near])
        centres_fs[near] = search.drawn_times(batch[near]) + blur_fs
        width_bins = round(prior.mask_bins * float(torch.empty(()).uniform_(0.8, 1.2)))
        return mask_bins(centres_fs, template.time_fs, width_bins)

    return draw


def _finished(
    inpainter: Inpainter,
    prior: PulsePrior,
    held_out: Tensor,
    usual: tuple[Tensor, Tensor],
    info: dict[str, Any],
) -> Model:
    """Set the limits and measure the noise floor, on held-out shots and with the search running."""
    estimator = Estimator(inpainter, prior)
    estimate = _estimated(estimator, held_out)
    energy_uj, responses = estimate.fit.energy_uj, estimator.probes(estimate.leftover)
    limits = fit_limits(usual, info["training_shots"], responses, energy_uj / estimate.fit.energy_err_uj)
    floor_uj = energy_uj.square().mean(0).sqrt().tolist() if info["validation_shots"] else None
    return Model(inpainter, prior, limits, held_out, info=info | {"noise_floor_uj": floor_uj})
