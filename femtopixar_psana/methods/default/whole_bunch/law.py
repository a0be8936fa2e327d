"""What a slice has lost, as told by the variance that it has gained: equation 11 of docs/method.md."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ...common.curves import gaussian
from ...common.template import LOSS, Template
from ..modes import slope
from .reference import Seen

# Variances are in units of the run's mean one, and times in bins or in half lengths of the bunch.
KNOTS, KNOT_WIDTH = (0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 1.8), 0.08
SMOOTHING_BINS = 1.0, 2.0, 5.0, 12.0
REGIMES, REGIME_WIDTH = (0.5, 1.2), 0.33
PLACES, PLACE_WIDTH = 9, 0.3
FAINT_SHARE = 0.03  # of the current; keeps the variance of an empty slice finite
# The other terms' sizes beside the curve's, which sets their priors.
PLACE_SIZE, BLUR_SIZE = 0.3, 0.03


@dataclass(frozen=True, eq=False)
class Law:
    """All but `typical_mev2` is for a shot of strength 1, whose mean added variance is that."""

    typical_mev2: float
    coefficients_mev: Tensor  # (terms): see `Terms`
    remainder_mev: Tensor  # (bins): what the run's mean loss has beyond the terms
    drift_gw: Tensor  # (bins): what its mean S1 has beyond that, as the reference has drifted
    scatter: Tensor  # (bins, bins): the covariance of the power about the law
    mean_covariance: (
        Tensor  # (bins, bins): what calibration leaves open of the mean, and so of the zero level
    )
    camera: Tensor  # (bins): the variance that wider slices add to S1
    scale_scatter: float  # of a whole shot about the law, as a share
    strength_range: float  # the rms logarithm of the strengths that it was learned from
    filling: float  # of those shots; see `filling_of`
    filling_range: float  # its rms
    learned: bool  # from a lasing run
    scale_sigmas: float = 0.0  # that run's mean, as the terms do not fit its shots exactly; see `Profile`


@dataclass(frozen=True, eq=False)
class Expansion:
    terms_ka: Tensor  # (shots, terms, bins)
    strength: Tensor  # (shots, 1)
    current_ka: Tensor  # (shots, bins), smoothed

    @property
    def added(self) -> Tensor:
        """(shots, bins): the first term, which is the current times the added variance."""
        return self.terms_ka[:, 0]

    def power_gw(self, law: Law) -> Tensor:
        return law.coefficients_mev @ self.terms_ka + law.remainder_mev * self.strength * self.current_ka


class Terms:
    """Functions of the added variance, each of which vanishes with it.

    They are a curve with knots; how a slice differs from its neighbours, in each regime of gain, since
    spikes and slippage follow other laws than the mean; the blur along a chirp; and the place in the bunch.
    """

    def __init__(self, template: Template) -> None:
        self.template, time_fs = template, template.time_fs
        lag = (time_fs[:, None] - time_fs) / template.step_fs
        self.widths = time_fs.new_tensor(SMOOTHING_BINS)[:, None]
        kernels = gaussian(lag[:, None] / self.widths)
        self.smoothing = (kernels / kernels.sum(0)).flatten(1)
        self.faint_ka = float(FAINT_SHARE * template.current_ka.square().sum() / template.current_ka.sum())
        self.knots, self.regimes = (time_fs.new_tensor(each)[:, None] for each in (KNOTS, REGIMES))
        self.places = torch.linspace(-1.2, 1.2, PLACES).to(time_fs)[:, None]
        self.spread_mev = template.spread_mev

    def __call__(self, seen: Seen, typical_mev2: float) -> Expansion:
        template, own_ka = self.template, seen.current_ka
        added = seen.added / typical_mev2
        energy = own_ka * template.energy_mev - seen.inpainted[:, LOSS]
        currents, added, energies = (torch.stack([own_ka, added, energy]) @ self.smoothing).unflatten(
            2, (len(self.widths), -1)
        )
        variances, energy_mev = (
            added / (currents + self.faint_ka),
            energies[:, 1] / (currents[:, 1] + self.faint_ka),
        )
        own, wider, slopes = variances[:, :1], variances[:, 1:], slope(variances[:, 1:], 1.0)
        length_fs = (own_ka @ template.time_fs**2 / own_ka.sum(1)).sqrt()[:, None, None]
        chirp, steepness = slope(energy_mev, 1.0)[:, None] / self.spread_mev, slopes[:, :1]
        hinges = functional.softplus((own.abs() - self.knots) / KNOT_WIDTH) - functional.softplus(
            -self.knots / KNOT_WIDTH
        )
        regimes = ((wider[:, :, None] - self.regimes) / REGIME_WIDTH).tanh()
        terms = [
            own,
            KNOT_WIDTH * hinges * own.sign(),
            wider - own,
            ((wider - own)[:, :, None] * regimes).flatten(1, 2),
            slopes * self.widths[1:],
            BLUR_SIZE
            * (length_fs / template.step_fs) ** 2
            * steepness
            * torch.cat([chirp, steepness], dim=1),
            PLACE_SIZE
            * own
            * gaussian((template.time_fs / (3**0.5 * length_fs) - self.places) / PLACE_WIDTH),
        ]
        current_ka = currents[:, 0]
        terms_ka = torch.cat(terms, dim=1) * current_ka[:, None]
        return Expansion(
            terms_ka, terms_ka[:, 0].sum(1, keepdim=True) / own_ka.sum(1, keepdim=True), current_ka
        )
