"""The paper's fit: Gaussians through a power profile by least squares, for a whole batch at once."""

from __future__ import annotations

from dataclasses import dataclass
from math import log

import torch
from torch import Tensor

from .columns import bounded
from .curves import ROOT_TWO_PI, gaussian, unit_pulse
from .template import Template

STEPS = 10  # always so many, so that no shot's result hangs on another's convergence
GUESSED_WIDTHS = (0.3, 0.55, 1.0, 1.8, 3.3, 6.0)
# Widths are logarithms of sigma: their range about the usual one, a step's limit, and the prior's sigma.
WIDTH_RANGE, MAX_WIDTH_STEP, WIDTH_PRIOR = log(7), 0.4, 0.5
NARROWEST_BINS = 0.6
ENERGY_PRIOR = 100  # in peaks times the usual sigma; it only keeps the equations solvable
# Of the profile's peak. It weighs the data against the weak prior, which tames a fit to mere noise.
NOISE_SHARE = 0.03
# Noise that is as smooth as a pulse moves and widens it most: by so many of its sigmas, if they are as high.
SHIFT_PER_NOISE = 1.24
NOISE_PEAKS = 2.0  # in rms of the noise: a Gaussian of about this height may be no pulse at all


@dataclass(frozen=True, eq=False)
class FittedGaussians:
    """Each is (shots, pulses)."""

    energy_uj: Tensor
    time_fs: Tensor
    sigma_fs: Tensor


class GaussianFit:
    """Gauss-Newton, damped by a weak prior. `sigma_fs` is the usual width, and as far as a pulse may move."""

    def __init__(
        self, template: Template, pulses: int, sigma_fs: float, window_fs: tuple[float, float]
    ) -> None:
        self.time_fs = time_fs = template.time_fs
        self.pulses, self.sigma_fs = pulses, sigma_fs
        self.window_rms_fs = (window_fs[1] - window_fs[0]) / 12**0.5
        self.least_width = max(log(sigma_fs) - WIDTH_RANGE, log(NARROWEST_BINS * template.step_fs))
        prior_sigmas = time_fs.new_tensor([ENERGY_PRIOR * sigma_fs, sigma_fs, WIDTH_PRIOR])
        self.damping = (NOISE_SHARE / prior_sigmas).square().repeat_interleave(pulses)
        places_fs = time_fs[(time_fs >= window_fs[0]) & (time_fs <= window_fs[1])]
        # A wide guess would cover a pair with one Gaussian.
        widths = [width for width in GUESSED_WIDTHS if pulses == 1 or width <= 1]
        self.grid = torch.cartesian_prod(places_fs, sigma_fs * time_fs.new_tensor(widths))
        self.shapes = torch.nn.functional.normalize(unit_pulse(time_fs, *self.grid.T), dim=1)

    def guess(self, profile: Tensor) -> tuple[Tensor, Tensor]:
        """Times and sigmas (shots, pulses) in profiles (shots, bins): the best Gaussian, then the next."""
        chosen = []
        for _ in range(self.pulses):
            height, best = (profile @ self.shapes.T).max(1)
            profile = profile - height[:, None] * self.shapes[best]
            chosen.append(self.grid[best])
        time_fs, sigma_fs = torch.stack(chosen, dim=1).unbind(2)
        return time_fs, sigma_fs

    def __call__(self, power_gw: Tensor, start_fs: Tensor | None) -> FittedGaussians:
        """`power_gw` is (shots, bins). Without times to start from, (shots, pulses), they are guessed."""
        peak_gw = power_gw.abs().amax(1, keepdim=True).clamp(min=1e-12)
        profile = (power_gw / peak_gw).nan_to_num(0)
        start_fs, sigma_fs = (
            self.guess(profile) if start_fs is None else (start_fs, torch.full_like(start_fs, self.sigma_fs))
        )
        area, time_fs, width = torch.zeros_like(start_fs), start_fs, sigma_fs.log()
        for _ in range(STEPS):
            area, time_step, width_step = self._step(profile, area, time_fs, width, start_fs)
            time_fs = (time_fs + time_step).clamp(start_fs - self.sigma_fs, start_fs + self.sigma_fs)
            width = width + width_step.clamp(-MAX_WIDTH_STEP, MAX_WIDTH_STEP)
            width = width.clamp(self.least_width, log(self.sigma_fs) + WIDTH_RANGE)
        # From zero area, a step fits the areas alone. So they match the shapes even at a bound.
        area, *_ = self._step(profile, torch.zeros_like(area), time_fs, width, start_fs)
        return FittedGaussians(area * peak_gw, time_fs, width.exp())

    def errors(self, pulses: FittedGaussians, noise_gw: Tensor) -> tuple[Tensor, Tensor]:
        """Of the times and sigmas (shots, pulses), given the rms power (bins) of lasing-off shots."""
        shapes = unit_pulse(self.time_fs, pulses.time_fs, pulses.sigma_fs)
        peak_gw = pulses.energy_uj.clamp(min=0) / (ROOT_TWO_PI * pulses.sigma_fs)
        height = peak_gw * shapes.sum(2) / (shapes @ noise_gw)
        shift_fs = SHIFT_PER_NOISE * pulses.sigma_fs / height
        astray_fs = self.window_rms_fs * gaussian(height / NOISE_PEAKS) ** 2
        time_fs = torch.hypot(bounded(shift_fs, self.window_rms_fs), astray_fs)
        return time_fs, bounded(shift_fs, WIDTH_PRIOR * pulses.sigma_fs.clamp(min=self.sigma_fs))

    def _step(
        self, profile: Tensor, area: Tensor, time_fs: Tensor, width: Tensor, start_fs: Tensor
    ) -> tuple[Tensor, ...]:
        """The new areas, and the changes of time and width; each is (shots, pulses)."""
        sigma_fs = width.exp()
        shape = unit_pulse(self.time_fs, time_fs, sigma_fs)
        x, curve = (self.time_fs - time_fs[..., None]) / sigma_fs[..., None], area[..., None] * shape
        jacobian = torch.cat([shape, curve * x / sigma_fs[..., None], curve * (x * x - 1)], dim=1)
        to_prior = torch.cat([torch.zeros_like(area), start_fs - time_fs, log(self.sigma_fs) - width], dim=1)
        gradient = jacobian @ profile[..., None] + (self.damping * to_prior)[..., None]
        step = torch.linalg.solve_ex(jacobian @ jacobian.mT + self.damping.diag(), gradient).result
        return step[..., 0].chunk(3, dim=1)
