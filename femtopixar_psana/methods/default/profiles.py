"""Learns the response, its nonlinearity, the imprint and the mean: equation 8 of docs/method.md.

It is one Newton step of a regression of the shots on their energies, with every mode integrated out.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from ...core.sampling import subsample
from ..common.curves import ROOT_TWO_PI, gaussian, unit_pulse
from ..common.template import CURRENT, LOSS, SPREAD
from .modes import in_channel, response_to, slope, without_energy
from .posterior import Inference, Posterior
from .prior import PulsePrior, shifted

# The priors on the profiles, as shares of a Gaussian response. Chosen on simulated beams.
SHAPE_SCATTER, CHANNEL_SCATTER, NONLINEARITY_SCATTER = 0.5, 0.03, 0.3
IMPRINT_SCATTER = 2.0  # of the deviations' rms
RESPONSE_REACH, IMPRINT_REACH = 1.5, 2.5  # in pulse widths
ALIKE = 0.98  # the correlation between the nonlinearities of different pulses
HESSIAN_SHOTS = 48
DAMPING = 0.8  # since the Hessian comes from a sample


@dataclass(frozen=True, eq=False)
class Group:
    """Shots of one kind. `energy_uj` (shots, P) are the regressors, and `total_uj` is as in `PulseFit`."""

    inference: Inference
    posterior: Posterior
    energy_uj: Tensor
    total_uj: Tensor | None = None


def updated_profiles(
    groups: list[Group], imprint_mean: Tensor, imprint_rms: Tensor | None
) -> tuple[PulsePrior, Tensor]:
    """The prior with new profiles, and the change of the reference's mean (3, bins).

    The last group fixes that mean. Without an `imprint_rms` (3), imprint and mean stay as they are.
    """
    prior, reference = groups[0].inference.fit.prior, groups[0].inference.reference
    response = response_to(
        unit_pulse(prior.lag_fs, prior.centroid_fs, prior.sigma_fs),
        prior.s2_scale,
        prior.shear_fs_per_mev,
        prior.step_fs,
    )
    means = response, 0 * response, imprint_mean
    bases = _bases(prior, response.mean(0), float(reference.template.spread_mev), imprint_rms)
    counts = torch.tensor([len(basis) for basis in bases])
    now = torch.cat(
        [
            (profile - mean).flatten(1) @ torch.linalg.pinv(basis.flatten(1), rtol=1e-9)
            for profile, mean, basis in zip((prior.response, prior.nonlinearity, prior.imprint), means, bases)
        ],
        dim=1,
    )
    # A gas monitor's gain is free, which is one more factor on all pulses. Elsewhere the energies absorb it.
    gained = any(group.total_uj is not None for group in groups)
    gain = torch.arange(now.shape[1]) == 0
    shared = gain + ALIKE * (torch.arange(3).repeat_interleave(counts) == 1)
    each = torch.eye(prior.pulses).to(now)
    covariance = torch.kron(each, (1 - shared).diag()) + torch.kron(
        each * 0 + 1, (shared * (gained | ~gain)).diag()
    )

    places = torch.cat([group.posterior.slot for group in groups]).unique()
    white = shifted(torch.cat(bases), places).flatten(2) @ reference.whitening
    designs = [_Design(group, white, places, counts) for group in groups]
    centre = designs[-1].mean() * (imprint_rms is not None)
    score = torch.stack([design.score(centre) for design in designs]).sum(0)
    hessians, of_means = zip(*(design.hessians(centre) for design in designs))
    hessian, start = sum(hessians) / DAMPING, (now * ~gain).flatten()
    new = torch.linalg.solve(
        covariance @ hessian + torch.eye(len(score)), covariance @ (score + hessian @ start)
    )

    response, nonlinearity, imprint = (
        mean + torch.tensordot(part, basis, dims=1)
        for mean, part, basis in zip(means, new.view_as(now).split(counts.tolist(), dim=1), bases)
    )
    energy = (response[:, LOSS].sum(1) * prior.step_fs)[:, None, None]
    nonlinearity = without_energy(nonlinearity / energy, response / energy, prior.step_fs)
    if imprint_rms is None:
        return replace(prior, response=response / energy, nonlinearity=nonlinearity), 0 * reference.mean
    change = torch.linalg.solve(of_means[-1], groups[-1].posterior.residual.mean(0)) - (new - start) @ centre
    updated = replace(prior, response=response / energy, nonlinearity=nonlinearity, imprint=imprint)
    return updated, reference.unwhitened(change[None])[0]


class _Design:
    """A group's design matrix, which is never held whole: `white` (places, basis, 3 bins) times weights."""

    def __init__(self, group: Group, white: Tensor, places: Tensor, counts: Tensor) -> None:
        self.group, self.white, self.place = group, white, torch.searchsorted(places, group.posterior.slot)
        energy_uj, prior = group.energy_uj, group.inference.fit.prior
        weights = torch.stack(
            [energy_uj, energy_uj * prior.strength(energy_uj), torch.ones_like(energy_uj)], dim=2
        )
        self.weights = weights.repeat_interleave(counts, dim=2)

    def mean(self) -> Tensor:
        """(P basis, 3 bins)."""
        sums = [
            torch.zeros_like(self.white[..., 0]).index_add(0, place, weights)
            for place, weights in zip(self.place.T, self.weights.unbind(1))
        ]
        return torch.einsum("pgq,gqd->pqd", torch.stack(sums), self.white).flatten(0, 1) / len(self.place)

    def score(self, centre: Tensor) -> Tensor:
        residual = self.group.posterior.residual
        products = (residual @ self.white.flatten(0, 1).T).view(len(residual), *self.white.shape[:2])
        own = products.gather(1, self.place[..., None].expand_as(self.weights))
        return (own * self.weights).sum(0).flatten() - centre @ residual.sum(0)

    def hessians(self, centre: Tensor) -> tuple[Tensor, Tensor]:
        """Of the profiles for all shots, and of the mean for one."""
        group, inference, posterior = self.group, self.group.inference, self.group.posterior
        rows = subsample(
            posterior.energy_uj.sum(1).argsort()[len(self.place) // (2 * HESSIAN_SHOTS) :], HESSIAN_SHOTS
        )
        fit = inference.fit(
            posterior.deviations[rows] - inference.reference.mean,
            torch.searchsorted(inference.search.bins, posterior.slot[rows]),
            posterior.energy_uj[rows],
            None if group.total_uj is None else group.total_uj[rows],
        )
        design = (self.white[self.place[rows]] * self.weights[rows, ..., None]).flatten(1, 2) - centre
        absorbing = solve_triangular(fit.root, fit.design, upper=False)
        absorbed, flat = (absorbing @ design.mT).flatten(0, 1), design.transpose(0, 1).flatten(1)
        absorbing = absorbing.flatten(0, 1)
        return (
            (flat @ flat.T - absorbed.T @ absorbed) * len(self.place) / len(rows),
            torch.eye(absorbing.shape[1]) - DAMPING * absorbing.T @ absorbing / len(rows),
        )


def _bases(
    prior: PulsePrior, pulse: Tensor, spread_mev: float, imprint_rms: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """(functions, 3, bins) for response, nonlinearity and imprint, each of 1 sigma. The first is the gain."""
    step_fs, sigma_fs = prior.step_fs, float(prior.sigma_fs.mean())
    s2_scale, shear = prior.s2_scale.mean(0, keepdim=True), prior.shear_fs_per_mev.mean(0, keepdim=True)
    sizes = pulse.new_tensor([1 / spread_mev, 1, float(s2_scale.abs())])
    shift = sigma_fs * slope(pulse, step_fs)
    widening = sigma_fs * slope(shift, step_fs)
    shapes = _smooth_functions(prior, RESPONSE_REACH * sigma_fs) / (ROOT_TWO_PI * sigma_fs)
    scales = torch.stack([in_channel(SPREAD, pulse[LOSS]), in_channel(CURRENT, shift[LOSS])]) * sizes[:, None]
    changes = NONLINEARITY_SCATTER * torch.stack([shift, widening])
    physical = torch.cat([scales, in_channel(SPREAD, changes[:, SPREAD])])
    response = [
        SHAPE_SCATTER * response_to(shapes[None], s2_scale, shear, step_fs)[0],
        physical,
        CHANNEL_SCATTER * _in_each_channel(shapes, sizes),
    ]
    return (
        torch.cat([SHAPE_SCATTER * pulse[None], without_energy(torch.cat(response), pulse, step_fs)]),
        without_energy(NONLINEARITY_SCATTER * torch.cat([physical, changes]), pulse, step_fs),
        _in_each_channel(
            _smooth_functions(prior, IMPRINT_REACH * sigma_fs),
            0 * sizes if imprint_rms is None else IMPRINT_SCATTER * imprint_rms,
        ),
    )


def _in_each_channel(functions: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([in_channel(channel, size * functions) for channel, size in enumerate(sizes)])


def _smooth_functions(prior: PulsePrior, reach_fs: float) -> Tensor:
    """(functions, bins): the principal components of a curve of unit height, as smooth as the pulses."""
    lag_fs = prior.lag_fs
    envelope = gaussian((lag_fs - prior.centroid_fs.mean()) / reach_fs)
    correlation = gaussian((lag_fs[:, None] - lag_fs) / (0.9 * prior.sigma_fs.mean()))
    values, vectors = torch.linalg.eigh(correlation * torch.outer(envelope, envelope))
    return (vectors * values.clamp(min=0).sqrt()).T[values > 1e-3 * values[-1]]
