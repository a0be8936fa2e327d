"""What an earlier model can lend to a new one whose time axis has the same step."""

from __future__ import annotations

import torch
from torch import Tensor

from .inpainter import Inpainter
from .model import FastModel
from .prior import shifted
from .search import MaskSearch


def carried_covariance(earlier: FastModel, time_fs: Tensor) -> Tensor:
    """Its covariance on the new axis, with the jitter of its imprints. It is zero in bins that it lacks."""
    prior, reference = earlier.prior, earlier.inpainter.reference
    search = MaskSearch(prior, reference, lasing=False)
    imprints = shifted(prior.imprint, search.bins)[search.places, torch.arange(prior.pulses)].sum(1)
    jitter = torch.cov(imprints.flatten(1).T, correction=0, aweights=search.log_prior.exp())
    same = torch.block_diag(*[_same_bins(earlier.inpainter, time_fs)] * 3)
    return same @ (torch.cholesky_inverse(reference.whitening) + jitter) @ same.T


def carried_weights(earlier: Inpainter, new: Inpainter) -> dict[str, Tensor]:
    same = _same_bins(earlier, new.reference.template.time_fs).float()
    position = torch.zeros_like(new.network.position)
    position[:, : same.shape[0]] = earlier.network.position.detach()[:, : same.shape[1]] @ same.T
    return {**earlier.network.state_dict(), "position": position}


def _same_bins(earlier: Inpainter, time_fs: Tensor) -> Tensor:
    template = earlier.reference.template
    return ((time_fs[:, None] - template.time_fs).abs() < template.step_fs / 2).double()
