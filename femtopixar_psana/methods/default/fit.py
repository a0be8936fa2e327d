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

from ..common.curves import ROOT_TWO_PI, gaussian, unit_pulse
from ..common.template import LASING, LOSS, SPREAD, Template
from .linear import amplitude_noise, solve_factored
from .prior import ENVELOPE_SIGMAS, PulsePrior, strength
from .roughness import Roughness

AMPLITUDE, TIME, WIDTH, EXTRA_HEAT = range(4)
STEPS = 3
MAX_WIDTH_STEP = 0.4
WIDTH_RANGE = log(3)
REACH_SIGMAS = 5
PEDESTAL_SHARE = 0.3
GUESSED_REACH = 1.5  # in masks; a pulse of unknown width may not end where its mask does


@dataclass(frozen=True, eq=False)
class Gaussians:
    """Each is (shots, pulses). `heat_uj` is the amplitude that SPREAD alone would give."""

    loss_uj: Tensor
    heat_uj: Tensor
    time_fs: Tensor
    log_sigma: Tensor


@dataclass(frozen=True, eq=False)
class Expected:
    """What is known of each shot's pulse times before the fit: (shots, pulses), and their covariance."""

    time_fs: Tensor
    covariance: Tensor


@dataclass(frozen=True, eq=False)
class Fit:
    """The posterior of a batch.

    `whole` has the energy, centroid and rms width of each pulse with its roughness.
    `power_err_gw` is on the bins that were asked for.
    """

    gaussians: Gaussians
    whole: Gaussians
    energy_covariance: Tensor
    shear_fs_per_mev: Tensor
    power_err_gw: Tensor
    signal: Tensor  # what the pulses add to the deviations
    excess: Tensor  # the part of that which is out of proportion to their power

    @property
    def energy_uj(self) -> Tensor:
        return self.whole.loss_uj

    @property
    def energy_err_uj(self) -> Tensor:
        return self.energy_covariance.diagonal(dim1=1, dim2=2).sqrt()


@dataclass(frozen=True, eq=False)
class JudgedFit(Fit):
    """What learning needs besides. `covariance` is of the Gaussians, as (shots, 4, pulses, 4, pulses)."""

    covariance: Tensor
    evidence: Tensor  # log odds against no lasing


@dataclass(frozen=True, eq=False)
class _Solution:
    """The last Gauss-Newton step, and what it was solved from."""

    gaussians: Gaussians
    rough: Roughness
    rough_gw: Tensor
    excess_gw: Tensor
    slopes: Tensor
    overlap: Tensor
    root: Tensor
    step: Tensor
    seen: Tensor
    pull: Tensor
    usual: Tensor
    information: Tensor


class PulseFit:
    """Gauss-Newton with a fixed number of steps: no shot's result hangs on another's convergence.

    It works on a pulse's three parts (see `PulsePrior.mixing`), on the bins near the window.
    """

    def __init__(
        self, prior: PulsePrior, precision: Tensor, template: Template, width_range: float = WIDTH_RANGE
    ) -> None:
        self.prior, self.step_fs, time_fs = prior, template.step_fs, template.time_fs
        self.peak_gw = prior.peak_gw
        self.sigma_fs, self.most_log_sigma = prior.log_sigma.exp(), prior.log_sigma + width_range
        self.least_log_sigma = (prior.log_sigma - width_range).clamp(min=log(0.6 * self.step_fs))
        rough_bins = round(prior.mask_bins * (1 if prior.learned else GUESSED_REACH))
        reach_fs = max(REACH_SIGMAS * prior.sigma_fs, rough_bins * self.step_fs / 2) + self.step_fs
        limits = time_fs.new_tensor([prior.window_fs[0] - reach_fs, prior.window_fs[1] + reach_fs])
        self.near = slice(*torch.searchsorted(time_fs, limits).tolist())
        self.time_fs = time_fs[self.near]
        self.heat = slice(SPREAD * len(self.time_fs), None)  # of the flattened parts
        self.mask_bins = min(rough_bins, len(self.time_fs))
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
        # How each pulse's energy follows from the roughness, and from the parameters.
        member = torch.eye(3 * prior.pulses).to(time_fs).repeat_interleave(self.mask_bins, dim=0)
        self.energy_sums = self.step_fs * member[:, LOSS * prior.pulses : SPREAD * prior.pulses]
        self.amplitudes = torch.eye(4 * prior.pulses, prior.pulses).to(time_fs)
        self.rough_information = torch.linalg.inv(prior.roughness_covariance(time_fs[: self.mask_bins]))
        self.log_normaliser = 0.5 * prior.pulses * torch.logdet(self.rough_information).sum()

    def __call__(self, deviations: Tensor, start: Gaussians, expected: Expected, bins: Tensor) -> Fit:
        """`bins` are where the power's error is wanted."""
        return self._posterior(self._solved(deviations, start, expected, STEPS), bins)

    def pulses(
        self, deviations: Tensor, start: Gaussians, expected: Expected, steps: int = STEPS
    ) -> Gaussians:
        """`Fit.whole` alone."""
        found = self._solved(deviations, start, expected, steps)
        return self._whole(found.gaussians, found.rough_gw, found.rough.where)[0]

    def judged(
        self, deviations: Tensor, start: Gaussians, expected: Expected, steps: int = STEPS
    ) -> JudgedFit:
        s, count = self._solved(deviations, start, expected, steps), self.prior.pulses
        fit = self._posterior(s, s.rough.where[:, :0])
        gain = s.seen.square().sum((1, 2)) + (s.pull * s.step - s.usual * (s.information @ s.usual)).sum(
            (1, 2)
        )
        # The excess heat was taken out of the data, and so is explained too.
        gain = gain + (
            (2 * deviations - fit.excess).flatten(1) @ self.filters[:, self.heat] * s.excess_gw
        ).sum(1)
        log_volume = s.rough.log_volume() + s.root.diagonal(dim1=1, dim2=2).log().sum(1)
        return JudgedFit(
            **vars(fit),
            covariance=solve_factored(s.root, torch.eye(4 * count).to(s.root)).reshape(
                -1, 4, count, 4, count
            ),
            evidence=0.5 * (gain + torch.logdet(s.information)) - log_volume + self.log_normaliser,
        )

    def _solved(self, deviations: Tensor, start: Gaussians, expected: Expected, steps: int) -> _Solution:
        shots, pulses = start.time_fs.shape
        information = self.information.expand(shots, -1, -1).clone()
        times = slice(TIME * pulses, WIDTH * pulses)
        information[:, times, times] = torch.linalg.inv_ex(expected.covariance).inverse
        size_uj = torch.hypot(start.loss_uj, self.noise_uj)
        rough = self._roughness(start, size_uj)
        responses = (deviations.flatten(1) @ self.filters)[:, None]
        seen = rough.explained(responses)

        gaussians = start
        excess_gw = torch.zeros_like(responses[:, 0, : len(self.time_fs)])
        for number in range(steps):
            slopes = self._slopes(gaussians, size_uj)
            filtered = slopes @ self.precision
            overlap = rough.explained(filtered)
            usual = self._usual_step(gaussians, expected.time_fs)
            pull = slopes @ responses.mT - overlap.mT @ seen + information @ usual
            root = cholesky_ex(filtered @ slopes.mT - overlap.mT @ overlap + information).L
            step = solve_factored(root, pull)
            gaussians = self._advance(gaussians, step.view(shots, 4, pulses), size_uj, start.time_fs)
            if number == 0 and steps > 1 and self.prior.heat_bend:
                # SPREAD is now known well enough to take out what is not in proportion.
                parts = self._parts(step, slopes, rough, rough.values(seen - overlap @ step))
                excess_gw = self._excess(parts.unflatten(1, (3, -1))[:, LASING].sum(1))
                responses = responses - (excess_gw @ self.precision[self.heat])[:, None]
                seen = rough.explained(responses)
        rough_gw = rough.values(seen - overlap @ step)
        return _Solution(
            gaussians, rough, rough_gw, excess_gw, slopes, overlap, root, step, seen, pull, usual, information
        )

    def _posterior(self, s: _Solution, bins: Tensor) -> Fit:
        parts = self._parts(s.step, s.slopes, s.rough, s.rough_gw)
        excess = (s.excess_gw @ self.mixing.T[self.heat]).unflatten(1, (3, -1))
        whole, more_shear = self._whole(s.gaussians, s.rough_gw, s.rough.where)
        errors, pulses = self._errors(s.rough, s.slopes, s.overlap, s.root, bins), self.prior.pulses
        of_energy, of_power = errors.split([pulses, errors.shape[2] - pulses], dim=2)
        return Fit(
            gaussians=s.gaussians,
            whole=whole,
            energy_covariance=of_energy.mT @ of_energy,
            shear_fs_per_mev=self.prior.shear_fs_per_mev + self.prior.shear_range_fs_per_mev * more_shear,
            power_err_gw=of_power.square().sum(1).sqrt(),
            signal=(parts @ self.mixing.T).unflatten(1, (3, -1)) + excess,
            excess=excess,
        )

    def _excess(self, heat_gw: Tensor) -> Tensor:
        """The part of SPREAD, over `heat_per_gw`, that is out of proportion to the power."""
        return heat_gw * (1 - strength(heat_gw / self.peak_gw) ** -self.prior.heat_bend)

    @staticmethod
    def _parts(step: Tensor, slopes: Tensor, rough: Roughness, rough_gw: Tensor) -> Tensor:
        return (step.mT @ slopes)[:, 0].scatter_add(1, rough.where, rough_gw)

    def _roughness(self, start: Gaussians, size_uj: Tensor) -> Roughness:
        first = (start.time_fs - self.time_fs[0]) / self.step_fs - (self.mask_bins - 1) / 2
        first = first.round().long().clamp(0, len(self.time_fs) - self.mask_bins)
        masked_fs = self.time_fs.unfold(0, self.mask_bins, 1)[first]
        sigma_fs = ENVELOPE_SIGMAS * start.log_sigma.exp()
        envelope = unit_pulse(masked_fs, start.time_fs, sigma_fs)
        if not self.prior.learned:  # the Gaussian may have settled on one spike of a longer pulse
            envelope = envelope.lerp(unit_pulse(masked_fs, start.time_fs, 2 * sigma_fs), PEDESTAL_SHARE)
        return Roughness(self.precision, self.rough_information, first, size_uj[..., None] * envelope)

    def _whole(self, gaussians: Gaussians, rough_gw: Tensor, where: Tensor) -> tuple[Gaussians, Tensor]:
        """The moments of each pulse with its roughness, and its shear beyond the usual, in ranges."""
        shape = len(where), 3, self.prior.pulses, self.mask_bins
        rough_uj, sigma_fs = rough_gw.view(shape) * self.step_fs, gaussians.log_sigma.exp()
        x = (self.time_fs[where.view(shape)[:, 0]] - gaussians.time_fs[..., None]) / sigma_fs[..., None]
        moved_uj, extra_uj, extra_heat_uj = rough_uj.sum(3).unbind(1)
        energy_uj = gaussians.loss_uj + extra_uj
        per_uj = energy_uj / (energy_uj**2 + self.noise_uj**2)  # safe at zero
        shift = (rough_uj[:, LOSS] * x).sum(2) * per_uj
        widening = 1 + (rough_uj[:, LOSS] * (x * x - 1)).sum(2) * per_uj - shift**2
        whole = Gaussians(
            energy_uj,
            gaussians.heat_uj + extra_uj + extra_heat_uj,
            gaussians.time_fs + shift * sigma_fs,
            gaussians.log_sigma + widening.clamp(0.25, 4).log() / 2,
        )
        return whole, moved_uj * per_uj

    def _errors(
        self, rough: Roughness, slopes: Tensor, overlap: Tensor, root: Tensor, bins: Tensor
    ) -> Tensor:
        """A column for each energy, then for the power in each bin. Their products are covariances."""
        shots, pulses = len(bins), self.prior.pulses
        power_at = (bins - self.near.start).clamp(0, len(self.time_fs) - 1) + LOSS * len(self.time_fs)
        sums, amplitudes = self.energy_sums.expand(shots, -1, -1), self.amplitudes.expand(shots, -1, -1)
        of_roughness = rough.whiten(torch.cat([sums, rough.where[:, :, None] == power_at[:, None, :]], dim=2))
        direct = torch.cat(
            [amplitudes, slopes.gather(2, power_at[:, None].expand(-1, 4 * pulses, -1))], dim=2
        )
        of_gaussians = solve_triangular(root, direct - overlap.mT @ of_roughness, upper=False)
        return torch.cat([of_roughness, of_gaussians], dim=1)

    def _slopes(self, gaussians: Gaussians, size_uj: Tensor) -> Tensor:
        """How the three parts change with each parameter: (shots, 4 * pulses, 3 * bins)."""
        narrowness = (-gaussians.log_sigma).exp()[..., None]
        x = (self.time_fs - gaussians.time_fs[..., None]) * narrowness
        shape, none = gaussian(x) * (narrowness / ROOT_TWO_PI), torch.zeros_like(size_uj)
        curves = torch.stack([shape, shape * x * narrowness, shape * (x * x - 1), shape], dim=1)
        loss_uj, extra_uj = gaussians.loss_uj, gaussians.heat_uj - gaussians.loss_uj
        # For each parameter, the height of its curve in the three parts.
        heights = [none, none + 1, none, *(none, loss_uj, extra_uj) * 2, none, none, size_uj]
        return (
            (torch.stack(heights, dim=1).unflatten(1, (4, 3)).mT[..., None] * curves[:, :, :, None])
            .flatten(3)
            .flatten(1, 2)
        )

    def _usual_step(self, gaussians: Gaussians, expected_fs: Tensor) -> Tensor:
        none = torch.zeros_like(gaussians.time_fs)
        steps = [
            none,
            expected_fs - gaussians.time_fs,
            self.prior.log_sigma - gaussians.log_sigma,
            none,
        ]
        return torch.cat(steps, dim=1)[..., None]

    def _advance(self, gaussians: Gaussians, step: Tensor, size_uj: Tensor, mask_fs: Tensor) -> Gaussians:
        loss_uj, time_step, width_step, extra_heat = step.unbind(1)
        log_sigma = gaussians.log_sigma + width_step.clamp(-MAX_WIDTH_STEP, MAX_WIDTH_STEP)
        return Gaussians(
            loss_uj=loss_uj,
            heat_uj=loss_uj + size_uj * extra_heat,
            # A pulse stays in its mask; else a missing one drifts onto its neighbour to share its energy.
            time_fs=(gaussians.time_fs + time_step).clamp(mask_fs - self.sigma_fs, mask_fs + self.sigma_fs),
            log_sigma=log_sigma.clamp(self.least_log_sigma, self.most_log_sigma),
        )
