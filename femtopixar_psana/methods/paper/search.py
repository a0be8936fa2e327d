"""The mask search of the paper's A4."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from ...core.tensors import select
from ..common.plain_readout import best_apart
from ..common.template import LOSS, lasing_between
from .network import ImageUNet
from .numbers import Geometry
from .pictures import Pictures

MASKS = 2
CLOSE_UJ = 0.3  # half precision moves a candidate's energy by up to a third of this


class Candidates:
    """The energy (uJ) that a mask finds beside the dummy mask, in half or in single precision.

    The shots go through together, a candidate at a time, so the batch size bounds the memory.
    """

    def __init__(
        self, network: ImageUNet, geometry: Geometry, pictures: Pictures, half: bool = False
    ) -> None:
        self._network, self._geometry, self._pictures, self._half = network, geometry, pictures, half
        self._images, self._measured = pictures.images.clone(), pictures.measured()
        self._images[..., geometry.dummy_start : geometry.dummy_start + geometry.mask_px] = 0
        self._moments = self._measured.moments()
        with self._precision():
            self._encoded = network.encode(self._images)

    def all(self) -> Tensor:
        """(shots, candidates)."""
        return torch.stack([self.at(start, slice(None)) for start in self._geometry.candidates], dim=1)

    def at(self, start: int, shots: Tensor | slice) -> Tensor:
        columns, pictures = slice(start, start + self._geometry.mask_px), select(self._pictures, shots)
        with self._precision():
            output = self._network.under_mask(
                self._images[shots], [each[shots] for each in self._encoded], columns
            )
        drawn = pictures.drawn(output.float(), columns)
        reference = pictures.reference(select(self._measured, shots), drawn, columns).moments()
        return (
            lasing_between(self._moments[shots][..., columns], reference)[:, LOSS].sum(1)
            * pictures.fs_per_px[:, 0]
        )

    def _precision(self) -> AbstractContextManager:
        return torch.autocast(self._images.device.type, torch.float16) if self._half else nullcontext()


def find_masks(network: ImageUNet, geometry: Geometry, pictures: Pictures, half: bool = False) -> Tensor:
    """The first column of the best mask and of the second best, as (shots, 2).

    In half precision, the candidates that come close to winning are scored again in single.
    """
    energy_uj, width = Candidates(network, geometry, pictures, half).all().nan_to_num(0), geometry.mask_px
    if half:
        exact = Candidates(network, geometry, pictures)
        places = torch.arange(energy_uj.shape[1]).to(energy_uj)
        _settle(energy_uj, energy_uj, exact, geometry)
        taken = (places - energy_uj.argmax(1, keepdim=True)).abs() < width
        _settle(energy_uj, energy_uj.masked_fill(taken, -torch.inf), exact, geometry)
    return geometry.search_span[0] + best_apart(energy_uj, width, MASKS)


def _settle(energy_uj: Tensor, running_uj: Tensor, exact: Candidates, geometry: Geometry) -> None:
    """Put exact energies in place of those that are close to the best of the candidates still running."""
    close = running_uj > running_uj.amax(1, keepdim=True) - CLOSE_UJ
    close = (close & (close.sum(1, keepdim=True) > 1)).cpu()
    for place in close.any(0).nonzero()[:, 0].tolist():
        shots = close[:, place].nonzero()[:, 0].to(energy_uj.device)
        energy_uj[shots, place] = exact.at(geometry.candidates[place], shots)
