"""Self-supervision: mask lasing-off shots at random, and teach the U-Net to restore them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.optim.lr_scheduler import ChainedScheduler, CosineAnnealingLR, LinearLR

from ..common.curves import gaussian
from ..common.masks import mask_bins
from ..common.template import LASING
from ..common.training_loop import ROUND_STEPS, TrainingPlan
from .inpainter import Inpainter, Inpainting
from .linear import WholeFiller
from .prior import PulsePrior, shifted
from .search import MaskSearch
from .unet import UNet

BATCH_SHOTS, ANYWHERE_SHOTS = 32, 4
PLACEMENT_DRAWS = 4
PATIENCE_ROUNDS = 8
VALIDATION_BATCHES = 32
LEARNING_RATE = 6e-3
WARM_UP_STEPS = 50
WEIGHT_DECAY = 0.05
AVERAGING = 0.98

MaskedBatch = tuple[Tensor, Inpainting]
Batches = Callable[[], MaskedBatch]


class _Loss:
    """The mean square error of the masked slices, over that of the linear fill: 1 when untrained."""

    def __init__(self, inpainter: Inpainter, sigma_fs: float, batches: list[MaskedBatch]) -> None:
        # Camera noise cannot be predicted and would drown the gradient, so the error is smoothed first.
        time_fs = inpainter.reference.template.time_fs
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


def at_slots(inpainter: Inpainter, prior: PulsePrior, deviations: Tensor) -> Batches:
    """Most masks lie on that shot's slots, which tells the network where they are."""
    template, search = inpainter.reference.template, MaskSearch(prior, inpainter.reference, lasing=False)
    (first, last), centroid_fs = template.core_fs, prior.centroid_fs
    imprints, residuals = shifted(prior.imprint, search.bins), deviations - inpainter.reference.mean
    places = torch.stack([search(residuals, draw=True).place for _ in range(PLACEMENT_DRAWS)], dim=1)

    def masked() -> MaskedBatch:
        rows = torch.randint(len(places), (BATCH_SHOTS,))
        place = places[rows, torch.randint(PLACEMENT_DRAWS, (BATCH_SHOTS,))]
        batch = template.centred(residuals[rows] - imprints[place, torch.arange(prior.pulses)].sum(1))
        centres_fs = template.time_fs[search.bins[place]] + centroid_fs
        centres_fs[:ANYWHERE_SHOTS].uniform_(first, last)
        return batch, inpainter.prepare(batch, mask_bins(centres_fs, template.time_fs, prior.mask_bins))

    return masked


def everywhere(inpainter: Inpainter, deviations: Tensor) -> Batches:
    """One mask covers the whole bunch."""
    reference, every_bin = inpainter.reference, torch.arange(deviations.shape[2]).expand(BATCH_SHOTS, -1)
    residuals, filler = (
        reference.template.centred(deviations - reference.mean),
        WholeFiller(reference.precision),
    )

    def masked() -> MaskedBatch:
        batch = residuals[torch.randint(len(residuals), (BATCH_SHOTS,))]
        return batch, inpainter.prepare(batch, every_bin, filler)

    return masked


def inpainting_plan(
    inpainter: Inpainter,
    training: Batches,
    validation: Batches,
    sigma_fs: float,
    rounds: int,
    earlier: dict[str, Tensor] | None,
) -> TrainingPlan:
    """For lasing-off shots, and pulses of this rms width. The learning rate ends at zero."""
    held = [validation() for _ in range(VALIDATION_BATCHES)]
    loss, steps = _Loss(inpainter, sigma_fs, held), max(1, rounds * ROUND_STEPS)

    def validation_loss(network: UNet) -> float:
        return sum(float(loss(replace(inpainter, network=network), *batch)) for batch in held) / len(held)

    optimiser = torch.optim.AdamW(
        inpainter.network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, foreach=True
    )
    decay = CosineAnnealingLR(optimiser, steps)
    warm_up = LinearLR(optimiser, 1 / WARM_UP_STEPS, total_iters=WARM_UP_STEPS - 1)
    return TrainingPlan(
        inpainter.network,
        optimiser,
        lambda: loss(inpainter, *training()),
        validation_loss,
        PATIENCE_ROUNDS,
        scheduler=ChainedScheduler([decay, warm_up]),
        averaging=AVERAGING,  # so that a noisy step cannot end training early
        first_weights=earlier,
    )
