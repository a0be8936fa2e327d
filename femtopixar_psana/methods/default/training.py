"""Trains the default method on lasing-off shots and, if there is one, a lasing run."""

from __future__ import annotations

from dataclasses import replace
from math import isfinite
from typing import Any

import torch

from ...core.errors import InputError
from ...core.job import Job
from ...core.sampling import subsample
from ...imaging.slices import choose_time_axis
from ..common.masks import check_masks
from ..common.sample import Sample, by_reason, moments_of
from ..common.selection import LasingOff, choose_lasing
from ..common.settings import FAST_ROUNDS, TrainSettings
from ..common.summary import fit_summary_range
from ..common.template import fit_template
from ..common.training_loop import run_training
from .calibration import FEWEST_READINGS, ROUNDS, Calibration, Free, Run, calibrate, with_readings
from .candidates import from_lasing_alone
from .carry_over import carried_covariance, carried_weights
from .choosing import Choice, choose_mode
from .covariance import fit_reference
from .finishing import finish_model
from .guess import likeliest_width, without_lasing
from .inpainter import untrained_inpainter
from .lasing_mode import mode_against_monitor
from .model import FastModel
from .prior import PulsePrior
from .readout import Uncertainty
from .reference import GaussianReference
from .self_supervision import at_slots, inpainting_plan

VALIDATION_SHARE = 0.1
MOST_VALIDATION_SHOTS, MOST_CALIBRATION_SHOTS, MOST_LASING_ALONE = 1500, 8000, 4000
FEWEST_FOR_NETWORK = 40


def validation_count(off: LasingOff) -> int:
    """None of a handful: all are needed for the mean, and they cannot train a network."""
    shots = len(off.shots)
    return min(round(VALIDATION_SHARE * shots), MOST_VALIDATION_SHOTS) if shots >= FEWEST_FOR_NETWORK else 0


def train_fast(
    off: LasingOff, lasing: Sample | None, settings: TrainSettings, start: FastModel | None, job: Job
) -> FastModel:
    held = validation_count(off)
    template = fit_template(off.moments[held:], off.time_fs)
    check_masks(template, settings)
    deviations = template.deviations(off.moments)
    training, validation = deviations[held:], deviations[: held or None]
    summary_range = fit_summary_range(template, deviations)
    run = None
    if lasing is not None:
        shots, on = choose_lasing(lasing, template, summary_range)
        on, gem_uj = with_readings(on, on.new_tensor([shot.gem_uj for shot in shots]))
        run = Run(on, training[:MOST_CALIBRATION_SHOTS], gem_uj)

    def linear_model() -> dict:
        earlier = carried_covariance(start, off.time_fs) if start else None
        reference = fit_reference(training, template, earlier)
        if run is None:
            found = Calibration(reference, without_lasing(reference, settings))
        else:
            first = Calibration(reference, likeliest_width(reference, run.lasing, settings))
            free = Free.NOISE if held else Free.PULSES
            with torch.random.fork_rng(devices=[]):
                found = calibrate(first, run, free, ROUNDS[free], settings, job.progress, earlier)
        reference = found.reference
        return {
            "gaussian": (reference.mean, reference.precision),
            "prior": vars(found.prior),
            "monitored": bool(found.line and found.line.usable),
        }

    kept = job.checkpoints.kept("linear", linear_model)
    reference, prior = GaussianReference(template, *kept["gaussian"]), PulsePrior(**kept["prior"])
    inpainter = untrained_inpainter(training, reference, float(prior.sigma_fs.mean()))
    losses: list[float] = []
    rounds = FAST_ROUNDS if settings.max_rounds is None else settings.max_rounds
    if held and (rounds or start):
        weights = carried_weights(start.inpainter, inpainter) if start else None
        batches = [at_slots(inpainter, prior, each) for each in (training, validation)]
        plan = inpainting_plan(
            inpainter, batches[0], batches[1], float(prior.sigma_fs.mean()), rounds, weights
        )
        losses, _ = run_training(plan, rounds, settings.max_minutes, job)
    info = off.info(held) | {
        "validation_losses": losses,
        "zero_level": "lasing off",
        "weights_from_gas_monitor": kept["monitored"],
    }
    return finish_model(
        inpainter, prior, Uncertainty(0 * prior.slot_covariance), validation, summary_range, info
    )


def train_on_lasing(lasing: Sample, settings: TrainSettings, job: Job) -> tuple[FastModel, Choice]:
    """With no lasing-off shots. The network stays untrained, as it would learn what the pulses leave."""
    shots = [shot for shot in lasing.shots if isfinite(shot.gem_uj)]
    least = max(settings.min_shots, FEWEST_READINGS)
    if len(shots) < least:
        raise InputError(
            f"without a lasing-off run, training needs {least} usable lasing shots with a gas monitor's "
            f"reading, and there are {len(shots)} ({len(lasing.shots) - len(shots)} lack a reading; "
            f"left out: {by_reason(lasing.left_out)}); name the monitor with --use gem=NAME, "
            "or add a lasing-off run"
        )
    shots = subsample(shots, MOST_LASING_ALONE)
    time_fs = torch.from_numpy(
        choose_time_axis([s.slices for s in shots], settings.step_fs, settings.axis_fs)
    )
    gem_uj = time_fs.new_tensor([shot.gem_uj for shot in shots])
    info: dict[str, Any] = {"left_out": dict(lasing.left_out)}
    moments = moments_of(shots, time_fs)
    template = fit_template(moments, time_fs)
    choice = choose_mode(settings, mode_against_monitor(template, template.deviations(moments), gem_uj))
    if choice.settings.whole_bunch:
        raise InputError(
            f"{choice.reason} No slice then shows the bunch without lasing, so add a lasing-off run"
        )
    model = from_lasing_alone(moments, time_fs, gem_uj, choice.settings, info, job.progress).accepted()
    info = {name: value for name, value in model.info.items() if name != "adapted"}
    return replace(model, info=info | {"resolution_limit_fs": template.resolution_limit_fs}), choice
