"""The training of the paper's A3 and A4."""

from __future__ import annotations

import time
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from ...core.errors import InputError
from ...core.formatting import format_duration
from ...core.job import Job
from ...core.sampling import subsample
from ...imaging.square import SIDE_PX
from ..common.plain_readout import FEWEST_HELD_OUT, Basis, held_out_count, mean_bunch, unit_noise, with_noise
from ..common.sample import Reduced, chunks
from ..common.selection import LasingOff
from ..common.settings import PAPER_WIDTH, TEST_SHOTS, TrainSettings
from ..common.template import Template
from ..common.training_loop import ROUND_STEPS, TrainingPlan, run_training
from . import numbers
from .model import PaperModel
from .network import ImageUNet
from .numbers import Geometry
from .pictures import Pictures, column_mask

MASK_SIGMAS = 5.5
FAINT_COLUMN = 0.1  # of the peak pixel; keeps a centre of mass finite where nothing is drawn


def split(off: LasingOff) -> tuple[list[Reduced], list[Reduced], list[Reduced]]:
    """Training, validation and test shots, in the paper's proportions. Any beyond its count train."""
    total = numbers.TRAINING_SHOTS + numbers.VALIDATION_SHOTS + TEST_SHOTS
    test = held_out_count(off, TEST_SHOTS / total)
    validation = round(numbers.VALIDATION_SHOTS * min(1, len(off.shots) / total))
    held = test + max(validation, FEWEST_HELD_OUT)
    return off.shots[held:], off.shots[test:held], off.shots[:test]


def random_masks(geometry: Geometry, shots: int) -> Tensor:
    """The first columns of two masks for each shot: (shots, 2)."""
    first, last = geometry.training_span
    room = last - first - 2 * geometry.mask_px
    gap = torch.randint(min(geometry.max_gap_px, room) + 1, (shots,))
    left = first + (torch.rand(shots) * (room - gap + 1)).long()
    return torch.stack([left, left + geometry.mask_px + gap], dim=1)


def loss_s3(output: Tensor, pictures: Pictures) -> Tensor:
    """The mean square error of all pixels, plus the mean error of the columns' centres of mass, in rows."""
    rows = (torch.arange(SIDE_PX, device=output.device) - SIDE_PX // 2)[:, None]
    weights = [(image * pictures.region).clamp(min=0) for image in (pictures.images, output)]
    wanted, drawn = ((weight * rows).sum(2) / weight.sum(2).clamp(min=FAINT_COLUMN) for weight in weights)
    lit = pictures.region.any(2)
    return (pictures.images - output).square().mean() + numbers.COM_WEIGHT * (
        (wanted - drawn).abs() * lit
    ).sum() / lit.sum()


def paper_plan(
    model: PaperModel, training: Sequence[Reduced], validation: Sequence[Reduced], job: Job
) -> TrainingPlan:
    network, geometry = model.network.to(job.device, memory_format=torch.channels_last), model.geometry  # type: ignore[call-overload]

    def loss(network: nn.Module, shots: Sequence[Reduced], starts: Tensor) -> Tensor:
        pictures = Pictures.of(shots, model.peak, job.device)
        masked = pictures.images * ~column_mask(starts.to(job.device), geometry.mask_px)
        return loss_s3(network(masked), pictures)

    def step_loss() -> Tensor:
        shots = [training[row] for row in torch.randint(len(training), (numbers.BATCH_SHOTS,))]
        return loss(network, shots, random_masks(geometry, len(shots)))

    held = [(shots, random_masks(geometry, len(shots))) for shots in chunks(validation, numbers.BATCH_SHOTS)]
    return TrainingPlan(
        network,
        torch.optim.RMSprop(network.parameters(), numbers.LEARNING_RATE, weight_decay=numbers.WEIGHT_DECAY),
        step_loss,
        lambda network: (
            sum(len(shots) * float(loss(network, shots, starts)) for shots, starts in held) / len(validation)
        ),
        numbers.PATIENCE_ROUNDS,
        numbers.LEAST_GAIN,
    )


def untrained_model(off: LasingOff, settings: TrainSettings) -> PaperModel:
    template, summary_range = mean_bunch(off)
    squares = [shot.square for shot in subsample(off.shots, 500) if shot.square]
    peak, fs_per_px, mev_per_px = np.median(
        [(s.light.max(), s.fs_per_px, s.mev_per_px) for s in squares], axis=0
    ).tolist()
    geometry = _geometry(settings, fs_per_px, template)
    first, last = (
        (c + (geometry.mask_px - SIDE_PX) / 2) * fs_per_px
        for c in (geometry.candidates[0], geometry.candidates[-1])
    )
    sigma_fs = geometry.mask_px * fs_per_px / MASK_SIGMAS
    basis = Basis(
        template, summary_range, sigma_fs, (first, last), unit_noise(settings.pulse_count, off.time_fs)
    )
    return PaperModel(
        None, {}, basis, None, ImageUNet(settings.width or PAPER_WIDTH), geometry, peak, fs_per_px, mev_per_px
    )


def train_paper(off: LasingOff, settings: TrainSettings, job: Job) -> PaperModel:
    training, validation, test = split(off)
    model = untrained_model(off, settings)
    if job.device.type == "cpu":
        job.notify(_forecast(model, len(validation), len(test), settings))
    plan = paper_plan(model, training, validation, job)
    losses, seconds = run_training(plan, settings.max_rounds, settings.max_minutes, job)
    info = off.info(len(validation) + len(test)) | {"validation_losses": losses, "training_seconds": seconds}
    return with_noise(replace(model, network=model.network.cpu().eval(), info=info), test, job)


def _geometry(settings: TrainSettings, fs_per_px: float, template: Template) -> Geometry:
    """The paper's, unless the settings say otherwise."""
    paper = Geometry()
    width = round(settings.mask_fs / fs_per_px) if settings.mask_fs else paper.mask_px
    first, last = paper.search_span
    if settings.window_fs:
        first, last = (
            round(SIDE_PX / 2 + fs / fs_per_px + side * width / 2)
            for fs, side in zip(settings.window_fs, (-1, 1))
        )
    # Wherever the best mask falls, a second must fit beside it.
    lacking = max(0, 3 * width - 1 - (last - first))
    first, last = first - lacking // 2, last + lacking - lacking // 2
    dummy = min(paper.dummy_start, first - width)
    first_fs, last_fs = ((column - SIDE_PX / 2) * fs_per_px for column in (first, last))
    if (
        width < 2
        or dummy < 0
        or last > SIDE_PX
        or first_fs < template.time_fs[0]
        or last_fs > template.time_fs[-1]
    ):
        raise InputError(
            f"at {fs_per_px:.3g} fs a pixel, masks of {width} px in columns {first} to {last} "
            f"({first_fs:.0f} to "
            f"{last_fs:.0f} fs) do not fit this bunch and the {SIDE_PX} px square; "
            "set --mask-fs and --window-fs"
        )
    training_span = min(paper.training_span[0], dummy), max(paper.training_span[1], last)
    return Geometry(width, training_span, paper.max_gap_px, (first, last), dummy)


def _forecast(model: PaperModel, validation: int, test: int, settings: TrainSettings) -> str:
    probe = deepcopy(model.network).to(memory_format=torch.channels_last)
    for _ in range(2):  # the first pass sets things up
        began = time.perf_counter()
        probe(torch.zeros(1, 1, SIDE_PX, SIDE_PX)).sum().backward()
    round_seconds = (time.perf_counter() - began) * (ROUND_STEPS * numbers.BATCH_SHOTS + validation / 3)
    limits = [
        rounds * round_seconds
        for rounds in (numbers.PATIENCE_ROUNDS, settings.max_rounds)
        if rounds is not None
    ]
    least = min(*limits, 60 * (settings.max_minutes or np.inf))
    return (
        f"On this CPU a round of training takes about {format_duration(round_seconds)}. "
        f"Expect at least {format_duration(least)} "
        f"of training, then {format_duration(test * model.cpu_seconds_per_shot())} to measure the noise. "
        "A GPU, a smaller --width or --max-minutes shortens that."
    )
