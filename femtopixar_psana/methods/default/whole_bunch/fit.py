"""The posterior of a shot's power, given the law, its S1 and its place on the screen."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..lasing_mode import filling_of, in_weaker_end
from .law import Expansion, Law, Terms
from .mean_power import END_ERROR
from .reference import Seen, WholeReference, centred

RANGE_SIGMAS = 2.0  # of the strengths that the law was learned from; beyond, it is extrapolated
EXTRAPOLATION = 0.3  # its relative error for each factor of e in strength
UNKNOWN_LAW = 1.5  # the same for one that was not learned
DOUBLING = 0.08  # the relative error at which the variance of the scatter about it is taken to double
WEAKEST = 0.02  # in strength
UNSEEN = 3.0  # in strength: the scatter that an unlearned law allows with no added spread
WILD_SIGMAS = 5.0
UNKNOWN_TAILS = 0.4  # of the energy: if v goes as the loss squared, weak slices lose more than they show


@dataclass(frozen=True, eq=False)
class Profile:
    """A batch's posterior. Its covariance is never formed: see `WholeFit.variance`."""

    expansion: Expansion
    power_gw: Tensor  # (shots, bins)
    filling: Tensor  # (shots)
    size: Tensor  # (shots, 1): the factor on the law's scatter
    weights: Tensor  # (shots, bins): the inverse variances of the components of S1
    directions: Tensor  # (shots, 3, bins): the first two add to the covariance, and the last takes away
    residual: Tensor  # (shots, bins): those components about the law, in their sigmas
    scale_sigmas: Tensor  # (shots): by how much S1 exceeds the law, as far as that is not in doubt
    screen_sigmas: Tensor  # (shots): the screen's total less that of the images; 0 if there is none
    screen_sigma_uj: Tensor
    screen_share: (
        Tensor  # (shots): of that sigma's square, which is the screen's own noise; 0 if there is none
    )


class WholeFit:
    """S1 is turned into components that are independent at any strength, so a shot needs no solver."""

    def __init__(self, reference: WholeReference, law: Law) -> None:
        self.law, self.terms = law, Terms(reference.inpainter.reference.template)
        whitening = torch.linalg.inv(torch.linalg.cholesky(reference.covariance)).T
        self.ratios, rotation = torch.linalg.eigh(whitening.T @ (law.scatter + law.camera.diag()) @ whitening)
        self.components = whitening @ rotation
        self.shared = law.scatter @ self.components
        self.before = law.scatter + law.mean_covariance
        self.screen_noise_mev = reference.screen.noise_mev if reference.screen else torch.inf

    def __call__(self, seen: Seen) -> Profile:
        law, step_fs, current_ka = self.law, self.terms.template.step_fs, seen.current_ka
        expansion = self.terms(seen, law.typical_mev2)
        by_law, strength = expansion.power_gw(law), expansion.strength.abs().clamp(min=WEAKEST)
        filling = filling_of(expansion.added, expansion.current_ka).nan_to_num(0)
        beyond = (strength.log().abs() - RANGE_SIGMAS * law.strength_range).clamp(min=0)
        reshaped = ((filling[:, None] - law.filling).abs() - RANGE_SIGMAS * law.filling_range).clamp(min=0)
        doubt = (EXTRAPOLATION * beyond).hypot(reshaped) if law.learned else UNKNOWN_LAW + 0 * beyond
        size = strength**2 * (1 + (doubt / DOUBLING) ** 2) if law.learned else strength**2 + UNSEEN**2
        weights = 1 / (1 + size * self.ratios.clamp(min=0))

        shape = centred(by_law, current_ka) @ self.components
        residual = (seen.loss_gw - law.drift_gw) @ self.components - shape
        told, scale_variance = (weights * shape**2).sum(1, keepdim=True), law.scale_scatter**2 + doubt**2
        information = told + 1 / scale_variance
        scale = (weights * shape * residual).sum(1, keepdim=True) / information
        undoubted = 1 - doubt**2 / (1 / told + scale_variance)
        residual = residual - scale * shape
        of_residual, of_shape = size * weights * torch.stack([residual, shape]) @ self.shared.T
        power_gw = (1 + scale) * by_law + of_residual
        # S1 is blind to a loss that all slices share. An untried law is trusted as far as the ends are dark.
        end_share = (in_weaker_end(expansion.added, expansion.current_ka)[:, None] / strength).clamp(max=1)
        charge = current_ka.sum(1, keepdim=True)
        even_share = (END_ERROR * end_share).clamp(min=0 if law.learned else UNKNOWN_TAILS)
        even_mev = doubt.clamp(max=1) * even_share * power_gw.sum(1, keepdim=True) / charge
        added = torch.stack([(by_law - of_shape) * information.rsqrt(), even_mev * current_ka], dim=1)

        with_total = size * (law.scatter.sum(1) - size * weights * self.shared.sum(0) @ self.shared.T)
        with_total = step_fs * (with_total + (added * added.sum(2, keepdim=True)).sum(1))
        noise_uj = self.screen_noise_mev * step_fs * charge[:, 0]
        sigma_uj = (step_fs * with_total.sum(1) + noise_uj**2).sqrt()
        sigmas = (seen.total_uj - step_fs * power_gw.sum(1)) / sigma_uj
        pull = with_total / sigma_uj[:, None] * (sigmas.abs() < WILD_SIGMAS)[:, None]
        sigmas = sigmas.nan_to_num(0)
        return Profile(
            expansion,
            power_gw + pull * sigmas[:, None],
            filling,
            size,
            weights,
            torch.cat([added, pull[:, None]], dim=1),
            residual * weights.sqrt(),
            (scale * (information / (told * scale_variance)).sqrt() * undoubted)[:, 0],
            sigmas,
            sigma_uj,
            (noise_uj / sigma_uj + 0 * seen.total_uj).square().nan_to_num(0),
        )

    def variance(self, profile: Profile, filters: Tensor | None = None) -> Tensor:
        """(shots, count): of the power's sums under filters (shots, count, bins), or else of each bin."""
        scatter, weights = self.before, profile.size**2 * profile.weights
        if filters is None:
            before, removed, along = (
                scatter.diagonal(),
                weights @ self.shared.square().T,
                profile.directions,
            )
        else:
            before, along = (filters @ scatter * filters).sum(2), profile.directions @ filters.mT
            removed = ((filters @ self.shared).square() * weights[:, None]).sum(2)
        along = along.square()
        return (profile.size * before - removed + along[:, 0] + along[:, 1] - along[:, 2]).clamp(min=0)
