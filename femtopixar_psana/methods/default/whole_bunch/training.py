"""Trains and adapts a model of a bunch that lases all along."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ....core.job import Job
from ....core.status import ADVICE, Status
from ....core.tensors import concatenate
from ...common.columns import detection_threshold
from ...common.sample import Sample, moments_of, places_of
from ...common.selection import LasingOff, choose_lasing
from ...common.settings import FAST_ROUNDS, TrainSettings
from ...common.summary import fit_summary_range, small_sample_factor
from ...common.template import LASING, fit_template
from ...common.training_loop import run_training
from ..calibration import LEAST_CLEAR_SHARE
from ..candidates import CannotAdapt, own_test
from ..carry_over import carried_weights
from ..covariance import fit_reference
from ..finishing import MOST_HELD_OUT
from ..inpainter import Inpainter, untrained_inpainter
from ..lasing_mode import LEAST_FILLING, mode_against_off
from ..limits import MARGIN, NOISE_LEVEL
from ..posterior import BATCH_SHOTS
from ..self_supervision import everywhere, inpainting_plan
from ..training import validation_count
from .calibration import learn_law, unlearned_law
from .drift import drift_variance
from .fit import WholeFit
from .law import Terms
from .levels import AGREEMENT_SIGMAS, ENDS, FEWEST_SHOTS, MONITOR, SCREEN, after_a_change, levels_of
from .mean_power import fit_mean_power
from .model import WholeBunchModel, noise_level
from .reference import Seen, WholeReference, loss_covariance
from .screen import fit_screen_line, follows_beam

DETAIL_SHARE = 0.02  # of the bunch's core: the rms width that stands for a pulse's in the network's training
LASING_SIGMAS = 5.0  # of the added variance, in a run that lases
PASSES = 2  # the mean power depends a little on each shot's loss
CPU = torch.device("cpu")


def train_whole_bunch(
    off: LasingOff, lasing: Sample | None, settings: TrainSettings, start: Inpainter | None, job: Job
) -> WholeBunchModel:
    """The law stays unlearned if `lasing` shows none. The network may `start` from an earlier one."""
    held = validation_count(off)
    template = fit_template(off.moments[held:], off.time_fs)
    deviations, places = template.deviations(off.moments), places_of(off.shots, CPU)
    training, validation = deviations[held:], deviations[: held or None]
    gaussian, (first, last) = fit_reference(training, template), template.core_fs
    detail_fs = max(DETAIL_SHARE * (last - first), template.step_fs)
    losses: list[float] = []
    inpainter = untrained_inpainter(training, gaussian, detail_fs)
    in_order = sorted(range(len(places)), key=lambda row: off.shots[row].order)
    screen = fit_screen_line(template, deviations[in_order], places[in_order])
    reference = WholeReference(inpainter, loss_covariance(gaussian.precision), torch.empty(0), screen)
    if held and (rounds := FAST_ROUNDS if settings.max_rounds is None else settings.max_rounds):
        weights = carried_weights(start, inpainter) if start else None
        plan = inpainting_plan(
            inpainter,
            everywhere(inpainter, training),
            everywhere(inpainter, validation),
            detail_fs,
            rounds,
            weights,
        )
        losses, _ = run_training(plan, rounds, settings.max_minutes, job)
        reference = without_network_bias(reference, deviations)
    amplitudes = _seen(reference, deviations[in_order]).loss_gw @ torch.linalg.pinv(reference.drifting_modes)
    reference = replace(reference, drift=drift_variance(amplitudes))
    info = off.info(held) | {"validation_losses": losses}
    held_out, summary_range = validation[:MOST_HELD_OUT].float(), fit_summary_range(template, deviations)
    law = unlearned_law(reference, _seen(reference, held_out))
    model = _finished(
        WholeBunchModel(None, info, reference, law, summary_range, 0 * law.scatter, 0, 0, held_out)
    )
    if lasing is None:
        return model
    shots, _ = choose_lasing(lasing, template, summary_range)
    moments, gem_uj = (
        moments_of(shots, template.time_fs),
        off.time_fs.new_tensor([shot.gem_uj for shot in shots]),
    )
    return with_law(model, moments, places_of(shots, CPU), gem_uj) if lases(model, moments) else model


def without_network_bias(reference: WholeReference, off: Tensor) -> WholeReference:
    """A run's mean is so precise that even a slight bias of the network would pass for drift."""
    gaussian = reference.inpainter.reference
    mean = gaussian.mean.clone()
    mean[LASING] += _seen(reference, off).residuals.mean(0)[LASING]
    return replace(reference, inpainter=replace(reference.inpainter, reference=replace(gaussian, mean=mean)))


def adapt_whole_bunch(
    model: WholeBunchModel, moments: Tensor, places: Tensor, gem_uj: Tensor
) -> WholeBunchModel:
    """It learns the law and the zero level again. Raises `CannotAdapt`."""
    template = model.template
    familiar = _familiar(model, moments)
    if 2 * familiar.sum() <= len(familiar):
        raise CannotAdapt(ADVICE[Status.UNFAMILIAR_BUNCH], Status.UNFAMILIAR_BUNCH)
    deviations = template.deviations(moments[familiar].double())
    if model.law.filling > LEAST_FILLING and _has_short_pulses(model, deviations):
        raise CannotAdapt(ADVICE[Status.OTHER_MODE], Status.OTHER_MODE)
    if not lases(model, moments):
        raise CannotAdapt("too few of these shots lase to learn from; take a lasing-off run, and train again")
    adapted = with_law(model, moments, places, gem_uj)
    if problem := own_test(adapted, moments[familiar], places[familiar]).problem:
        raise problem
    return replace(adapted, info=adapted.info | {"adapted": "law and zero level"})


def lases(model: WholeBunchModel, moments: Tensor) -> bool:
    """Whether enough of these shots (shots, 3, bins) do to learn from."""
    noise_mev2 = _seen(model.reference, model.held_out).added_mev2.square().mean().sqrt()
    added_mev2 = _seen(model.reference, model.template.deviations(moments.double())).added_mev2
    clear = _familiar(model, moments) & (added_mev2 > LASING_SIGMAS * noise_mev2)
    return bool(clear.sum() >= max(FEWEST_SHOTS, LEAST_CLEAR_SHARE * len(clear)))


def with_law(
    model: WholeBunchModel, moments: Tensor, places: Tensor, gem_uj: Tensor, others_uj: float = 0.0
) -> WholeBunchModel:
    """Learned from a lasing run. `others_uj` is as in `levels_of`."""
    reference, step_fs, rows = model.reference, model.template.step_fs, _familiar(model, moments)
    seen = _seen(reference, model.template.deviations(moments[rows].double()), places[rows])
    gem_uj = gem_uj[rows] - model.info["gem_pedestal_uj"]
    levels = levels_of(reference, seen, gem_uj / model.info.get("gem_gain", 1.0), others_uj)
    levels = [each for each in levels if each.source != SCREEN or follows_beam(places, lasing=True)]
    if model.law.learned and not others_uj:
        before = WholeFit(reference, model.law)(replace(seen, total_uj=torch.nan * seen.total_uj))
        levels = after_a_change(levels, float(before.power_gw.sum(1).mean()) * step_fs)
    loss, terms = seen.added_mev2, Terms(model.template)
    for _ in range(PASSES):
        mean = fit_mean_power(reference, seen, levels, loss)
        if not mean.power_gw.sum() > AGREEMENT_SIGMAS * mean.covariance.sum().sqrt() * (mean.source != ENDS):
            raise CannotAdapt(
                "the slices are wider than without lasing, but have lost no energy; "
                "take a lasing-off run of this set-up, and train on it"
            )
        law = learn_law(reference, seen, gem_uj, mean)
        loss = terms(seen, law.typical_mev2).power_gw(law).sum(1) / seen.current_ka.sum(1)
    law = replace(law, scale_sigmas=float(WholeFit(reference, law)(seen).scale_sigmas.mean()))
    info: dict[str, Any] = {
        "zero_level": mean.source,
        "zero_error_uj": float(mean.covariance.sum().sqrt()) * step_fs,
        "mean_energy_uj": float(mean.power_gw.sum()) * step_fs,
    }
    if mean.source == SCREEN and levels[-1].source == MONITOR and not model.law.learned:
        info["gem_gain"] = levels[-1].total_uj / info["mean_energy_uj"]
    if mean.source != SCREEN and seen.total_uj.isfinite().any():  # then no shot may lean on the screen either
        reference = replace(reference, screen=None)
    return _finished(replace(model, reference=reference, law=law, info=model.info | info))


def _familiar(model: WholeBunchModel, moments: Tensor) -> Tensor:
    return model.summary_range.familiar_current(model.template, model.template.deviations(moments.double()))


def _has_short_pulses(model: WholeBunchModel, deviations: Tensor) -> bool:
    seen = mode_against_off(model.template, model.held_out.double(), deviations)
    return bool(seen.peaks_fs) and not seen.whole_bunch


def _seen(reference: WholeReference, deviations: Tensor, places: Tensor | None = None) -> Seen:
    places = deviations.new_full((len(deviations), 3), torch.nan).double() if places is None else places
    with torch.no_grad():
        return concatenate(
            [
                reference(d.double(), p)
                for d, p in zip(deviations.split(BATCH_SHOTS), places.split(BATCH_SHOTS))
            ]
        )


def _finished(model: WholeBunchModel) -> WholeBunchModel:
    """With the noise floor and the limits that its law gives on lasing-off shots."""
    off = WholeFit(model.reference, replace(model.law, drift_gw=0 * model.law.drift_gw))(
        _seen(model.reference, model.held_out)
    )
    inflation, total_uj = (
        small_sample_factor(model.info["training_shots"]),
        off.power_gw.sum(1) * model.template.step_fs,
    )
    floor_uj = total_uj.square().mean().sqrt()
    return replace(
        model,
        floor=inflation**2 * off.power_gw.T @ off.power_gw / len(total_uj),
        noise_level=inflation * max(NOISE_LEVEL, MARGIN * float(noise_level(off).quantile(0.99))),
        detection_sigmas=detection_threshold(total_uj / floor_uj, inflation),
        info=model.info | {"noise_floor_uj": [float(floor_uj)] if model.info["validation_shots"] else None},
    )
