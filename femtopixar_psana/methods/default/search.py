"""The mask search: the posterior over every joint placement of the slots, equation 5 of docs/method.md."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ...core.tensors import concatenate
from ..common.curves import gaussian
from ..common.template import CURRENT, LOSS
from .modes import principal_modes
from .prior import PulsePrior, shifted
from .reference import GaussianReference

MAX_PLACEMENTS = 6000
MOST_TABLE_BYTES, TABLE_ROWS = 48 << 20, 16
SEARCH_MODES = 3
CHANCE_SIGMAS = 3.0
# Without a lasing run shape and place are guesses, so the errors give other placements more of a chance.
UNKNOWN_TEMPERATURE = 2.0
REACH_SIGMAS = 4.5
HINT_SIGMAS = 3.5  # times that were not learned weigh no more than this, so a clear pulse is found anywhere
UNKNOWN_GAP = 3.5  # in pulse widths; any closer, and a strong pulse of unknown shape would take two masks
SCORES_AT_ONCE, GPU_SCORES_AT_ONCE = 50_000, 4_000_000


@dataclass(frozen=True, eq=False)
class Placement:
    """One for each shot. After `index`, the next four are (shots, P)."""

    index: Tensor  # into `MaskSearch.places`
    place: Tensor  # an index into `MaskSearch.bins`
    energy_uj: Tensor
    energy_variance: Tensor  # that other placements add, swapped labels included
    time_variance: Tensor
    signal: Tensor  # (shots, 3, bins): what the slots add
    evidence: Tensor  # (shots): the log odds against a shot without slots


class MaskSearch:
    """Tables for one prior and reference. Without `lasing`, it places the imprints alone.

    It fits the energies and the modes that show most. If `tolerant`, the other modes count as noise.
    """

    def __init__(
        self, prior: PulsePrior, reference: GaussianReference, lasing: bool = True, tolerant: bool = True
    ) -> None:
        time_fs, pulses = reference.template.time_fs, prior.pulses
        slots, self.log_prior = _placements(prior, time_fs)
        self.bins, self.places = slots.unique(return_inverse=True)
        self.times_fs, self.size_uj = time_fs[slots], prior.typical_uj * lasing
        modes = torch.cat([self.size_uj * prior.response_modes, prior.imprint_modes], dim=1)
        rotation, _ = principal_modes(modes, reference.whitening, slots[self.log_prior.argmax()])
        main, rest = (rotation @ modes.flatten(2)).unflatten(2, (3, -1)).tensor_split([SEARCH_MODES], dim=1)
        precision = self._with_modes(reference, prior, rest) if tolerant and lasing else reference.precision

        terms = torch.cat([prior.imprint[:, None], self.size_uj * prior.response[:, None], main], dim=1)
        self.profiles = shifted(terms, self.bins).flatten(3).flatten(0, 2)
        self.filters = precision @ self.profiles.T
        gram = self.profiles @ self.filters
        weights = shifted(prior.current_weights, self.bins)
        self.filters.view(3, len(time_fs), len(self.bins), pulses, -1)[CURRENT, ..., 0] += weights.T[
            ..., None
        ]
        count = terms.shape[1]
        first_rows = (self.places * pulses + torch.arange(pulses)) * count
        self.rows = (first_rows[:, None] + torch.arange(count)[:, None]).flatten(
            1
        )  # imprints, energies, modes
        gram = gram[self.rows[:, :, None], self.rows[:, None, :]]
        # Energies of either sign are equally likely, so noise is not mistaken for lasing on average.
        information = gram[:, pulses:, pulses:] + torch.eye(gram.shape[1] - pulses)
        self.covariance = torch.linalg.inv(information)
        self.from_imprints = gram[:, pulses:, :pulses].sum(2, keepdim=True)
        self.constant = (weights @ reference.template.current_ka)[self.places].sum(1) - 0.5 * (
            gram[:, :pulses, :pulses].sum((1, 2)) + torch.logdet(information)
        )
        lag_fs = prior.lag_fs - prior.centroid_fs[:, None, None]
        self.temperature = 1.0 if prior.learned else UNKNOWN_TEMPERATURE
        self.tempered_prior = (self.log_prior / self.temperature).log_softmax(0)
        self.first_moments = (main[:, :, LOSS] * lag_fs).sum(2).T[..., None] * prior.step_fs
        self.noise_uj2 = self.covariance.diagonal(dim1=1, dim2=2)[:, :pulses, None] * prior.typical_uj**2

    def __call__(self, residuals: Tensor, given_fs: Tensor | None = None, draw: bool = False) -> Placement:
        """For residuals (shots, 3, bins): the likeliest placement, one drawn from the posterior, or that
        nearest to `given_fs` (shots, P)."""
        size = max(1, (SCORES_AT_ONCE if residuals.is_cpu else GPU_SCORES_AT_ONCE) // len(self.places))
        chunks = [slice(first, first + size) for first in range(0, len(residuals), size)]
        return concatenate(
            [self._place(residuals[c], None if given_fs is None else given_fs[c], draw) for c in chunks]
        )

    def _place(self, residuals: Tensor, given_fs: Tensor | None, draw: bool) -> Placement:
        pulses, shots = self.places.shape[1], torch.arange(len(residuals), device=residuals.device)
        responses = (self.filters.T @ residuals.flatten(1).T)[self.rows]
        free = responses[:, pulses:] - self.from_imprints
        amplitudes = self.covariance @ free
        log_odds = responses[:, :pulses].sum(1) + 0.5 * (amplitudes * free).sum(1)
        # No pulse gives energy back, so beyond chance a negative one speaks for no placement.
        negative = (self.size_uj * amplitudes[:, :pulses]).clamp(max=0).square() / self.noise_uj2
        log_odds = log_odds - 0.5 * (negative - CHANCE_SIGMAS**2).clamp(min=0).sum(1)
        if given_fs is not None:
            log_odds = -1e6 * torch.cdist(self.times_fs, given_fs)
        best = (log_odds + (self.constant + self.log_prior)[:, None]).argmax(0)
        log_odds = log_odds / self.temperature + (self.constant + self.tempered_prior)[:, None]
        top = log_odds.amax(0)
        odds = (log_odds - top).clamp(min=-60).exp()
        chance = odds / odds.sum(0)
        if draw:
            best = torch.multinomial(chance.T.nan_to_num(1), 1)[:, 0]
        energy_uj = self.size_uj * amplitudes[:, :pulses]
        moment = (amplitudes[:, pulses:].unflatten(1, (-1, pulses)) * self.first_moments).sum(1)
        time_fs = self.times_fs[..., None] + moment * energy_uj / (energy_uj**2 + self.noise_uj2)
        energy_variance, time_variance = (
            (chance[:, None] * (each - each[best, :, shots].T).square()).sum(0).T
            for each in (energy_uj, time_fs)
        )
        chosen = functional.pad(amplitudes[best, :, shots], (pulses, 0), value=1.0)
        return Placement(
            best,
            self.places[best],
            energy_uj[best, :, shots],
            energy_variance,
            time_variance,
            (chosen[:, None] @ self.profiles[self.rows[best]]).view_as(residuals),
            top + odds.sum(0).log(),
        )

    def _with_modes(self, reference: GaussianReference, prior: PulsePrior, modes: Tensor) -> Tensor:
        """The precision with these modes added as noise, at a pulse's strength wherever slots are likely."""
        times_fs, added = reference.template.time_fs[self.bins], []
        for own, places, sigma_fs in zip(modes, self.places.T, prior.sigma_fs):
            chance = torch.zeros_like(times_fs).index_add(0, places, self.log_prior.exp())
            weight = chance / (gaussian((times_fs[:, None] - times_fs) / sigma_fs) @ chance).max()
            placed = shifted(own, self.bins[chance > 0]).flatten(2) * weight[chance > 0, None, None].sqrt()
            added.append(placed.flatten(0, 1))
        flat, whitening = torch.cat(added), reference.whitening
        white = whitening.T @ (flat.T @ flat) @ whitening + torch.eye(len(whitening))
        return whitening @ torch.cholesky_solve(whitening.T, torch.linalg.cholesky(white))


def tabulated(compute: Callable[[Tensor], Tensor], keys: Tensor) -> Tensor | None:
    """For all placements, each given by a row of `keys`. None if there are too many to hold."""
    if len(keys) * compute(keys[:1]).nbytes > MOST_TABLE_BYTES:
        return None
    return torch.cat([compute(chunk) for chunk in keys.split(TABLE_ROWS)])


def _placements(prior: PulsePrior, time_fs: Tensor) -> tuple[Tensor, Tensor]:
    """The slots' bins (placements, P) that the prior allows, on a grid as fine as their count permits."""
    (first, last), width_fs = prior.window_fs, float(prior.sigma_fs.min())
    inside = ((time_fs - (first + last) / 2).abs() <= (last - first + prior.step_fs) / 2).nonzero()
    gap_fs = min(width_fs * (1 if prior.learned else UNKNOWN_GAP), (last - first) / (2 * prior.pulses))
    whitening = torch.linalg.inv(torch.linalg.cholesky(prior.slot_covariance))
    stride = 1 if prior.learned else max(1, int(width_fs / prior.step_fs / 2))
    while True:
        grid, slots = inside[::stride], inside[:1, :0]
        for count in range(1, prior.pulses + 1):
            slots = torch.cat([slots.repeat_interleave(len(grid), dim=0), grid.repeat(len(slots), 1)], dim=1)
            room_fs = (prior.pulses - count) * (gap_fs + stride * prior.step_fs)
            apart = (time_fs[slots].diff(dim=1) >= gap_fs).all(1)
            slots = slots[
                apart & (time_fs[slots[:, -1]] <= max(time_fs[grid[-1]] - room_fs, time_fs[grid[0]]))
            ]
            squares = ((time_fs[slots] - prior.slot_fs[:count]) @ whitening[:count, :count].T).square()
            distance = (squares if prior.learned else squares.clamp(max=HINT_SIGMAS**2)).sum(1)
            kept = (distance <= distance.min() + REACH_SIGMAS**2) | (not prior.learned)
            slots, distance = slots[kept], distance[kept]
            if len(slots) > MAX_PLACEMENTS:
                break
        else:
            return slots, torch.log_softmax(-0.5 * distance, dim=0)
        stride += 1
