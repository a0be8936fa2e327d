"""Learns the pulse prior from a lasing run: no labels, and no gas monitor."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from math import log

import torch
from torch import Tensor

from ...core.errors import InputError
from ...core.progress import Progress
from ...core.sampling import subsample
from ...core.tensors import concatenate, select
from ..common.curves import FWHM_PER_SIGMA, unit_pulse
from ..common.masks import DEFAULT_MASK_SHARE, MIN_MASK_BINS, mask_bins
from ..common.template import CURRENT, LOSS, SPREAD, Template
from .fit import TIME, WIDTH, Fit, Gaussians, JudgedFit, PulseFit
from .linear import amplitude_noise
from .pinning import pinned
from .prior import PulsePrior
from .search import MaskSearch
from .signature import TAPS_SIGMAS, learn_signature
from .slots import slot_times_fs

MASK_PER_FWHM = 2.5
# A mask chosen by eye errs on the wide side, and tails that are not there read as energy.
GUESSED_MASK_PER_FWHM = 3.0
# As for SASE spikes, until a lasing run shows less.
UNKNOWN_ROUGHNESS = (0.4, 0.6, 0.2, 0.05), (0.25, 0.4, 0.15, 0.05), (0.4, 0.6, 0.2, 0.05)
USUAL_ROUGHNESS = ((0.2, 0.15, 0.05, 0.02),) * 3
UNKNOWN_HEAT_SCATTER = 3.0
UNKNOWN_SHEAR = 0.5  # pulse sigmas for each slice spread of loss
LEARNING_GAP_FWHMS = 1.0
SCAN_SHOTS = 32
SCAN_WIDTHS = 7
STARTS = 3
TUNING_SHOTS = 64
BATCH_SHOTS = 128
ROUNDS = 5
CLEAR_SIGMAS = 4.0
MIN_CLEAR_SHOTS = 5


@dataclass(frozen=True, eq=False)
class PriorLearner:
    """Makes priors for one noise model. `mask_fs` and `window_fs` override what the data suggest."""

    template: Template
    precision: Tensor
    pulses: int
    mask_fs: float | None = None
    window_fs: tuple[float, float] | None = None

    @property
    def widest_window_fs(self) -> tuple[float, float]:
        return self.window_fs or self.template.core_fs

    def without_lasing(self) -> PulsePrior:
        first, last = self.template.core_fs
        mask_fs = self.mask_fs or DEFAULT_MASK_SHARE * (last - first)
        prior = replace(
            self._open(mask_fs / GUESSED_MASK_PER_FWHM, UNKNOWN_ROUGHNESS),
            mask_bins=self._mask_bins(mask_fs / MASK_PER_FWHM),
        )
        slots_fs = slot_times_fs(self.template, self.pulses, self.widest_window_fs, mask_fs)
        if slots_fs is None:
            return prior
        jitter = torch.eye(self.pulses).to(slots_fs) * (0.2 * mask_fs) ** 2
        return replace(prior, time_fs=slots_fs, time_covariance=jitter)

    def from_lasing(self, lasing: Tensor, progress: Progress) -> PulsePrior:
        """Find the width that best explains the run, then fit its shots and refine the prior in turn."""
        first, last = self.template.core_fs
        widest_fs = (last - first) / (self.pulses + 2)
        narrowest_fs = min(max(3 * self.template.step_fs, widest_fs / 12), widest_fs)
        widths_fs = torch.linspace(log(narrowest_fs), log(widest_fs), SCAN_WIDTHS).exp().tolist()
        sample = subsample(lasing, SCAN_SHOTS)
        # Spikes alone are no safe start: one wide, spiky pulse explains a pair well enough.
        priors = [
            self._open(fwhm_fs, rough)
            for fwhm_fs in widths_fs
            for rough in (USUAL_ROUGHNESS, UNKNOWN_ROUGHNESS)
        ]
        trials = [(prior, self._fit(prior, sample)) for prior in priors]
        trials.sort(key=lambda trial: -float(trial[1].evidence.nan_to_num(0).median()))
        for prior, fit in trials[: STARTS - 1]:
            with suppress(InputError):  # on a short run, a wrong width can win the scan by chance
                return self._learned(prior, fit, lasing, progress)
        return self._learned(*trials[STARTS - 1], lasing, progress)

    def _learned(self, prior: PulsePrior, fit: Fit, lasing: Tensor, progress: Progress) -> PulsePrior:
        prior = replace(prior, typical_uj=max(prior.typical_uj, float(fit.energy_uj.abs().quantile(0.7))))
        for _ in progress(range(ROUNDS), "learning the pulses", "round", ROUNDS):
            prior = self._refined(prior, lasing)
        fit = self._fit(prior, lasing)
        usual = _usual_shots(fit)
        current_ka = (lasing - fit.signal)[usual, CURRENT] + self.template.current_ka
        jitter_fs = prior.time_covariance.diagonal().sqrt()
        signature = learn_signature(
            current_ka,
            self.template.time_fs,
            fit.whole.time_fs[usual],
            prior.time_fs,
            jitter_fs,
            prior.sigma_fs,
        )
        return replace(prior, signature=signature)

    def _mask_bins(self, fwhm_fs: float) -> int:
        bins = round((self.mask_fs or MASK_PER_FWHM * fwhm_fs) / self.template.step_fs)
        return min(max(bins, MIN_MASK_BINS), int(0.8 * len(self.template.time_fs)) // self.pulses)

    def _open(self, fwhm_fs: float, roughness: Sequence[Sequence[float]]) -> PulsePrior:
        """Pulses of about this width, anywhere in the window, with S2's scale left free."""
        time_fs, sigma_fs = self.template.time_fs, fwhm_fs / FWHM_PER_SIGMA
        first, last = self.widest_window_fs
        shapes = unit_pulse(
            time_fs, torch.linspace(first, last, 15).to(time_fs), time_fs.new_tensor(sigma_fs)
        )
        loss_noise, heat_noise = (
            float(amplitude_noise(shapes, channel, self.precision).median()) for channel in (LOSS, SPREAD)
        )
        return PulsePrior(
            window_fs=(first, last),
            mask_bins=self._mask_bins(fwhm_fs),
            time_fs=time_fs.new_full((self.pulses,), (first + last) / 2),
            time_covariance=torch.eye(self.pulses).to(time_fs) * (last - first) ** 2,
            signature=time_fs.new_zeros(len(TAPS_SIGMAS)),
            log_sigma=time_fs.new_full((self.pulses,), log(sigma_fs)),
            log_sigma_scatter=time_fs.new_full((self.pulses,), 0.25),
            roughness=time_fs.new_tensor(roughness),
            shear_fs_per_mev=0.0,
            shear_range_fs_per_mev=UNKNOWN_SHEAR * sigma_fs / float(self.template.spread_mev),
            heat_per_gw=heat_noise / loss_noise,
            heat_shares=time_fs.new_ones(self.pulses),
            heat_bend=0.0,
            heat_scatter=time_fs.new_tensor(UNKNOWN_HEAT_SCATTER),
            typical_uj=12 * loss_noise,
            learned=False,
        )

    def _fit(self, prior: PulsePrior, deviations: Tensor) -> JudgedFit:
        search = MaskSearch(prior, self.precision, self.template, LEARNING_GAP_FWHMS)
        fit = PulseFit(prior, self.precision, self.template)
        placed = ((batch, search(batch)) for batch in deviations.split(BATCH_SHOTS))
        return concatenate([fit.judged(batch, found.pulses, found.expected) for batch, found in placed])

    def _refined(self, prior: PulsePrior, lasing: Tensor) -> PulsePrior:
        """One round of expectation maximisation, on the shots whose pulses all stand clear of the noise."""
        fit = self._fit(prior, lasing)
        times, log_sigma = fit.whole.time_fs, fit.whole.log_sigma
        usual = _usual_shots(fit)
        doubt = 1 + 10 / int(usual.sum())  # a short run understates the jitter
        # The fitted values are drawn toward the prior by as much as they are in doubt.
        errors = fit.covariance[usual].median(0).values
        time_covariance = torch.cov(times[usual].T).reshape(self.pulses, self.pulses)
        time_covariance = doubt * (time_covariance + errors[TIME, :, TIME].diagonal().diag())
        width_variance = log_sigma[usual].var(0) + errors[WIDTH, :, WIDTH].diagonal()
        time_fs, reach_fs = times[usual].mean(0), 5 * time_covariance.diagonal().sqrt()
        first, last = self.widest_window_fs

        masked_bins = mask_bins(fit.gaussians.time_fs[usual], self.template.time_fs, prior.mask_bins)
        leftover = (lasing - fit.signal)[usual]
        scaled = pinned(prior, self.precision, self.template, select(fit, usual), leftover, masked_bins)
        ratio = scaled.heat_per_gw / prior.heat_per_gw
        refined = replace(
            scaled,
            window_fs=(
                max(first, float((time_fs - reach_fs).min())),
                min(last, float((time_fs + reach_fs).max())),
            ),
            mask_bins=self._mask_bins(FWHM_PER_SIGMA * float(log_sigma[usual].mean(0).max().exp())),
            time_fs=time_fs,
            time_covariance=time_covariance,
            log_sigma=log_sigma[usual].mean(0),
            log_sigma_scatter=(doubt * width_variance).sqrt().clamp(min=0.05),
            typical_uj=float(fit.energy_uj[usual].square().mean().sqrt()),
            learned=True,
        )
        chosen = subsample(usual.nonzero()[:, 0], TUNING_SHOTS)
        start = select(fit.whole, chosen)
        return self._tuned(
            refined, (lasing - fit.excess)[chosen], replace(start, heat_uj=start.heat_uj / ratio)
        )

    def _tuned(self, prior: PulsePrior, lasing: Tensor, start: Gaussians) -> PulsePrior:
        """The roughness and scatter of S2 that make the shots most likely."""
        placement = MaskSearch(prior, self.precision, self.template)(lasing)
        default = lasing.new_tensor([*chain(*USUAL_ROUGHNESS), 0.3]).log()
        free = torch.cat([prior.roughness.flatten(), prior.heat_scatter[None]]).log().clamp(max=0)
        free.requires_grad_()
        optimiser = torch.optim.LBFGS([free], max_iter=7, line_search_fn="strong_wolfe")

        def trial(free: Tensor) -> PulsePrior:
            sizes = free.clamp(-7, 0.5).exp()
            return replace(prior, roughness=sizes[:-1].view(3, -1), heat_scatter=sizes[-1])

        def cost() -> Tensor:
            optimiser.zero_grad()
            evidence = (
                PulseFit(trial(free), self.precision, self.template)
                .judged(lasing, start, placement.expected, steps=1)
                .evidence
            )
            value = (0.5 * (free - default).square().sum() - evidence.sum()) / len(lasing)
            value.backward()
            return value

        optimiser.step(cost)
        return trial(free.detach())


def _usual_shots(fit: Fit) -> Tensor:
    """Shots with every pulse clear of the noise, and none far from where that pulse usually is."""
    times = fit.whole.time_fs
    sigmas = (fit.energy_uj / fit.energy_err_uj).nan_to_num(0)
    threshold = min(CLEAR_SIGMAS, max(2.5, float(sigmas.amin(1).quantile(0.8))))
    clear, by_chance = (sigmas > threshold).all(1), (sigmas < -threshold).all(1)
    if int(clear.sum()) < max(MIN_CLEAR_SHOTS, 0.05 * len(clear), 4 * int(by_chance.sum())):
        raise InputError(
            f"only {int(clear.sum())} of {len(clear)} lasing shots show {times.shape[1]} pulse(s) above the "
            "noise; check that --lasing names a lasing run, "
            "and that --pulses is not more than can be told apart in it"
        )
    offset = (times - times[clear].median(0).values).abs()
    return clear & (offset <= 6.5 * offset[clear].median(0).values + 1e-9).all(1)  # 4.4 sigma
