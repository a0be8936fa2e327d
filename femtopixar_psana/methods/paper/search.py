"""The mask search of the paper's A4."""

from __future__ import annotations

import torch
from torch import Tensor

from ...records import select
from ...reference.template import LOSS, lasing_between
from ..plain import best_apart
from .network import ImageUNet
from .numbers import Geometry
from .pictures import Pictures

MASKS = 2
CLOSE_UJ = 0.1  # in half precision, candidates this near a winner are scored again in single


def candidate_energies(
    network: ImageUNet, geometry: Geometry, pictures: Pictures, half: bool = False
) -> Tensor:
    """The energy (uJ) that each candidate mask finds beside the dummy mask, as (shots, candidates).

    The shots go through together, a candidate at a time, so the batch size bounds the memory.
    """
    images, measured = pictures.images.clone(), pictures.measured()
    images[..., geometry.dummy_start : geometry.dummy_start + geometry.mask_px] = 0
    moments, energies = measured.moments(), []
    with torch.autocast(images.device.type, torch.float16) if half else torch.no_grad():
        encoded = network.encode(images)
        for start in geometry.candidates:
            columns = slice(start, start + geometry.mask_px)
            drawn = pictures.drawn(network.under_mask(images, encoded, columns).float(), columns)
            reference = pictures.reference(measured, drawn, columns).moments()
            energies.append(lasing_between(moments[..., columns], reference)[:, LOSS].sum(1))
    return torch.stack(energies, dim=1) * pictures.fs_per_px


def find_masks(network: ImageUNet, geometry: Geometry, pictures: Pictures, half: bool = False) -> Tensor:
    """The first column of the best mask and of the second best, as (shots, 2)."""
    energy_uj = candidate_energies(network, geometry, pictures, half)
    if half:
        close = _close_calls(energy_uj, geometry.mask_px).nonzero()[:, 0]
        if len(close):
            energy_uj[close] = candidate_energies(network, geometry, select(pictures, close))
    return geometry.search_span[0] + best_apart(energy_uj, geometry.mask_px, MASKS)


def _close_calls(energy_uj: Tensor, width: int) -> Tensor:
    """The shots whose choice an error of `CLOSE_UJ` could change."""
    chosen = best_apart(energy_uj, width, MASKS)
    changed = ~energy_uj.isfinite().all(1)
    for winner in chosen.split(1, dim=1):
        weakened = energy_uj.scatter(1, winner, energy_uj.gather(1, winner) - CLOSE_UJ)
        changed |= (best_apart(weakened, width, MASKS) != chosen).any(1)
    return changed
