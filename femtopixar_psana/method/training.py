"""Makes a model from lasing-off shots and, if there is one, a lasing run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict

import torch
from torch import Tensor

from ..errors import InputError
from ..imaging.slices import choose_time_axis
from ..progress import Progress
from ..pulses.prior import PulsePrior
from ..pulses.search import MaskSearch
from ..reference.carry_over import carried_covariance, carried_weights
from ..reference.inpainter import Inpainter, mask_bins, untrained_inpainter
from ..reference.linear import fit_precision
from ..reference.template import fit_template
from ..reference.training import train_network
from ..status import ADVICE, Status
from .limits import outline, usual_outline
from .model import Model
from .selection import Sample, by_gas_monitor, by_reason, ordinary
from .settings import TrainSettings
from .targeting import finish_model, lasing_deviations, learn_prior

VALIDATION_SHARE = 0.1
MOST_VALIDATION_SHOTS = 1500
FEWEST_FOR_NETWORK = 40
MOST_HELD_OUT = 500
DETAIL_SIGMAS = 2.2


def train_model(
    off: Sample, lasing: Sample | None, settings: TrainSettings, start: Model | None, progress: Progress
) -> Model:
    if start and settings.step_fs:
        raise InputError("--start keeps the earlier model's time step; leave out --step-fs")
    step_fs = start.inpainter.template.step_fs if start else settings.step_fs
    moments, time_fs, left_out = _lasing_off(
        by_gas_monitor(off, lasing, settings.max_gem_uj), step_fs, settings
    )
    held = min(round(VALIDATION_SHARE * len(moments)), MOST_VALIDATION_SHOTS)
    if len(moments) < FEWEST_FOR_NETWORK:  # all are needed for the mean, and they cannot train a network
        held = 0

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        moments = moments[torch.randperm(len(moments))]
        template = fit_template(moments[held:], time_fs)
        deviations = template.deviations(moments)
        training, validation = deviations[held:], deviations[: held or None]
        usual = usual_outline(outline(template, deviations))
        on = None if lasing is None else lasing_deviations(lasing, template, usual)
        covariance = carried_covariance(start.inpainter, time_fs) if start else None
        precision = fit_precision(training, template, covariance)
        prior = learn_prior(template, precision, on, settings, progress)
        inpainter = untrained_inpainter(training, template, precision, DETAIL_SIGMAS * prior.sigma_fs)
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
    return finish_model(inpainter, prior, on, validation[:MOST_HELD_OUT].float(), usual, info)


def _lasing_off(
    sample: Sample, step_fs: float | None, settings: TrainSettings
) -> tuple[Tensor, Tensor, Counter[str]]:
    """The moments of the ordinary shots, their time axis, and a count of all that were left out."""
    _require(len(sample.slices), sample.left_out, settings)
    axis = choose_time_axis(sample.slices, step_fs, settings.axis_fs)
    moments, time_fs = sample.moments(axis), torch.from_numpy(axis)
    kept = ordinary(moments, time_fs)
    left_out = sample.left_out + Counter(lasing_or_odd_by_shape=int((~kept).sum()))
    _require(int(kept.sum()), left_out, settings)
    return moments[kept], time_fs, left_out


def _require(count: int, left_out: Counter[str], settings: TrainSettings) -> None:
    if count < settings.min_shots:
        remedy = "take more shots, or lower --min-shots"
        if left_out["lasing_by_gas_monitor"] > count:
            remedy = "train on a lasing-off run, or raise --max-gem-uj if the gas monitor has an offset"
        elif left_out[Status.DARK_MISMATCH.label] > count:
            remedy = ADVICE[Status.DARK_MISMATCH]
        raise InputError(
            f"{count} usable lasing-off shots, and {settings.min_shots} are needed "
            f"(left out: {by_reason(left_out)}); {remedy}"
        )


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
