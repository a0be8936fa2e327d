"""Self-supervision: mask lasing-off shots at random, and teach the U-Net to restore them."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from math import cos, pi

import torch
from torch import Tensor

from ..progress import Progress
from .inpainter import Inpainter, Inpainting
from .linear import gaussian
from .template import LASING

BATCH_SHOTS = 32
ROUND_STEPS = 100
PATIENCE_ROUNDS = 8
VALIDATION_BATCHES = 32
LEARNING_RATE = 6e-3
WEIGHT_DECAY = 0.05
AVERAGING = 0.98

MaskedBatch = tuple[Tensor, Inpainting]


class _Loss:
    """The mean square error of the masked slices, over that of the linear fill: 1 when untrained."""

    def __init__(self, inpainter: Inpainter, sigma_fs: float, batches: list[MaskedBatch]) -> None:
        # Camera noise cannot be predicted and would drown the gradient, so the error is smoothed first.
        time_fs = inpainter.template.time_fs
        self._smoothing = gaussian((time_fs[:, None] - time_fs) / (0.5 * sigma_fs))
        # The ends of the bunch would drown it too, so each bin counts by its own linear error.
        squares = torch.cat(
            [self._squares(target - masked.linear) * masked.mask for target, masked in batches]
        )
        counts = torch.cat([masked.mask for _, masked in batches]).sum(0)
        typical = squares.sum((0, 2))[:, None] / counts.sum()
        self._weights = (counts + 1) / (squares.sum(0) + typical)

    def __call__(self, inpainter: Inpainter, target: Tensor, masked: Inpainting) -> Tensor:
        squares = self._squares(target - masked.linear - inpainter.correction(masked))
        return (squares * self._weights * masked.mask).sum() / (2 * masked.mask.sum())

    def _squares(self, error: Tensor) -> Tensor:
        return (error[:, LASING] @ self._smoothing).square()


def train_network(
    inpainter: Inpainter,
    training: Tensor,
    validation: Tensor,
    draw_masks: Callable[[Tensor], Tensor],
    sigma_fs: float,
    max_rounds: int,
    progress: Progress,
    earlier: dict[str, Tensor] | None = None,
) -> list[float]:
    """Train in place, and leave the network as it was at its lowest validation loss.

    `sigma_fs` is that of a pulse. Returns the validation losses, untrained and after each round.
    """

    def masked(shots: Tensor) -> MaskedBatch:
        batch = shots[torch.randint(len(shots), (BATCH_SHOTS,))]
        return batch, inpainter.prepare(batch, draw_masks(batch))

    network = inpainter.network
    held = [masked(validation) for _ in range(VALIDATION_BATCHES)]
    loss = _Loss(inpainter, sigma_fs, held)
    # The running mean of the weights is validated and kept, so a noisy step cannot end training early.
    average = replace(inpainter, network=deepcopy(network))
    optimiser = torch.optim.AdamW(
        network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, foreach=True
    )
    steps = max(1, max_rounds * ROUND_STEPS)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(1, (step + 1) / 50) * (1 + cos(pi * step / steps)) / 2
    )
    losses: list[float] = []
    best: dict[str, Tensor] = {}

    def validate() -> None:
        with torch.no_grad():
            losses.append(sum(float(loss(average, *batch)) for batch in held) / len(held))
        if losses[-1] == min(losses):
            best.update(deepcopy(average.network.state_dict()))

    validate()
    if earlier is not None:  # training goes on from these, but they too must beat the untrained network
        network.load_state_dict(earlier)
        average.network.load_state_dict(earlier)
        validate()
    for _ in progress(range(max_rounds), "training", "round", max_rounds):
        for _ in range(ROUND_STEPS):
            optimiser.zero_grad()
            loss(inpainter, *masked(training)).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
            optimiser.step()
            schedule.step()
            with torch.no_grad():
                for mean, weight in zip(average.network.parameters(), network.parameters()):
                    mean.lerp_(weight, 1 - AVERAGING)
        validate()
        if len(losses) - 1 - losses.index(min(losses)) >= PATIENCE_ROUNDS:
            break
    network.load_state_dict(best)
    return losses
