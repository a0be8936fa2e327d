"""The mask search: scores every joint placement of the masks under the linear model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import comb

import torch
from torch import Tensor

from ...core.tensors import concatenate
from ..common.curves import FWHM_PER_SIGMA, unit_pulse
from ..common.template import CURRENT, LOSS, SPREAD, Template
from .fit import Expected, Gaussians
from .prior import PulsePrior
from .signature import tap_filters

MAX_PLACEMENTS = 30_000
PRIOR_REACH_SIGMAS = 4.5
HINT_SIGMAS = 3.5
# Allowing in full for spikes that may not be there would hide weak pulses. With a second mask, allowing too
# little would let a strong pulse's spikes take it.
LONE_TOLERANCE, UNLEARNED_TOLERANCE = 0.2, 0.3
STEP_SIGMAS = 0.4
SCORES_AT_ONCE, GPU_SCORES_AT_ONCE = 50_000, 4_000_000
MAX_HEAT_SCATTER = 0.7  # whatever its scale, lasing never narrows a slice
GAP_FWHMS = 1.6  # any closer, and a strong pulse of unknown shape would take two masks


@dataclass(frozen=True, eq=False)
class Placement:
    """The best placement for each shot, as (shots, pulses), and what those pulses add to the deviations.

    `doubt_uj` is how far other likely placements would change each energy, swapped labels included.
    `expected` are the pulse times that the shot's current alone suggests.
    """

    index: Tensor
    pulses: Gaussians
    doubt_uj: Tensor
    expected: Expected
    signal: Tensor


class MaskSearch:
    """Tables for one prior and noise model. All that depends on no shot is computed once."""

    def __init__(
        self, prior: PulsePrior, precision: Tensor, template: Template, gap_fwhms: float = GAP_FWHMS
    ) -> None:
        pulses, time_fs, self.mean_current_ka = prior.pulses, template.time_fs, template.current_ka
        self.grid_fs, self.placements, self.log_prior = _placements(prior, time_fs, gap_fwhms)
        count, self.log_sigma = len(self.grid_fs), prior.log_sigma
        # One template for each channel, pulse and grid point, as pulses may differ in width.
        shapes = unit_pulse(time_fs, self.grid_fs, prior.log_sigma.exp()[:, None])
        parts = time_fs.new_zeros(2, pulses, count, 3, len(time_fs))
        parts[0, :, :, LOSS], parts[0, :, :, SPREAD], parts[1, :, :, SPREAD] = shapes, -shapes, shapes
        self.templates = parts.flatten(0, 2).flatten(1) @ prior.mixing(template).T
        self.filters = _tolerant(precision, prior, template) @ self.templates.T
        self.used = self.placements.repeat(1, 2) + count * torch.arange(2 * pulses, device=time_fs.device)
        gram = (self.templates @ self.filters)[self.used[:, :, None], self.used[:, None, :]]
        # Energies of either sign are equally welcome, so noise is not mistaken for lasing on average.
        scatter = min(float(prior.heat_scatter + prior.roughness[SPREAD, 0] / 2), MAX_HEAT_SCATTER)
        tie = time_fs.new_tensor([[1, 1], [1, 1 + scatter**2]]) * prior.typical_uj**2
        information = gram + torch.kron(torch.linalg.inv(tie).contiguous(), torch.eye(pulses).to(gram))
        self.covariance = torch.linalg.inv(information)
        self.volume = 0.5 * torch.logdet(information)
        self.marks = tap_filters(time_fs, self.grid_fs, prior.sigma_fs) @ prior.signature
        self.times_fs = self.grid_fs[self.placements]
        self.time_products = (self.times_fs[:, :, None] * self.times_fs[:, None, :]).flatten(1)
        self.grid_step_fs, self.neighbours = (
            self.grid_fs[1] - self.grid_fs[0],
            _neighbours(self.placements, count),
        )
        self.least_covariance = torch.eye(pulses).to(gram) * self.grid_step_fs**2 / 6

    def __call__(self, deviations: Tensor, given_fs: Tensor | None = None) -> Placement:
        """With `given_fs` (shots, pulses), the placement nearest to those times is taken."""
        at_once = max(
            1, (SCORES_AT_ONCE if deviations.is_cpu else GPU_SCORES_AT_ONCE) // len(self.placements)
        )
        chunks = [slice(first, first + at_once) for first in range(0, len(deviations), at_once)]
        return concatenate(
            [self._place(deviations[c], None if given_fs is None else given_fs[c]) for c in chunks]
        )

    def reweighed(self, placement: Placement, deviations: Tensor) -> Placement:
        """The same placement, with the energies that these deviations give."""
        responses = (deviations.flatten(1) @ self.filters).gather(1, self.used[placement.index])
        loss_uj, heat_uj = (self.covariance[placement.index] @ responses[..., None])[..., 0].chunk(2, dim=1)
        return replace(placement, pulses=replace(placement.pulses, loss_uj=loss_uj, heat_uj=heat_uj))

    def drawn_times(self, deviations: Tensor) -> Tensor:
        """Random pulse times, as likely as each shot's current makes them."""
        return self.times_fs[torch.multinomial(_shares(self._log_prior(deviations)).T, 1)[:, 0]]

    def _log_prior(self, deviations: Tensor) -> Tensor:
        """(placements, shots)."""
        marks = self.marks.T @ (deviations[:, CURRENT] + self.mean_current_ka).T
        return self.log_prior[:, None] + marks[self.placements].sum(1)

    def _place(self, deviations: Tensor, given_fs: Tensor | None) -> Placement:
        shots, pulses = len(deviations), self.placements.shape[1]
        log_prior = (
            self._log_prior(deviations) if given_fs is None else -1e6 * torch.cdist(self.times_fs, given_fs)
        )
        responses = (self.filters.T @ deviations.flatten(1).T)[self.used]
        amplitudes = self.covariance @ responses
        evidence = 0.5 * (amplitudes * responses).sum(1) + log_prior - self.volume[:, None]
        best = evidence.argmax(dim=0)
        winner = amplitudes[best, :, torch.arange(shots, device=best.device)]
        change = (amplitudes[:, :pulses] - winner.T[:pulses]).square()
        chances = _shares(log_prior).T
        expected_fs = chances @ self.times_fs
        products = (chances @ self.time_products).view(shots, pulses, pulses)
        return Placement(
            index=best,
            pulses=Gaussians(
                winner[:, :pulses],
                winner[:, pulses:],
                self._peak_fs(evidence, best),
                self.log_sigma.expand(shots, -1),
            ),
            doubt_uj=(_shares(evidence)[:, None] * change).sum(0).sqrt().T,
            expected=Expected(
                expected_fs, products - expected_fs[:, :, None] * expected_fs[:, None] + self.least_covariance
            ),
            signal=(winner[:, None] @ self.templates[self.used[best]]).view_as(deviations),
        )

    def _peak_fs(self, evidence: Tensor, best: Tensor) -> Tensor:
        """The top of a parabola through the neighbours, lest a result jump between grid points."""
        around = evidence.T.gather(1, self.neighbours[best].flatten(1)).unflatten(1, (2, -1))
        before, after = (evidence.amax(0)[:, None, None] - around).unbind(1)
        steps = (0.5 * (before - after) / (before + after)).nan_to_num(0)  # a mask must land somewhere
        on_edge = (self.neighbours[best] == best[:, None, None]).any(1)
        return self.times_fs[best] + self.grid_step_fs * steps * ~on_edge


def _neighbours(placements: Tensor, count: int) -> Tensor:
    """(placements, 2, pulses): that with one pulse a step earlier or later, or itself if there is none."""
    places = (count + 1) ** torch.arange(placements.shape[1], device=placements.device).flip(0)
    keys = (placements * places).sum(1)  # they ascend
    wanted = keys[:, None, None] + torch.stack([-places, places])
    found = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
    return torch.where(keys[found] == wanted, found, torch.searchsorted(keys, keys)[:, None, None])


def _shares(log_odds: Tensor) -> Tensor:
    odds = (log_odds - log_odds.amax(0)).clamp(min=-60).exp()
    return odds / odds.sum(0)


def _tolerant(precision: Tensor, prior: PulsePrior, template: Template) -> Tensor:
    """The noise model with a typical pulse's roughness added, lest its spikes pass for more pulses."""
    tolerance = UNLEARNED_TOLERANCE if prior.pulses > 1 else LONE_TOLERANCE
    peak_gw = prior.peak_gw * (1 if prior.learned else tolerance)
    mixing = prior.mixing(template)
    rough = (
        peak_gw**2 / 2 * mixing @ torch.block_diag(*prior.roughness_covariance(template.time_fs)) @ mixing.T
    )
    return torch.linalg.solve(torch.eye(len(precision)).to(precision) + precision @ rough, precision)


def _placements(prior: PulsePrior, time_fs: Tensor, gap_fwhms: float) -> tuple[Tensor, Tensor, Tensor]:
    """A grid of times, the ordered tuples of its points that the prior allows, and their log prior."""
    first, last = prior.window_fs
    sigma_fs = float(prior.log_sigma.min().exp())
    count = max(prior.pulses + 1, int((last - first) / (STEP_SIGMAS * sigma_fs)) + 1)
    while comb(count, prior.pulses) > MAX_PLACEMENTS:
        count -= 1
    grid_fs = torch.linspace(first, last, count, dtype=torch.float64)
    placements = torch.combinations(torch.arange(count), prior.pulses)
    offset = grid_fs[placements] - prior.time_fs.cpu()
    if prior.learned:
        distance = (offset @ torch.linalg.inv(prior.time_covariance.cpu()) * offset).sum(1)
        kept = distance <= distance.min() + PRIOR_REACH_SIGMAS**2
    else:
        # The times are a hint at most: a clear pulse is found anywhere.
        distance = (offset**2 / prior.time_covariance.cpu().diagonal()).clamp(max=HINT_SIGMAS**2).sum(1)
        gap_fs = min(gap_fwhms * FWHM_PER_SIGMA * sigma_fs, (last - first) / prior.pulses)
        kept = (grid_fs[placements].diff(dim=1) >= gap_fs).all(1)
    log_prior = torch.log_softmax(-0.5 * distance[kept], dim=0)
    return grid_fs.to(time_fs), placements[kept].to(time_fs.device), log_prior.to(time_fs)
