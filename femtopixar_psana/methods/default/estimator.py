"""From deviations to the posterior of the pulses: search, inpaint, fit. Every tensor stays on one device."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..common.masks import mask_bins
from ..common.template import LOSS, SPREAD
from .filters import NARROW_PLACES, MatchedFilters
from .fit import Fit, PulseFit
from .inpainter import Inpainter
from .linear import Filler, FillTable
from .modes import in_channel, slope
from .prior import PulsePrior, on_axis
from .search import CHANCE_SIGMAS, MaskSearch, Placement, tabulated

MODEL_ERROR = 0.03  # of a pulse's energy: so much may be left over where the model fits
SPOT_SHARE = 0.25  # of that, which may look like a spot, as lasing adds no charge


@dataclass(frozen=True, eq=False)
class Estimate:
    """The profiles are (shots, 3, bins), and are deviations that share one energy offset."""

    placement: Placement
    slot: Tensor  # (shots, P): bins
    mask: Tensor  # (shots, bins)
    fit: Fit
    pulses: Tensor  # (shots, P, 3, bins): what each adds, about its slot
    measured: Tensor
    without_pulses: Tensor
    inpainted: Tensor  # the lasing-off reference
    correction: Tensor  # the U-Net's part of that
    responses: Tensor  # (shots, 3, places): of the matched filters, to what the fit leaves
    unexplained_uj: Tensor  # (shots, 1): the most energy that those show beyond chance
    shape_scores: Tensor  # (shots, 2 P): the same for a change of each pulse's width, and of its S2 scale
    spot_sigmas: Tensor  # (shots): the most that looks like a flash or a burn on the screen

    @property
    def noise_level(self) -> Tensor:
        """(shots): about 1 for a usual shot."""
        return self.responses[:, :2, :NARROW_PLACES].square().mean((1, 2)).sqrt()

    @property
    def robust_noise_level(self) -> Tensor:
        """The same from the median, which a pulse outside the masks hardly raises."""
        return 1.48 * self.responses[:, :2, :NARROW_PLACES].flatten(1).abs().median(1).values


class Estimator:
    def __init__(self, inpainter: Inpainter, prior: PulsePrior) -> None:
        self.inpainter, self.prior, reference = inpainter, prior, inpainter.reference
        self.template, self.mean = reference.template, reference.mean
        self.search = MaskSearch(prior, reference)
        self.lag_fs, self.centroid_fs, self.sigma_fs = prior.lag_fs, prior.centroid_fs, prior.sigma_fs
        widening = slope(prior.response * (self.lag_fs - self.centroid_fs[:, None])[:, None], prior.step_fs)
        changes = (
            torch.stack([widening, in_channel(SPREAD, prior.response[:, SPREAD])], dim=1) * prior.learned
        )
        self.fit = PulseFit(prior, reference, self.search.bins, self.search.places, probes=changes)
        powers = self.fit.profiles[:, : 1 + self.fit.modes, LOSS]
        self.power_products = (powers[:, :, None] * powers[:, None]).flatten(1, 2).float()
        self.filters = MatchedFilters(reference, prior)
        self.shear_fs_per_mev, self.s2_scale = prior.shear_fs_per_mev, prior.s2_scale
        self.slot_whitening = torch.linalg.inv(torch.linalg.cholesky(prior.slot_covariance)) * prior.learned
        # Masks that meet are pushed apart, and at an end of the axis they are pushed inward.
        ends_fs = (self.template.time_fs[self.search.bins[[0, -1]], None] + self.centroid_fs).view(-1, 1)
        reached = mask_bins(ends_fs, self.template.time_fs, prior.pulses * prior.mask_bins + 2)
        self.fill_table = FillTable(reference.precision, slice(int(reached.min()), int(reached.max()) + 1))
        self.centres_fs = self.search.times_fs + self.centroid_fs
        self.masked_bins = mask_bins(self.centres_fs, self.template.time_fs, prior.mask_bins)
        self.fill_covariances = tabulated(
            lambda bins: Filler(self.fill_table, bins).covariance, self.masked_bins
        )

    @torch.no_grad()
    def __call__(
        self, deviations: Tensor, masks_fs: Tensor | None = None, known: Tensor | float = 0.0
    ) -> Estimate:
        """`masks_fs` (shots, P) take the place of the search. `known` (shots, 3, bins) adds to the mean."""
        # The masks are placed in double precision, before the network runs: its rounding, which
        # varies with batch and device, can never tip a choice.
        template, mean = self.template, self.mean + known
        residuals = deviations - mean
        placement = self.search(residuals, None if masks_fs is None else masks_fs - self.centroid_fs)
        slot, own = self.search.bins[placement.place], (placement.place, self.fit.pulse)
        centres_fs, masked_bins = self.centres_fs[placement.index], self.masked_bins[placement.index]
        # Tails outside the masks would pull the reference down, so the context goes without them.
        context = template.centred(residuals - placement.signal)
        covariance = (
            None if self.fill_covariances is None else self.fill_covariances.index_select(0, placement.index)
        )
        filler = Filler(self.fill_table, masked_bins, covariance)
        inpainting = self.inpainter.prepare(context, masked_bins, filler)
        correction = self.inpainter.correction(inpainting)
        residuals = context + placement.signal
        fit = self.fit(residuals - correction, placement.index, placement.energy_uj)
        pulses, imprints = self.fit.lasing_profiles(fit), self.fit.imprints[own].sum(1)
        noise = residuals - imprints - on_axis(pulses, slot).sum(1)
        responses, spots = self.filters(fit.residual)
        seen = self.filters.seen_sigmas(fit.energy_uj, centres_fs)
        own_sigmas = fit.energy_uj / self.fit.noise_uj[own]
        spot_share = SPOT_SHARE if self.prior.learned else 1
        return Estimate(
            placement,
            slot,
            inpainting.mask[:, 0],
            fit,
            pulses,
            residuals + mean,
            noise + imprints + mean,
            filler(noise) + correction + imprints + mean,
            correction,
            responses / _with_model_error(seen)[:, None],
            ((responses[:, 2].abs() - CHANCE_SIGMAS).clamp(min=0) * self.filters.pulse_uj_per_sigma).amax(
                1, keepdim=True
            ),
            (fit.scores / _with_model_error(own_sigmas)[..., None]).flatten(1),
            (spots / _with_model_error(spot_share * seen[:, None, :NARROW_PLACES])).abs().amax((1, 2)),
        )


def _with_model_error(sigmas: Tensor) -> Tensor:
    """The rms of a response, in units of the noise, to which a pulse of so many sigmas adds."""
    return (1 + (MODEL_ERROR * sigmas) ** 2).sqrt()
