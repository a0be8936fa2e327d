"""Self-supervision: mask lasing-off shots at random, and teach the U-Net to restore them."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor

from ..progress import Progress
from .inpainter import Inpainter, Inpainting

BATCH_SHOTS = 48
ROUND_STEPS = 100
PATIENCE_ROUNDS = 6
VALIDATION_MASKS = 768
LEARNING_RATE = 2e-3
WEIGHT_DECAY = 0.1
AVERAGING = 0.99


def train_network(
    inpainter: Inpainter,
    training: Tensor,
    validation: Tensor,
    draw_masks: Callable[[int], Tensor],
    probes: Tensor,
    max_rounds: int,
    progress: Progress,
    earlier: dict[str, Tensor] | None = None,
) -> list[float]:
    """Train in place, and leave the network as it was at its lowest validation loss.

    Returns the validation losses, before the first round and after each. The loss is the mean
    square response of `probes` (flattened deviations, count) to the error.
    """
    network = inpainter.network
    held = validation[torch.arange(VALIDATION_MASKS) % len(validation)].split(BATCH_SHOTS)
    held_masked = [(batch, inpainter.prepare(batch, draw_masks(len(batch)))) for batch in held]
    # The running mean of the weights is what gets validated and kept: it needs no decay schedule.
    average = replace(inpainter, network=deepcopy(network))
    optimiser = torch.optim.AdamW(
        network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, foreach=True
    )

    def validate() -> float:
        with torch.no_grad():
            return sum(float(_loss(average, *masked, probes)) for masked in held_masked) / len(held)

    losses, best = [validate()], deepcopy(network.state_dict())
    if earlier is not None:
        # Training goes on from the earlier weights, but they too must beat the untrained network.
        for each in (network, average.network):
            each.load_state_dict(earlier)
        losses.append(validate())
        best = earlier if losses[1] < losses[0] else best
    for _ in progress(range(max_rounds), "training", "round", max_rounds):
        for _ in range(ROUND_STEPS):
            batch = training[torch.randint(len(training), (BATCH_SHOTS,))]
            optimiser.zero_grad()
            _loss(inpainter, batch, inpainter.prepare(batch, draw_masks(BATCH_SHOTS)), probes).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
            optimiser.step()
            with torch.no_grad():
                for mean, weight in zip(average.network.parameters(), network.parameters()):
                    mean.lerp_(weight, 1 - AVERAGING)
        losses.append(validate())
        if losses[-1] < min(losses[:-1]):
            best = deepcopy(average.network.state_dict())
        elif len(losses) - 1 - losses.index(min(losses)) >= PATIENCE_ROUNDS:
            break
    network.load_state_dict(best)
    return losses


def _loss(inpainter: Inpainter, target: Tensor, inpainting: Inpainting, probes: Tensor) -> Tensor:
    error = (target - inpainting.linear - inpainter.correction(inpainting)).flatten(1)
    return (error @ probes).square().sum() / inpainting.mask.sum()
