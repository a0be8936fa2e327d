"""Learns the response, the exponent of S2, the imprint and the mean: equation 8 of docs/method.md.

It is one Newton step of a regression of the shots on their energies, with every mode integrated out.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import inf

import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn.functional import softshrink

from ...core.tensors import select
from ..common.curves import ROOT_TWO_PI, gaussian, unit_pulse
from ..common.template import CURRENT, LOSS, SPREAD
from .fit import Fit
from .linear import solve_factored
from .modes import in_channel, response_to, slope, without_energy
from .posterior import Inference, Posterior
from .prior import PulsePrior, shifted

# The priors on the profiles, as shares of a Gaussian response. Chosen on simulated beams.
SHAPE_SCATTER, CHANNEL_SCATTER, S2_SHAPE_SCATTER = 0.2, 0.15, 0.3
EXPONENT_SCATTER, MOST_EXPONENT = 0.3, 0.8
IMPRINT_SCATTER = 2.0  # of the deviations' rms
RESPONSE_REACH, IMPRINT_REACH = 2.0, 2.5  # in pulse widths
SHEAR_REACH = 4.0  # in the shifts by which shear moves a pulse's loss
GAP_SHARE = 0.25
ALIKE = 0.9  # the correlation between the reshapings of different pulses
HESSIAN_SHOTS = 48
DAMPING = 0.6  # since the Hessian comes from a sample


@dataclass(frozen=True, eq=False)
class Group:
    """Shots of one kind. `total_uj` is as in `PulseFit`."""

    inference: Inference
    posterior: Posterior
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
    bases = _bases(prior, response.mean(0), float(reference.template.spread_mev), imprint_rms)
    counts = torch.tensor([len(basis) for basis in bases])
    now = torch.cat(
        [
            _coefficients(prior.response - response, bases[0]),
            response.new_full((prior.pulses, 1), prior.s2_exponent / EXPONENT_SCATTER),
            _coefficients(prior.reshaping, bases[1][1:]),
            _coefficients(prior.imprint - imprint_mean, bases[2]),
        ],
        dim=1,
    )
    # All pulses share the exponent, and a factor that stands for the gas monitor's gain. Without a
    # monitor the energies absorb that factor, so it is held.
    gain, exponent = (torch.arange(now.shape[1]) == place for place in (0, len(bases[0])))
    with_strength = torch.arange(3).repeat_interleave(counts) == 1
    shared = torch.maximum(ALIKE * with_strength.to(now), (exponent | gain).to(now))
    # About a guess, whose S2 may be off by a factor, the change with strength cannot be linearised.
    free = ~(gain & all(group.total_uj is None for group in groups)) & (prior.learned | ~with_strength)
    each = torch.eye(prior.pulses).to(now)
    covariance = torch.kron(each, ((1 - shared) * free).diag())
    covariance = covariance + torch.kron(1 + 0 * each, (shared * free).diag())

    places = torch.cat([group.posterior.slot for group in groups]).unique()
    white = shifted(torch.cat(bases), places).flatten(2) @ reference.whitening
    designs = [_Design(group, white, places, counts) for group in groups]
    centre = designs[-1].mean() * (imprint_rms is not None)
    score = torch.stack([design.score(centre) for design in designs]).sum(0)
    hessians, of_means = zip(*(design.hessians(centre) for design in designs))
    hessian, start, one = torch.stack(hessians).sum(0), (now * ~gain).flatten(), torch.eye(len(score))
    damped = hessian / DAMPING
    posterior = torch.linalg.solve(covariance @ damped + one, covariance)
    new = _bounded(posterior @ (score + damped @ start), posterior, len(bases[0]))
    of_scales = designs[0].scale_changes(centre) * ~gain.repeat(prior.pulses)
    scale_covariance = of_scales @ torch.linalg.solve(covariance @ hessian + one, covariance @ of_scales.T)

    of_response, of_strength, of_imprint = new.view_as(now).split(counts.tolist(), dim=1)
    response = response + torch.tensordot(of_response, bases[0], dims=1)
    prior = replace(
        prior,
        response=response / (response[:, LOSS].sum(1) * prior.step_fs)[:, None, None],
        reshaping=torch.tensordot(of_strength[:, 1:], bases[1][1:], dims=1),
        scale_covariance=scale_covariance,
        s2_exponent=EXPONENT_SCATTER * float(of_strength[0, 0]),
    )
    if imprint_rms is None:
        return prior, 0 * reference.mean
    change = torch.linalg.solve(of_means[-1], designs[-1].mean_residual) - (new - start) @ centre
    imprint = imprint_mean + torch.tensordot(of_imprint, bases[2], dims=1)
    return replace(prior, imprint=imprint), reference.unwhitened(change[None])[0]


def _bounded(mean: Tensor, covariance: Tensor, exponent: int) -> Tensor:
    """The likeliest coefficients whose exponent of S2 is within its limits."""
    excess = softshrink(mean[exponent], MOST_EXPONENT / EXPONENT_SCATTER)
    return mean - excess * covariance[exponent] / covariance[exponent, exponent] if excess else mean


def _coefficients(profiles: Tensor, basis: Tensor) -> Tensor:
    return profiles.flatten(1) @ torch.linalg.pinv(basis.flatten(1), rtol=1e-9)


class _Design:
    """A group's design matrix, which is never held whole: `white` (places, basis, 3 bins) times weights."""

    def __init__(self, group: Group, white: Tensor, places: Tensor, counts: Tensor) -> None:
        self.group, self.white, self.place = group, white, torch.searchsorted(places, group.posterior.slot)
        energy_uj, prior = group.posterior.energy_uj, group.inference.fit.prior
        weights = torch.stack(
            [energy_uj, energy_uj * prior.log_strength(energy_uj), 1 + 0 * energy_uj], dim=2
        )
        self.weights = weights.repeat_interleave(counts, dim=2)
        self.shot_weight = group.posterior.weight
        self.residual = group.posterior.residual * self.shot_weight[:, None]
        self.mean_residual = self.residual.sum(0) / self.shot_weight.sum()
        # Strong pulses weigh most, and a sample without them would let the steps overshoot.
        leverage = self.shot_weight * (1 + (energy_uj / prior.typical_uj).pow(4).sum(1))
        leverage, order = (leverage / leverage.sum()).sort()
        drawn = torch.searchsorted(leverage.cumsum(0), (torch.arange(HESSIAN_SHOTS) + 0.5) / HESSIAN_SHOTS)
        self.rows = order[drawn]
        sample_weight = self.shot_weight[self.rows] / (HESSIAN_SHOTS * leverage[drawn])
        self.root_weight = sample_weight.sqrt()[:, None, None]
        self.sample = (white[self.place[self.rows]] * self.weights[self.rows, ..., None]).flatten(1, 2)

    def mean(self) -> Tensor:
        """(P basis, 3 bins)."""
        sums = [
            torch.zeros_like(self.white[..., 0]).index_add(0, place, weights * self.shot_weight[:, None])
            for place, weights in zip(self.place.T, self.weights.unbind(1))
        ]
        return (
            torch.einsum("pgq,gqd->pqd", torch.stack(sums), self.white).flatten(0, 1) / self.shot_weight.sum()
        )

    def score(self, centre: Tensor) -> Tensor:
        residual = self.residual
        own = residual.new_empty(self.weights.shape)
        for place in self.place.unique():
            shots, pulses = (self.place == place).nonzero(as_tuple=True)
            own[shots, pulses] = residual[shots] @ self.white[place].T
        return (own * self.weights).sum(0).flatten() - centre @ residual.sum(0)

    def hessians(self, centre: Tensor) -> tuple[Tensor, Tensor]:
        """Of the profiles for all shots, and of the mean for one."""
        total_uj, root_weight = self.group.total_uj, self.root_weight
        fit, terms = self._fit(None if total_uj is None else total_uj[self.rows])
        absorbing = solve_triangular(fit.root, terms, upper=False)
        design = (self.sample - centre) * root_weight
        absorbed, flat = (absorbing @ design.mT).flatten(0, 1), design.transpose(0, 1).flatten(1)
        absorbing = (absorbing * root_weight).flatten(0, 1) / root_weight.norm()
        return (
            flat @ flat.T - absorbed.T @ absorbed,
            torch.eye(absorbing.shape[1]) - DAMPING * absorbing.T @ absorbing,
        )

    def scale_changes(self, centre: Tensor) -> Tensor:
        """(P, P basis): the share of each pulse's energy that a basis function would add to it."""
        fit, terms = self._fit(None)
        filters = solve_factored(fit.root, terms)[:, :: fit.scales.shape[2]] * fit.scales[..., :1]
        energy_uj = fit.energy_uj[..., None] * self.root_weight
        changes_uj = filters @ (self.sample - centre).mT * self.root_weight
        return (energy_uj * changes_uj).sum(0) / energy_uj.square().sum(0)

    def _fit(self, total_uj: Tensor | None) -> tuple[Fit, Tensor]:
        """And its own design."""
        inference, sampled = self.group.inference, select(self.group.posterior, self.rows)
        residuals = sampled.deviations - inference.reference.mean
        fit = inference.fit(residuals, sampled.placement, sampled.energy_uj, total_uj)
        return fit, inference.fit.design(fit, sampled.placement)


def _bases(
    prior: PulsePrior, pulse: Tensor, spread_mev: float, imprint_rms: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """(functions, 3, bins) of 1 sigma each: for the response, its change with strength, and the imprint.

    The first of the response's is the gain, and the first of the next is the exponent of S2.
    """
    step_fs, sigma_fs = prior.step_fs, float(prior.sigma_fs.mean())
    s2_scale, shear = prior.s2_scale.mean(0, keepdim=True), prior.shear_fs_per_mev.mean(0, keepdim=True)
    sizes = pulse.new_tensor([1 / spread_mev, 1, float(s2_scale.abs())])
    shift = sigma_fs * slope(pulse, step_fs)
    widening = sigma_fs * slope(shift, step_fs)
    # A response that reached the next pulse could trade energy with it, and no shot would tell.
    gap_fs = min(prior.slot_fs.diff().tolist(), default=inf)
    reach_fs = min(RESPONSE_REACH * sigma_fs, max(GAP_SHARE * gap_fs, sigma_fs))
    # Only shear gives one channel a tail that the others lack. Free tails would leave the scale open.
    smeared_fs = sigma_fs + SHEAR_REACH * float((shear * s2_scale).abs())
    shapes, lone = (
        _smooth_functions(prior, each) / (ROOT_TWO_PI * sigma_fs) for each in (reach_fs, smeared_fs)
    )
    scales = torch.stack([in_channel(SPREAD, pulse[LOSS]), in_channel(CURRENT, shift[LOSS])]) * sizes[:, None]
    changes = S2_SHAPE_SCATTER * torch.stack([shift, widening])
    apart = [in_channel(channel, changes[:, channel]) for channel in (CURRENT, SPREAD)]
    physical, reshapings = (
        torch.cat([scales, *apart]),
        without_energy(torch.cat([changes, *apart]), pulse, step_fs),
    )
    response = [
        SHAPE_SCATTER * response_to(shapes[None], s2_scale, shear, step_fs)[0],
        physical,
        CHANNEL_SCATTER * _in_each_channel(lone, sizes),
    ]
    return (
        torch.cat([SHAPE_SCATTER * pulse[None], without_energy(torch.cat(response), pulse, step_fs)]),
        torch.cat([EXPONENT_SCATTER * in_channel(SPREAD, pulse[None, SPREAD]), reshapings]),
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
