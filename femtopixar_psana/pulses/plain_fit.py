"""The paper's fit: Gaussians through a power profile by ordinary least squares."""

from __future__ import annotations

from dataclasses import replace
from math import log

import torch
from torch import Tensor

from ..reference.template import LOSS, Template
from .fit import Expected, Gaussians, PulseFit
from .prior import ROUGHNESS_LENGTHS, PulsePrior, unit_pulse

STEPS = 10
GUESSED_WIDTHS = (0.3, 0.55, 1.0, 1.8, 3.3, 6.0)
WIDTH_RANGE = log(7)
# Of the profile's peak. It weighs the weak pull toward the start, which tames a fit to mere noise.
NOISE_SHARE = 0.03


class PlainFit:
    """`PulseFit` with white noise and no roughness. `sigma_fs` is the width to start from."""

    def __init__(
        self, template: Template, pulses: int, sigma_fs: float, window_fs: tuple[float, float]
    ) -> None:
        time_fs, self.pulses, self.sigma_fs = template.time_fs, pulses, sigma_fs
        each = time_fs.new_ones(pulses)
        roughness = time_fs.new_zeros(3, len(ROUGHNESS_LENGTHS))
        roughness[:, -1] = 1e-5
        prior = PulsePrior(
            window_fs=(float(time_fs[0]), float(time_fs[-1])),
            mask_bins=1,
            time_fs=0 * each,
            time_covariance=sigma_fs**2 * each.diag(),
            signature=0 * each,
            log_sigma=log(sigma_fs) * each,
            log_sigma_scatter=0.5 * each,
            roughness=roughness,
            shear_fs_per_mev=0.0,
            shear_range_fs_per_mev=1.0,
            heat_per_gw=1.0,
            heat_shares=each,
            heat_bend=0.0,
            heat_scatter=time_fs.new_ones(()),
            typical_uj=sigma_fs,
            learned=True,
        )
        weights = time_fs.new_zeros(3, len(time_fs))
        weights[LOSS] = NOISE_SHARE**-2
        self.fit = PulseFit(prior, weights.flatten().diag(), template, WIDTH_RANGE)
        places_fs = time_fs[(time_fs >= window_fs[0]) & (time_fs <= window_fs[1])]
        # A wide guess would cover a pair with one Gaussian.
        widths = [width for width in GUESSED_WIDTHS if pulses == 1 or width <= 1]
        self.grid = torch.cartesian_prod(places_fs, sigma_fs * time_fs.new_tensor(widths))
        self.shapes = torch.nn.functional.normalize(unit_pulse(time_fs, *self.grid.T), dim=1)

    def guess(self, profile: Tensor) -> tuple[Tensor, Tensor]:
        """Times and sigmas (shots, pulses): the Gaussian that explains most, then most of the rest."""
        chosen = []
        for _ in range(self.pulses):
            height, best = (profile @ self.shapes.T).max(1)
            profile = profile - height[:, None] * self.shapes[best]
            chosen.append(self.grid[best])
        time_fs, sigma_fs = torch.stack(chosen, dim=1).unbind(2)
        return time_fs, sigma_fs

    def __call__(self, power_gw: Tensor, start_fs: Tensor | None) -> Gaussians:
        peak_gw = power_gw.abs().amax(1, keepdim=True).clamp(min=1e-12)
        profile = (power_gw / peak_gw).nan_to_num(0)
        start_fs, sigma_fs = (
            self.guess(profile) if start_fs is None else (start_fs, self.sigma_fs + 0 * start_fs)
        )
        deviations = profile[:, None] * (torch.arange(3, device=profile.device) == LOSS)[:, None]
        expected = Expected(start_fs, self.fit.prior.time_covariance.expand(len(profile), -1, -1))
        start = Gaussians(0 * start_fs, 0 * start_fs, start_fs, sigma_fs.log())
        shapes = self.fit.pulses(deviations, start, expected, STEPS)
        # From zero energy, a step fits the energies alone. So they match the shapes even at a bound.
        still = replace(shapes, loss_uj=start.loss_uj, heat_uj=start.heat_uj)
        return replace(
            shapes, loss_uj=self.fit.pulses(deviations, still, expected, steps=1).loss_uj * peak_gw
        )
