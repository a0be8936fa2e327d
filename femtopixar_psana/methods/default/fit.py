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
from .prior import PulsePrior, about_slots, on_axis, shifted
from .reference import GaussianReference
from .search import tabulated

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
    residual: Tensor  # (shots, 3, bins)
    scores: Tensor  # (shots, P, probes): the residual under each probe, in its own sigmas

    @property
    def energy_uj(self) -> Tensor:
        return self.coefficients[..., 0] * self.scales[..., 0]

    def inverse_root(self) -> Tensor:
        """Its transpose times itself is the covariance."""
        return solve_triangular(self.root, torch.eye(self.root.shape[1]).to(self.root), upper=False)


class PulseFit:
    """Tables for slots at these `bins`. Without `lasing`, it fits the imprints alone.

    `places` (placements, P) are the joint placements that it will meet, as indexes into `bins`.
    `probes` (P, count, 3, bins) are changes of a pulse that are looked for, but not fitted.
    """

    def __init__(
        self,
        prior: PulsePrior,
        reference: GaussianReference,
        bins: Tensor,
        places: Tensor,
        lasing: bool = True,
        probes: Tensor | None = None,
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
        # The fitted terms; the imprint's move, which goes with that of the pulse; and the probes.
        self.terms = self.profiles.shape[1]
        self.basis = torch.cat(
            [self.profiles, moved_imprint[:, None], *([] if probes is None else [probes])], 1
        )
        self.white = shifted(self.basis, bins).flatten(-2) @ self.whitening
        self.imprints, self.precision = shifted(prior.imprint, bins), reference.precision
        self.bins, self.places, self.own_gram = bins, places, self.white @ self.white.mT
        self.noise_uj, self.pulse = self.own_gram[:, :, 0, 0].rsqrt(), torch.arange(prior.pulses)
        self.grams = tabulated(self._grams, places)

    def __call__(
        self, residuals: Tensor, placement: Tensor, energy_uj: Tensor, total_uj: Tensor | None = None
    ) -> Fit:
        """At these `places` (shots), from these energies (shots, P), in a fixed number of passes.

        `total_uj` (shots, 2) measures each shot's energy, with its 1 sigma. Only calibration has one.
        """
        prior, of_pulse, terms, place = self.prior, slice(1 + self.modes), self.terms, self.places[placement]
        slot, noise_uj = self.bins[place], self.noise_uj[place, self.pulse]
        residuals = residuals - self.imprints[place, self.pulse].sum(1)
        moved_uj = torch.hypot(energy_uj, noise_uj).copysign(energy_uj)
        gram = self._grams(place) if self.grams is None else self.grams.index_select(0, placement)
        gram[:, :, 1] += gram[:, :, terms] / moved_uj[..., None, None]
        gram[..., 1] += gram[..., terms] / moved_uj[:, None, None]
        shape, s2 = (*place.shape, terms), energy_uj[..., None] * prior.response[:, SPREAD]
        for _ in range(PASSES if self.lasing else 1):
            excess = (energy_uj * prior.log_strength(energy_uj))[..., None, None] * prior.reshaping
            s2_excess = s2 * (1 - prior.strength(s2) ** -prior.s2_exponent)
            excess[:, :, SPREAD] += s2_excess
            linear = residuals - on_axis(excess, slot).sum(1)
            weighted = about_slots((linear.flatten(1) @ self.precision).view_as(linear), slot)
            responses = per_pulse(weighted.flatten(2), self.basis.flatten(2).mT)
            responses[..., 1] += responses[..., terms] / moved_uj
            scales = linear.new_ones(shape)
            scales[..., of_pulse] = torch.hypot(energy_uj, noise_uj)[..., None]
            scales[..., 0], scales[..., 1] = FLAT * prior.typical_uj * self.lasing, moved_uj
            flat = scales.flatten(1)[..., None]
            information = (gram[:, :, :terms, :, :terms] * scales[:, None, None]).flatten(3).flatten(1, 2)
            information.mul_(flat).diagonal(dim1=1, dim2=2).add_(1)
            evidence = (responses[..., :terms] * scales).flatten(1)[..., None]
            if total_uj is not None:
                row = (scales * (torch.arange(shape[2]) == 0)).flatten(1)[..., None] / total_uj[:, 1:, None]
                information = information + row * row.mT
                evidence = evidence + row * (total_uj[:, :1] / total_uj[:, 1:])[..., None]
            root = cholesky_ex(information).L
            coefficients = solve_factored(root, evidence).view(shape)
            amplitudes = (coefficients * scales)[..., of_pulse]
            energy_uj = amplitudes[..., 0]
            s2 = per_pulse(amplitudes, self.profiles[:, of_pulse, SPREAD]) + s2_excess
        # The fit takes up most of a change that looks like one of its modes, and as much of the noise.
        probed = (gram[:, :, terms + 1 :, :, :terms] * scales[:, None, None]).flatten(3).flatten(1, 2)
        left = responses[..., terms + 1 :].flatten(1) - (probed * coefficients.flatten(1)[:, None]).sum(2)
        whole = self.own_gram.diagonal(dim1=2, dim2=3)[place, self.pulse, terms + 1 :].flatten(1)
        absorbed = solve_triangular(root, probed.mT, upper=False).square().sum(1)
        scores = left / (whole - absorbed).clamp(min=1e-9 * whole + 1e-300).sqrt()
        residual = linear - self.fitted(coefficients, scales, slot)
        return Fit(coefficients, root, scales, excess, residual, scores.view(*place.shape, -1))

    def fitted(self, coefficients: Tensor, scales: Tensor, slot: Tensor) -> Tensor:
        """(shots, 3, bins): what these coefficients add at these bins (shots, P)."""
        amplitudes = torch.cat([coefficients * scales, coefficients[..., 1:2]], dim=2)
        profiles = per_pulse(amplitudes, self.basis[:, : self.terms + 1].flatten(2))
        return on_axis(profiles.unflatten(2, (3, -1)), slot).sum(1)

    def design(self, fit: Fit, placement: Tensor) -> Tensor:
        """(shots, P terms, 3 bins): what each coefficient adds, whitened."""
        white = self.white[self.places[placement], self.pulse]
        design = white[:, :, : self.terms] * fit.scales[..., None]
        design[:, :, 1] += white[:, :, self.terms]
        return design.flatten(1, 2)

    def _grams(self, place: Tensor) -> Tensor:
        """(shots, P, basis, P, basis), of which each slot's own block is looked up."""
        (shots, pulses), size = place.shape, self.basis.shape[1]
        white = [self.white[:, one].index_select(0, place[:, one]) for one in range(pulses * (pulses > 1))]
        gram = self.white.new_empty(shots, pulses, size, pulses, size)
        for one in range(pulses):
            gram[:, one, :, one] = self.own_gram[:, one].index_select(0, place[:, one])
        for one, other in combinations(range(pulses), 2):
            gram[:, one, :, other] = block = white[one] @ white[other].mT
            gram[:, other, :, one] = block.mT
        return gram

    def lasing_profiles(self, fit: Fit) -> Tensor:
        """(shots, P, 3, bins): what each pulse adds, about its slot."""
        amplitudes = (fit.coefficients * fit.scales)[..., : 1 + self.modes]
        return (
            per_pulse(amplitudes, self.profiles[:, : 1 + self.modes].flatten(2)).unflatten(2, (3, -1))
            + fit.excess
        )


def per_pulse(rows: Tensor, matrices: Tensor) -> Tensor:
    """(shots, P, m) times (P, m, n)."""
    return (rows.transpose(0, 1) @ matrices).transpose(0, 1)
