"""Trains the default method."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from ...core.job import Job
from ..common.masks import mask_bins
from ..common.sample import Sample
from ..common.selection import LasingOff, choose_lasing
from ..common.settings import FAST_ROUNDS, TrainSettings
from ..common.summary import fit_summary_range
from ..common.template import fit_template
from ..common.training_loop import run_training
from .carry_over import carried_covariance, carried_weights
from .covariance import fit_precision
from .inpainter import Inpainter, untrained_inpainter
from .model import FastModel
from .prior import PulsePrior
from .search import MaskSearch
from .self_supervision import inpainting_plan
from .targeting import finish_model, learn_prior

VALIDATION_SHARE = 0.1
MOST_VALIDATION_SHOTS = 1500
FEWEST_FOR_NETWORK = 40
MOST_HELD_OUT = 500
DETAIL_SIGMAS = 2.2


def train_fast(
    off: LasingOff, lasing: Sample | None, settings: TrainSettings, start: Inpainter | None, job: Job
) -> FastModel:
    held = min(round(VALIDATION_SHARE * len(off.shots)), MOST_VALIDATION_SHOTS)
    if len(off.shots) < FEWEST_FOR_NETWORK:  # all are needed for the mean, and they cannot train a network
        held = 0
    template = fit_template(off.moments[held:], off.time_fs)
    deviations = template.deviations(off.moments)
    training, validation = deviations[held:], deviations[: held or None]
    usual = fit_summary_range(template, deviations)
    on = None if lasing is None else choose_lasing(lasing, template, usual)[1]

    def linear_model() -> tuple[Tensor, dict]:
        precision = fit_precision(
            training, template, carried_covariance(start, off.time_fs) if start else None
        )
        return precision, vars(learn_prior(template, precision, on, settings, job.progress))

    precision, members = job.checkpoints.kept("linear", linear_model)
    prior = PulsePrior(**members)
    inpainter = untrained_inpainter(training, template, precision, DETAIL_SIGMAS * prior.sigma_fs)
    losses: list[float] = []
    if held:
        rounds = FAST_ROUNDS if settings.max_rounds is None else settings.max_rounds
        weights = carried_weights(start, inpainter) if start else None
        plan = inpainting_plan(
            inpainter, training, validation, _mask_drawer(inpainter, prior), prior.sigma_fs, rounds, weights
        )
        losses, _ = run_training(plan, rounds, settings.max_minutes, job)
    info = off.info(held) | {"validation_losses": losses}
    return finish_model(inpainter, prior, on, validation[:MOST_HELD_OUT].float(), usual, info)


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
