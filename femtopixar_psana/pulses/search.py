"""The mask search: scores every joint placement of the masks under the linear model."""

from __future__ import annotations

from dataclasses import dataclass
from math import comb

import torch
from torch import Tensor

from ..reference.template import HEAT, LOSS
from .prior import FWHM_PER_SIGMA, PulsePrior, unit_pulse

MAX_PLACEMENTS = 30_000
PRIOR_REACH_SIGMAS = 4.5
STEP_SIGMAS = 0.4
SCORES_AT_ONCE = 50_000
MAX_HEAT_SCATTER = 0.7  # whatever its scale, lasing never narrows a slice
MIN_GAP_FWHMS = 1.6


@dataclass(frozen=True, eq=False)
class Placement:
    """The best placement for each shot, as (shots, pulses), and what those pulses add to the deviations.

    `doubt_uj` is how far other likely placements would change each energy, swapped labels included.
    """

    time_fs: Tensor
    loss_uj: Tensor
    heat_uj: Tensor
    doubt_uj: Tensor
    signal: Tensor


class MaskSearch:
    """Tables for one prior and noise model. All that depends on no shot is computed once."""

    def __init__(self, prior: PulsePrior, precision: Tensor, time_fs: Tensor) -> None:
        pulses = prior.pulses
        self.grid_fs, self.placements, log_prior = _placements(prior, time_fs)
        count = len(self.grid_fs)
        # One template for each channel, pulse and grid point, as pulses may differ in width.
        shapes = unit_pulse(time_fs, self.grid_fs, prior.log_sigma.exp()[:, None])
        parts = time_fs.new_zeros(2, pulses, count, 3, len(time_fs))
        parts[0, :, :, LOSS], parts[0, :, :, HEAT], parts[1, :, :, HEAT] = shapes, -shapes, shapes
        self.templates = parts.flatten(0, 2).flatten(1) @ prior.mixing(time_fs).T
        self.filters = tolerant_precision(precision, prior, time_fs) @ self.templates.T
        self.used = self.placements.repeat(1, 2) + count * torch.arange(2 * pulses, device=time_fs.device)
        gram = (self.templates @ self.filters)[self.used[:, :, None], self.used[:, None, :]]
        # Energies of either sign are equally welcome, so noise is not mistaken for lasing on average.
        scatter = min(float(prior.heat_scatter + prior.roughness[HEAT, 0] / 2), MAX_HEAT_SCATTER)
        tie = time_fs.new_tensor([[1, 1], [1, 1 + scatter**2]]) * prior.typical_uj**2
        information = gram + torch.kron(torch.linalg.inv(tie).contiguous(), torch.eye(pulses).to(gram))
        self.covariance = torch.linalg.inv(information)
        self.bias = log_prior - 0.5 * torch.logdet(information)

    def __call__(self, deviations: Tensor) -> Placement:
        responses = deviations.flatten(1) @ self.filters
        chunks = responses.split(max(1, SCORES_AT_ONCE // len(self.placements)))
        best, amplitudes, doubt_uj = (torch.cat(parts) for parts in zip(*map(self._choose, chunks)))
        signal = (amplitudes[:, None] @ self.templates[self.used[best]]).view_as(deviations)
        loss_uj, heat_uj = amplitudes.chunk(2, dim=1)
        return Placement(self.grid_fs[self.placements[best]], loss_uj, heat_uj, doubt_uj, signal)

    def _choose(self, responses: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        chosen = responses.T.contiguous()[self.used]
        amplitudes = self.covariance @ chosen  # (placements, 2 * pulses, shots)
        evidence = 0.5 * (amplitudes * chosen).sum(1) + self.bias[:, None]
        top, best = evidence.max(dim=0)
        winner = amplitudes[best, :, torch.arange(len(best), device=best.device)]
        odds = (evidence - top).clamp(min=-60).exp()
        pulses = self.placements.shape[1]
        change = (amplitudes[:, :pulses] - winner.T[:pulses]).square()
        return best, winner, ((odds[:, None] * change).sum(0) / odds.sum(0)).sqrt().T


def tolerant_precision(precision: Tensor, prior: PulsePrior, time_fs: Tensor) -> Tensor:
    """The noise model with a typical pulse's roughness added, lest its spikes pass for more pulses."""
    peak_gw = prior.typical_uj / (FWHM_PER_SIGMA * prior.sigma_fs)
    mixing = prior.mixing(time_fs)
    rough = peak_gw**2 / 2 * mixing @ torch.block_diag(*prior.roughness_covariance(time_fs)) @ mixing.T
    return torch.linalg.solve(torch.eye(len(precision)).to(precision) + precision @ rough, precision)


def _placements(prior: PulsePrior, time_fs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A grid of times, the ordered tuples of its points that the prior allows, and their log prior."""
    first, last = prior.window_fs
    sigma_fs = float(prior.log_sigma.min().exp())
    count = max(prior.pulses, int((last - first) / (STEP_SIGMAS * sigma_fs)) + 1)
    while comb(count, prior.pulses) > MAX_PLACEMENTS:
        count -= 1
    grid_fs = torch.linspace(first, last, count, dtype=torch.float64)
    placements = torch.combinations(torch.arange(count), prior.pulses)
    offset = grid_fs[placements] - prior.time_fs.cpu()
    distance = (offset @ torch.linalg.inv(prior.time_covariance.cpu()) * offset).sum(1)
    if prior.learned:
        kept = distance <= distance.min() + PRIOR_REACH_SIGMAS**2
    else:
        # Any closer, and a strong pulse would take two masks to fit its own shape.
        gap_fs = min(MIN_GAP_FWHMS * FWHM_PER_SIGMA * sigma_fs, (last - first) / prior.pulses)
        kept = (grid_fs[placements].diff(dim=1) >= gap_fs).all(1)
    log_prior = torch.log_softmax(-0.5 * distance[kept], dim=0)
    return grid_fs.to(time_fs), placements[kept].to(time_fs.device), log_prior.to(time_fs)
