"""The expectation step of calibration: what each shot of a sample says under the current model."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ...core.tensors import concatenate
from .fit import PulseFit
from .prior import PulsePrior
from .reference import GaussianReference
from .search import MaskSearch

USUAL_MISFIT = 1.5  # of the median
BATCH_SHOTS = 64


@dataclass(frozen=True, eq=False)
class Posterior:
    """Each is (shots, ...). Modes are in the order and the sigmas of the prior's."""

    deviations: Tensor
    placement: Tensor  # an index into `MaskSearch.places`, drawn from the posterior
    slot: Tensor  # (P): its bins
    energy_uj: Tensor  # (P)
    variance_uj2: Tensor  # (P)
    modes: Tensor  # (P, modes)
    determined: Tensor  # (P, modes): the share of each mode's prior variance that the shot removes
    residual: Tensor  # (3 bins), whitened
    noise: Tensor  # the same for a draw from the posterior; the mean would shrink the noise on every round

    @property
    def misfit(self) -> Tensor:
        """(shots): the chi-square."""
        return self.residual.square().sum(1) + self.modes.square().sum((1, 2))

    @property
    def weight(self) -> Tensor:
        """(shots): as under Student's t, so that one wild shot cannot rule a regression."""
        misfit = self.misfit
        return (USUAL_MISFIT * misfit.median() / misfit).clamp(max=1)


class Inference:
    def __init__(self, prior: PulsePrior, reference: GaussianReference, lasing: bool = True) -> None:
        self.reference, self.search = reference, MaskSearch(prior, reference, lasing)
        self.fit = PulseFit(prior, reference, self.search.bins, self.search.places, lasing)

    def __call__(self, deviations: Tensor, total_uj: Tensor | None = None, draw: bool = True) -> Posterior:
        """`total_uj` is as in `PulseFit`."""
        batches = [slice(first, first + BATCH_SHOTS) for first in range(0, len(deviations), BATCH_SHOTS)]
        return concatenate(
            [self._batch(deviations[b], None if total_uj is None else total_uj[b], draw) for b in batches]
        )

    def _batch(self, deviations: Tensor, total_uj: Tensor | None, draw: bool) -> Posterior:
        residuals, rotation = deviations - self.reference.mean, self.fit.rotation
        placement = self.search(residuals, draw=draw)
        residuals = self.reference.template.centred(residuals - placement.signal) + placement.signal
        fit = self.fit(residuals, placement.index, placement.energy_uj, total_uj)
        inverse = fit.inverse_root()
        by_pulse = inverse.unflatten(2, fit.scales.shape[1:]).movedim(2, 1)
        determined = torch.eye(by_pulse.shape[3]) - by_pulse.mT @ by_pulse
        of_response, of_imprint = slice(1, 1 + self.fit.modes), slice(1 + self.fit.modes, None)
        modes = [
            (fit.coefficients[:, :, None, of_response] @ rotation)[:, :, 0],
            fit.coefficients[..., of_imprint],
        ]
        shares = [
            (determined[..., of_response, of_response] @ rotation * rotation).sum(2),
            determined.diagonal(dim1=2, dim2=3)[..., of_imprint],
        ]
        drawn = torch.randn(len(deviations), 1, inverse.shape[1], dtype=inverse.dtype) @ inverse
        slot, whitening = self.search.bins[placement.place], self.reference.whitening
        noise = fit.residual - self.fit.fitted(drawn.view_as(fit.scales), fit.scales, slot)
        return Posterior(
            deviations,
            placement.index,
            slot,
            fit.energy_uj,
            by_pulse[..., 0].square().sum(2) * fit.scales[..., 0] ** 2,
            torch.cat(modes, dim=2),
            torch.cat(shares, dim=2),
            fit.residual.flatten(1) @ whitening,
            noise.flatten(1) @ whitening,
        )
