"""Generalised least squares at one placement of the slots, for a batch: equation 6 of docs/method.md.

The modes grow with a pulse's energy. So a weak pulse is measured by a matched filter that leans on equation
S2, and a strong, spiky one by the plain integral of equation S1.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular
from torch.nn import functional

from ..common.template import SPREAD
from .linear import solve_factored
from .modes import principal_modes, slope
from .prior import PulsePrior, on_axis, shifted
from .reference import GaussianReference

PASSES = 2  # the modes' sizes and the excess S2 depend on the answer
FLAT = 100  # the width of the prior on an energy, in typical pulses
SLOT_ERROR = 0.5  # in pulse widths: how far the fit may move a slot from where the search put it
FAINTEST_MODE = 0.2  # the squared signal to noise, in a typical pulse, of a mode that is worth fitting


@dataclass(frozen=True, eq=False)
class Fit:
    """The posterior of each pulse's terms: its energy, then its modes, in the sigmas of their priors."""

    coefficients: Tensor  # (shots, P, terms)
    root: Tensor  # (shots, P terms, P terms): the lower factor of their information
    scales: Tensor  # (shots, P, terms): from a coefficient to the amplitude of its profile
    excess: Tensor  # (shots, P, 3, bins): what is out of proportion to the energy, about each slot
    design: Tensor  # (shots, P terms, 3 bins), whitened
    residual: Tensor  # (shots, 3 bins), whitened

    @property
    def energy_uj(self) -> Tensor:
        return self.coefficients[..., 0] * self.scales[..., 0]

    def scores(self, filters: Tensor) -> Tensor:
        """(shots, count): the residual under unit filters (shots, count, 3 bins), in its own sigmas.

        The fit takes up most of a change that looks like one of its modes, and as much of the noise.
        """
        absorbed = solve_triangular(self.root, (filters @ self.design.mT).mT, upper=False).square().sum(1)
        return (self.residual[:, None] @ filters.mT)[:, 0] / (1 - absorbed).clamp(min=1e-9).sqrt()

    def inverse_root(self) -> Tensor:
        """Its transpose times itself is the covariance."""
        return solve_triangular(self.root, torch.eye(self.root.shape[1]).to(self.root), upper=False)


class PulseFit:
    """Tables for slots at these `bins`. Without `lasing`, it fits the imprints alone."""

    def __init__(
        self, prior: PulsePrior, reference: GaussianReference, bins: Tensor, lasing: bool = True
    ) -> None:
        self.prior, self.whitening, self.lasing = prior, reference.whitening, lasing
        usual = (reference.template.time_fs - prior.slot_fs[:, None]).abs().argmin(1)
        rotation, ratios = principal_modes(prior.response_modes, self.whitening, usual)
        # Pulses that were not learned may be far stronger than the guess, and then every mode shows.
        shows = ratios * prior.typical_uj**2 * lasing > FAINTEST_MODE * prior.learned
        rotation = rotation[:, : int(shows.sum(1).max())]
        main = (rotation @ prior.response_modes.flatten(2)).unflatten(2, (3, len(prior.lag_fs)))
        # The first mode moves the whole slot, as the search knows only whole bins, and nothing of x(W).
        move_fs = SLOT_ERROR * prior.sigma_fs[:, None, None] * lasing
        moved, moved_imprint = (
            move_fs * slope(each, prior.step_fs) for each in (prior.response, prior.imprint)
        )
        self.modes, self.rotation = 1 + main.shape[1], functional.pad(rotation, (0, 0, 1, 0))
        self.profiles = torch.cat([prior.response[:, None], moved[:, None], main, prior.imprint_modes], dim=1)
        self.white, self.white_imprint, self.white_moved_imprint = (
            shifted(each, bins).flatten(-2) @ self.whitening
            for each in (self.profiles, prior.imprint, moved_imprint)
        )
        self.bins, self.own_gram = bins, self.white @ self.white.mT
        self.noise_uj, self.pulse = self.white[:, :, 0].square().sum(2).rsqrt(), torch.arange(prior.pulses)

    def __call__(
        self, residuals: Tensor, place: Tensor, energy_uj: Tensor, total_uj: Tensor | None = None
    ) -> Fit:
        """From these energies (shots, P), in a fixed number of passes: no shot waits for another.

        `total_uj` (shots, 2) measures each shot's energy, with its 1 sigma. Only calibration has one.
        """
        prior, of_pulse = self.prior, slice(1 + self.modes)
        imprints = self.white_imprint[place, self.pulse].sum(1)
        noise_uj = self.noise_uj[place, self.pulse]
        moved_uj = torch.hypot(energy_uj, noise_uj).copysign(energy_uj)
        design, gram = self._design(place, moved_uj)
        shape, s2 = (*place.shape, self.profiles.shape[1]), energy_uj[..., None] * prior.response[:, SPREAD]
        for _ in range(PASSES if self.lasing else 1):
            excess = (energy_uj * prior.log_strength(energy_uj))[..., None, None] * prior.reshaping
            s2_excess = s2 * (1 - prior.strength(s2) ** -prior.s2_exponent)
            excess[:, :, SPREAD] += s2_excess
            linear = (residuals - on_axis(excess, self.bins[place]).sum(1)).flatten(
                1
            ) @ self.whitening - imprints
            scales = linear.new_ones(shape)
            scales[..., of_pulse] = torch.hypot(energy_uj, noise_uj)[..., None]
            scales[..., 0], scales[..., 1] = FLAT * prior.typical_uj * self.lasing, moved_uj
            flat = scales.flatten(1)[..., None]
            information, evidence = flat * gram * flat.mT, flat * (linear[:, None] @ design.mT).mT
            information.diagonal(dim1=1, dim2=2).add_(1)
            if total_uj is not None:
                row = (scales * (torch.arange(shape[2]) == 0)).flatten(1)[..., None] / total_uj[:, 1:, None]
                information = information + row * row.mT
                evidence = evidence + row * (total_uj[:, :1] / total_uj[:, 1:])[..., None]
            root = cholesky_ex(information).L
            coefficients = solve_factored(root, evidence).view(shape)
            amplitudes = (coefficients * scales)[..., of_pulse]
            energy_uj = amplitudes[..., 0]
            s2 = torch.einsum("spt,ptb->spb", amplitudes, self.profiles[:, of_pulse, SPREAD]) + s2_excess
        design = design.mul_(flat)
        residual = linear - (coefficients.flatten(1)[:, None] @ design)[:, 0]
        return Fit(coefficients, root, scales, excess, design, residual)

    def _design(self, place: Tensor, moved_uj: Tensor) -> tuple[Tensor, Tensor]:
        """(shots, P terms, 3 bins), and its Gram matrix, of which each slot's own block is looked up."""
        (shots, pulses), terms = place.shape, self.profiles.shape[1]
        rows = (place * pulses + self.pulse).flatten()
        design = self.white.flatten(0, 1).index_select(0, rows).unflatten(0, place.shape)
        design[:, :, 1] += self.white_moved_imprint[place, self.pulse] / moved_uj[..., None]
        gram = design.new_empty(shots, pulses, terms, pulses, terms)
        for one in range(pulses):
            gram[:, one, :, one] = self.own_gram[:, one].index_select(0, place[:, one])
        for one, other in combinations(range(pulses), 2):
            gram[:, one, :, other] = block = design[:, one] @ design[:, other].mT
            gram[:, other, :, one] = block.mT
        moves, design, gram = design[:, :, 1], design.flatten(1, 2), gram.view(shots, pulses * terms, -1)
        gram[:, 1::terms] = products = moves @ design.mT
        gram[:, :, 1::terms] = products.mT
        return design, gram

    def lasing_profiles(self, fit: Fit) -> Tensor:
        """(shots, P, 3, bins): what each pulse adds, about its slot."""
        amplitudes = (fit.coefficients * fit.scales)[..., : 1 + self.modes]
        linear = torch.einsum("spt,ptcb->spcb", amplitudes, self.profiles[:, : 1 + self.modes])
        return linear + fit.excess
