"""A Gaussian for each pulse, fitted to a whole batch at once.

The fit is generalised least squares under the lasing-off noise model, so it counts a pulse's
tails and discounts microbunching. Within each mask the pulse may depart from its Gaussian, in
proportion to its energy. A weak pulse is thus measured by a matched filter, and a strong, spiky
one by the plain integral of equation S1.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import log

import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular

from ..reference.linear import amplitude_noise
from ..reference.template import HEAT, LOSS, Template
from .prior import ENVELOPE_SIGMAS, PulsePrior, unit_pulse
from .search import Placement

AMPLITUDE, TIME, WIDTH, EXTRA_HEAT = range(4)
STEPS = 3
MAX_WIDTH_STEP = 0.4
WIDTH_RANGE = log(3)
REACH_SIGMAS = 5


@dataclass(frozen=True, eq=False)
class Gaussians:
    """Each is (shots, pulses). `heat_uj` is the amplitude that HEAT alone would give."""

    loss_uj: Tensor
    heat_uj: Tensor
    time_fs: Tensor
    log_sigma: Tensor


@dataclass(frozen=True, eq=False)
class Fit:
    """The posterior of a batch. `covariance` is of the Gaussians, as (shots, 4, pulses, 4, pulses).

    Energies and `centroid_fs` include the roughness. `power_err_gw` is on the bins that were asked for.
    """

    gaussians: Gaussians
    covariance: Tensor
    energy_uj: Tensor
    heat_energy_uj: Tensor
    energy_covariance: Tensor
    centroid_fs: Tensor
    power_err_gw: Tensor
    signal: Tensor  # what the pulses add to the deviations
    evidence: Tensor  # log odds against no lasing

    @property
    def energy_err_uj(self) -> Tensor:
        return self.energy_covariance.diagonal(dim1=1, dim2=2).sqrt()


class PulseFit:
    """Gauss-Newton with a fixed number of steps: no shot's result hangs on another's convergence.

    It works on a pulse's three parts (see `PulsePrior.mixing`), on the bins near the window.
    """

    def __init__(self, prior: PulsePrior, precision: Tensor, template: Template) -> None:
        self.prior, self.step_fs, time_fs = prior, template.step_fs, template.time_fs
        reach_fs = max(REACH_SIGMAS * prior.sigma_fs, prior.mask_bins * self.step_fs / 2) + self.step_fs
        limits = time_fs.new_tensor([prior.window_fs[0] - reach_fs, prior.window_fs[1] + reach_fs])
        self.near = slice(*torch.searchsorted(time_fs, limits).tolist())
        self.time_fs = time_fs[self.near]
        self.mask_bins = min(prior.mask_bins, len(self.time_fs))
        self.mixing = prior.mixing(template).view(-1, 3, len(time_fs))[..., self.near].flatten(1)
        self.filters = precision @ self.mixing
        self.precision = self.mixing.T @ self.filters

        self.noise_uj = amplitude_noise(
            unit_pulse(time_fs, prior.time_fs, prior.log_sigma.exp()), LOSS, precision
        )
        each = torch.eye(prior.pulses).to(time_fs)
        self.information = torch.block_diag(
            each / (100 * prior.typical_uj) ** 2,
            each,  # for the times; each shot brings its own
            each / prior.log_sigma_scatter**2,
            each / prior.heat_scatter**2,
        )
        parts = torch.linalg.inv(prior.roughness_covariance(time_fs[: self.mask_bins]))
        self.rough_information = torch.block_diag(*(part for part in parts for _ in range(prior.pulses)))
        self.log_normaliser = 0.5 * prior.pulses * torch.logdet(parts).sum()

    def __call__(
        self,
        deviations: Tensor,
        placement: Placement,
        bins: Tensor | None = None,
        start: Gaussians | None = None,
    ) -> Fit:
        """`bins` are where the power's error is wanted. From the `start` of an earlier fit, one step is enough."""
        steps = 1 if start else STEPS
        log_sigma = self.prior.log_sigma.expand_as(placement.time_fs)
        start = start or Gaussians(placement.loss_uj, placement.heat_uj, placement.time_fs, log_sigma)
        shots, pulses = start.time_fs.shape
        information, times = self.information.repeat(shots, 1, 1), slice(TIME * pulses, WIDTH * pulses)
        information[:, times, times] = torch.linalg.inv_ex(placement.expected_covariance).inverse
        responses = deviations.flatten(1) @ self.filters
        size_uj = torch.hypot(start.loss_uj, self.noise_uj)
        where, envelope = self._masks(start, size_uj)
        # The roughness is integrated out once; each step then solves for the Gaussians alone.
        rough = self.precision.take(where[:, :, None] * len(self.precision) + where[:, None, :])
        rough = torch.addcmul(self.rough_information, rough, envelope[:, :, None] * envelope[:, None, :])
        root = cholesky_ex(rough).L
        bins = where[:, :0] if bins is None else (bins - self.near.start).clamp(0, len(self.time_fs) - 1)
        power_at = bins + LOSS * len(self.time_fs)
        wanted = self._wanted(where, power_at) * envelope[..., None]
        fixed = torch.cat([(responses.gather(1, where) * envelope)[..., None], wanted], dim=2)
        seen, wanted = solve_triangular(root, fixed, upper=False).tensor_split([1], dim=2)

        gaussians = start
        for _ in range(steps):
            slopes = self._slopes(gaussians, size_uj)
            filtered = slopes @ self.precision
            overlap = filtered.gather(2, where[:, None].expand(-1, 4 * pulses, -1)) * envelope[:, None]
            overlap = solve_triangular(root, overlap.mT, upper=False)
            expected = self._expected_step(gaussians, placement.expected_fs)
            pull = slopes @ responses[..., None] - overlap.mT @ seen + information @ expected
            small_root = cholesky_ex(filtered @ slopes.mT - overlap.mT @ overlap + information).L
            step = torch.cholesky_solve(pull, small_root)
            gaussians = self._advance(gaussians, step.view(shots, 4, pulses), size_uj)

        left = seen - overlap @ step
        roughness = solve_triangular(root.mT, left, upper=True)[..., 0] * envelope
        parts = (step.mT @ slopes)[:, 0].scatter_add(1, where, roughness)
        signal = (parts @ self.mixing.T).view_as(deviations)

        covariance = torch.cholesky_inverse(small_root)
        rough_gw = roughness.view(shots, 3, pulses, -1)
        rough_uj = rough_gw.sum(3) * self.step_fs
        energy_uj = gaussians.loss_uj + rough_uj[:, LOSS]
        masked_fs = self.time_fs[where[:, : pulses * self.mask_bins]].view(shots, pulses, -1)
        moment = (rough_gw[:, LOSS] * (masked_fs - gaussians.time_fs[..., None])).sum(2) * self.step_fs
        direct = torch.eye(4 * pulses, pulses).to(slopes).expand(shots, -1, -1)
        direct = torch.cat([direct, slopes.gather(2, power_at[:, None].expand(-1, 4 * pulses, -1))], dim=2)
        # Whitened columns: the products of two are the covariance of those energies or powers.
        errors = torch.cat(
            [wanted, solve_triangular(small_root, direct - overlap.mT @ wanted, upper=False)], dim=1
        )
        fit = seen.square().sum((1, 2)) + (pull * step - expected * (information @ expected)).sum((1, 2))
        volume = sum(r.diagonal(dim1=1, dim2=2).log().sum(1) for r in (root, small_root))
        return Fit(
            gaussians=gaussians,
            covariance=covariance.reshape(shots, 4, pulses, 4, pulses),
            energy_uj=energy_uj,
            heat_energy_uj=gaussians.heat_uj + rough_uj[:, LOSS] + rough_uj[:, HEAT],
            energy_covariance=errors[..., :pulses].mT @ errors[..., :pulses],
            centroid_fs=gaussians.time_fs + moment * energy_uj / (energy_uj**2 + self.noise_uj**2),
            power_err_gw=errors[..., pulses:].square().sum(1).sqrt(),
            signal=signal,
            evidence=0.5 * fit - volume + 0.5 * torch.logdet(information) + self.log_normaliser,
        )

    def _masks(self, start: Gaussians, size_uj: Tensor) -> tuple[Tensor, Tensor]:
        """Where each part of each pulse may be rough, and the envelope there; flattened in that order."""
        bins, device = len(self.time_fs), size_uj.device
        first = ((start.time_fs - self.time_fs[0]) / self.step_fs - (self.mask_bins - 1) / 2).round().long()
        masked = first.clamp(0, bins - self.mask_bins)[..., None] + torch.arange(
            self.mask_bins, device=device
        )
        sigma_fs = ENVELOPE_SIGMAS * torch.maximum(start.log_sigma, self.prior.log_sigma).exp()
        envelope = size_uj[..., None] * unit_pulse(self.time_fs[masked], start.time_fs, sigma_fs)
        where = masked.flatten(1)[:, None] + bins * torch.arange(3, device=device)[:, None]
        return where.flatten(1), envelope.flatten(1).repeat(1, 3)

    def _wanted(self, where: Tensor, power_at: Tensor) -> Tensor:
        """Columns that take from the roughness each pulse's energy, then the power in given bins."""
        pulses = self.prior.pulses
        member = torch.eye(3 * pulses).to(self.time_fs).repeat_interleave(self.mask_bins, dim=0)
        energies = self.step_fs * member[:, LOSS * pulses : HEAT * pulses].expand(len(where), -1, -1)
        return torch.cat([energies, where[:, :, None] == power_at[:, None, :]], dim=2)

    def _slopes(self, gaussians: Gaussians, size_uj: Tensor) -> Tensor:
        """How the three parts change with each parameter: (shots, 4 * pulses, 3 * bins)."""
        sigma_fs = gaussians.log_sigma.exp()
        shape = unit_pulse(self.time_fs, gaussians.time_fs, sigma_fs)
        x = (self.time_fs - gaussians.time_fs[..., None]) / sigma_fs[..., None]
        slopes = shape.new_zeros(len(shape), 4, shape.shape[1], 3, shape.shape[2])
        slopes[:, AMPLITUDE, :, LOSS] = shape
        slopes[:, EXTRA_HEAT, :, HEAT] = shape * size_uj[..., None]
        for parameter, slope in ((TIME, shape * x / sigma_fs[..., None]), (WIDTH, shape * (x * x - 1))):
            slopes[:, parameter, :, LOSS] = slope * gaussians.loss_uj[..., None]
            slopes[:, parameter, :, HEAT] = slope * (gaussians.heat_uj - gaussians.loss_uj)[..., None]
        return slopes.flatten(3).flatten(1, 2)

    def _expected_step(self, gaussians: Gaussians, expected_fs: Tensor) -> Tensor:
        none = torch.zeros_like(gaussians.time_fs)
        steps = [
            none,
            expected_fs - gaussians.time_fs,
            self.prior.log_sigma - gaussians.log_sigma,
            none,
        ]
        return torch.cat(steps, dim=1)[..., None]

    def _advance(self, gaussians: Gaussians, step: Tensor, size_uj: Tensor) -> Gaussians:
        sigma_fs, centre = gaussians.log_sigma.exp(), self.prior.log_sigma
        time_fs = gaussians.time_fs + step[:, TIME].clamp(-sigma_fs, sigma_fs)
        log_sigma = gaussians.log_sigma + step[:, WIDTH].clamp(-MAX_WIDTH_STEP, MAX_WIDTH_STEP)
        return Gaussians(
            loss_uj=step[:, AMPLITUDE],
            heat_uj=step[:, AMPLITUDE] + size_uj * step[:, EXTRA_HEAT],
            time_fs=time_fs.clamp(*self.prior.window_fs),
            log_sigma=log_sigma.clamp(centre - WIDTH_RANGE, centre + WIDTH_RANGE).clamp(
                min=log(0.6 * self.step_fs)
            ),
        )
