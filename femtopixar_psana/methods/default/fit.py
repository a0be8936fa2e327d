"""Generalised least squares at one placement of the slots, for a batch: equation 6 of docs/method.md.

The modes grow with a pulse's energy. So a weak pulse is measured by a matched filter that leans on equation
S2, and a strong, spiky one by the plain integral of equation S1.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular

from .linear import solve_factored
from .modes import principal_modes
from .prior import PulsePrior, shifted
from .reference import GaussianReference

FLAT = 100  # the width of the prior on an energy, in typical pulses
FAINTEST_MODE = 0.2  # the squared signal to noise, in a typical pulse, of a mode that is worth fitting


@dataclass(frozen=True, eq=False)
class Fit:
    """The posterior of each pulse's terms: its energy, then its modes, in the sigmas of their priors."""

    coefficients: Tensor  # (shots, P, terms)
    root: Tensor  # (shots, P terms, P terms): the lower factor of their information
    scales: Tensor  # (shots, P, terms): from a coefficient to the amplitude of its profile
    strength: Tensor  # (shots, P)
    design: Tensor  # (shots, P terms, 3 bins), whitened
    residual: Tensor  # (shots, 3 bins), whitened

    @property
    def energy_uj(self) -> Tensor:
        return self.coefficients[..., 0] * self.scales[..., 0]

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
        self.modes = int((ratios * prior.typical_uj**2 * lasing > FAINTEST_MODE).sum(1).max())
        self.rotation = rotation[:, : self.modes]
        main = (self.rotation @ prior.response_modes.flatten(2)).unflatten(2, (3, len(prior.lag_fs)))
        self.profiles = torch.cat([prior.response[:, None], main, prior.imprint_modes], dim=1)
        self.fixed = torch.stack([prior.imprint, prior.nonlinearity], dim=1)
        self.white, self.white_fixed = (
            shifted(each, bins).flatten(3) @ self.whitening for each in (self.profiles, self.fixed)
        )
        self.noise_uj, self.pulse = self.white[:, :, 0].square().sum(2).rsqrt(), torch.arange(prior.pulses)

    def __call__(
        self, residuals: Tensor, place: Tensor, energy_uj: Tensor, total_uj: Tensor | None = None
    ) -> Fit:
        """Two Gauss-Newton steps from these energies (shots, P), so no shot waits for another to converge.

        `total_uj` (shots, 2) is a measurement of each shot's energy and its 1 sigma. Only calibration has one.
        """
        imprint, nonlinearity = self.white_fixed[place, self.pulse].unbind(2)
        data, design = residuals.flatten(1) @ self.whitening - imprint.sum(1), self.white[place, self.pulse]
        prior, shape = self.prior, design.shape[:3]
        # The response depends on the energy, so its two parts are separate columns until a step joins them.
        columns = torch.cat([design.flatten(1, 2), nonlinearity], dim=1)
        gram, products = columns @ columns.mT, columns @ data[..., None]
        terms = torch.eye(shape[1] * shape[2]).to(data)
        energies = terms[:: shape[2]]
        for _ in range(2):
            scales = data.new_ones(shape)
            scales[..., 0] = FLAT * prior.typical_uj * self.lasing
            scales[..., 1 : 1 + self.modes] = torch.hypot(energy_uj, self.noise_uj[place, self.pulse])[
                ..., None
            ]
            strength, growth = (
                prior.strength(energy_uj),
                1 - 1 / (1 + energy_uj.clamp(min=0) / prior.typical_uj),
            )
            bent = energies.T * (strength + growth)[:, None]
            mixing = torch.cat([terms.expand(len(data), -1, -1), bent], dim=2) * scales.flatten(1)[..., None]
            offset = (growth * energy_uj)[..., None]
            information = mixing @ gram @ mixing.mT + terms
            evidence = mixing @ (products + gram[..., len(terms) :] @ offset)
            if total_uj is not None:
                row = (energies.sum(0) * scales.flatten(1) / total_uj[:, 1:])[..., None]
                information = information + row * row.mT
                evidence = evidence + row * (total_uj[:, :1] / total_uj[:, 1:])[..., None]
            root = cholesky_ex(information).L
            coefficients = solve_factored(root, evidence)
            energy_uj = coefficients.view(shape)[..., 0] * scales[..., 0]
        design[:, :, 0] += (strength + growth)[..., None] * nonlinearity
        design = design.mul_(scales[..., None]).flatten(1, 2)
        residual = data + (offset * nonlinearity).sum(1) - (coefficients.mT @ design)[:, 0]
        return Fit(coefficients.view(shape), root, scales, strength, design, residual)

    def lasing_profiles(self, fit: Fit) -> Tensor:
        """(shots, P, 3, bins): what each pulse adds, about its slot."""
        amplitudes = (fit.coefficients * fit.scales)[..., : 1 + self.modes]
        linear = torch.einsum("spt,ptcb->spcb", amplitudes, self.profiles[:, : 1 + self.modes])
        return linear + (fit.energy_uj * fit.strength)[..., None, None] * self.prior.nonlinearity
