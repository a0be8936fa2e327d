"""Learns the model from shots without labels, by stochastic expectation maximisation.

Training and adapting differ only in which shots they have, and in how much they leave free.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum

import torch
from torch import Tensor

from ...core.errors import NoLasing
from ...core.progress import Progress, silent
from ...core.sampling import subsample
from ...core.tensors import select
from ..common.settings import TrainSettings
from ..common.summary import small_sample_factor
from ..common.template import SPREAD
from .covariance import CovarianceFit
from .guess import width_in_bins
from .modes import first_scatter, with_scatter
from .posterior import Inference, Posterior
from .prior import PulsePrior
from .profiles import Group, updated_profiles
from .reference import GaussianReference
from .zero_level import MonitorLine, fit_monitor_line

CLEAR_SIGMAS = 2.5
OUTLIER_SIGMAS = 5.0
FEWEST_CLEAR_SHOTS, LEAST_CLEAR_SHARE = 5, 0.05
SHOTS_FOR_A_GUESS = 400
FEWEST_READINGS = 150


class TooFewPulses(NoLasing):
    """The lasing run does not show as many as are asked for."""


class Free(IntEnum):
    """What is learned. Each includes those before it."""

    PULSES = 0
    MEAN = 1  # the mean bunch and the imprints
    NOISE = 2


ROUNDS = {Free.PULSES: 4, Free.MEAN: 5, Free.NOISE: 9}


@dataclass(frozen=True, eq=False)
class Calibration:
    """`scatter` (P, modes) is as `with_scatter` takes it. Only a lasing run with a monitor has a `line`."""

    reference: GaussianReference
    prior: PulsePrior
    scatter: Tensor | None = None
    line: MonitorLine | None = None


@dataclass(frozen=True, eq=False)
class Run:
    """Deviations (shots, 3, bins), and the gas monitor's readings (shots) for the lasing ones."""

    lasing: Tensor
    off: Tensor | None = None
    gem_uj: Tensor | None = None


def with_readings(shots: Tensor, gem_uj: Tensor) -> tuple[Tensor, Tensor | None]:
    """The shots (shots, ...) that have a reading, and those readings. With too few: all shots, and None."""
    read = gem_uj.isfinite()
    return (shots[read], gem_uj[read]) if read.sum() >= FEWEST_READINGS else (shots, None)


def calibrate(
    start: Calibration,
    run: Run,
    free: Free,
    rounds: int,
    settings: TrainSettings,
    progress: Progress = silent,
    earlier_covariance: Tensor | None = None,
) -> Calibration:
    """It draws on torch's random state."""
    state = start if start.prior.learned else _located(start, run.lasing)
    template, imprint_mean, noise = state.reference.template, state.prior.imprint, None
    sample = run.lasing if run.off is None else run.off
    imprint_rms = sample.var(0, correction=0).sqrt().median(1).values if free >= Free.MEAN else None
    for number in progress(range(rounds), "learning the pulses", "round", rounds):
        reference, prior = state.reference, state.prior
        draw = 2 * number >= rounds  # the likeliest placements bring an imprint out of the noise sooner
        groups, line = _groups(state, run, free, draw)
        lasing = groups[0].posterior
        prior, change = updated_profiles(groups, imprint_mean, imprint_rms)
        precision = reference.precision
        if free == Free.NOISE:
            draws = [reference.unwhitened(g.posterior.noise - g.posterior.noise.mean(0)) for g in groups]
            if noise is None or number == rounds // 2:
                noise = CovarianceFit(draws[-1], template, earlier_covariance)
            precision = noise.precision(torch.cat(draws))
        if line:
            prior = _zeroed(prior, line)
            imprint_mean = imprint_mean + line.zero_uj[:, None, None] * prior.response
        prior, scatter = _with_slots(prior, lasing, template.time_fs), _scatter(state, lasing)
        state = Calibration(
            GaussianReference(template, reference.mean + change, precision),
            replace(
                with_scatter(prior, float(template.spread_mev), scatter),
                mask_bins=width_in_bins(template, settings, float(prior.sigma_fs.max())),
            ),
            scatter,
        )
    posterior = Inference(state.prior, state.reference)(run.lasing, draw=False)
    _clear(select(posterior, _usual(posterior)))
    if run.gem_uj is None:
        return state
    line, blind = _line(posterior, run.gem_uj), free >= Free.MEAN and run.off is None
    return replace(state, prior=_zeroed(state.prior, line) if blind else state.prior, line=line)


def _located(start: Calibration, lasing: Tensor) -> Calibration:
    """A first guess at the slots' times and the response, from shots whose pulses all stand clear."""
    template, inference = start.reference.template, Inference(start.prior, start.reference)
    posterior = inference(subsample(lasing, SHOTS_FOR_A_GUESS), draw=False)
    posterior = select(posterior, _clear(posterior))
    posterior = select(posterior, _usual(posterior))
    prior, _ = updated_profiles([Group(inference, posterior)], start.prior.imprint, None)
    prior = replace(prior, learned=True, typical_uj=float(posterior.energy_uj.square().mean().sqrt()))
    scatter = first_scatter(prior.pulses)
    prior = with_scatter(_with_slots(prior, posterior, template.time_fs), float(template.spread_mev), scatter)
    # These shots were chosen, so they understate the jitter.
    covariance = prior.slot_covariance + prior.sigma_fs.square().diag() / 4
    return Calibration(start.reference, replace(prior, slot_covariance=covariance), scatter)


def _groups(state: Calibration, run: Run, free: Free, draw: bool) -> tuple[list[Group], MonitorLine | None]:
    """The lasing shots, and any lasing-off ones that are needed. The line is for want of those."""
    inference, line, total_uj = Inference(state.prior, state.reference), None, None
    blind = free >= Free.MEAN and run.off is None
    if run.gem_uj is not None:
        few = subsample(torch.arange(len(run.lasing)), SHOTS_FOR_A_GUESS)
        line = _line(inference(run.lasing[few], draw=draw), run.gem_uj[few])
        if blind or line.usable:
            total_uj = line.total_uj(run.gem_uj, known_noise=not blind or free < Free.NOISE)
    lasing = inference(run.lasing, total_uj, draw)
    usual = _usual(lasing)
    lasing, total_uj = select(lasing, usual), None if total_uj is None else total_uj[usual]
    groups = [Group(inference, lasing, total_uj)]
    if free >= Free.MEAN and run.off is not None:
        inference = Inference(state.prior, state.reference, lasing=False)
        groups.append(Group(inference, inference(run.off, draw=draw)))
    return groups, line if blind else None


def _line(posterior: Posterior, gem_uj: Tensor) -> MonitorLine:
    usual = _usual(posterior)
    return fit_monitor_line(select(posterior, usual), gem_uj[usual])


def _zeroed(prior: PulsePrior, line: MonitorLine) -> PulsePrior:
    weakest = prior.response.clone()
    weakest[:, SPREAD] *= prior.strength(0 * weakest[:, SPREAD]) ** prior.s2_exponent
    return replace(prior, imprint=prior.imprint + line.zero_uj[:, None, None] * weakest)


def _with_slots(prior: PulsePrior, lasing: Posterior, time_fs: Tensor) -> PulsePrior:
    times_fs, grid = time_fs[lasing.slot], torch.eye(prior.pulses) * prior.step_fs**2 / 4
    covariance = torch.cov(times_fs.T).reshape(prior.pulses, prior.pulses)
    return replace(
        prior,
        slot_fs=times_fs.mean(0),
        slot_covariance=small_sample_factor(len(times_fs)) * covariance + grid,
    )


def _scatter(state: Calibration, lasing: Posterior) -> Tensor:
    """MacKay's update of each mode's variance. The usual size counts as one more shot."""
    usual = first_scatter(state.prior.pulses)
    now = usual if state.scatter is None else state.scatter
    return ((now**2 * lasing.modes.square().sum(0) + usual**2) / (lasing.determined.sum(0) + 1)).sqrt()


def _usual(posterior: Posterior) -> Tensor:
    """Which shots lie near the median in their slots' times and in their misfit."""
    values = torch.cat([posterior.slot, posterior.misfit.log()[:, None]], dim=1).nan_to_num(torch.inf)
    apart = (values - values.median(0).values).abs()
    return (apart <= OUTLIER_SIGMAS * 1.48 * apart.median(0).values + 1).all(1)


def _clear(posterior: Posterior) -> Tensor:
    """Which shots have every pulse above the noise. Raises if too few have."""
    sigmas = posterior.energy_uj / posterior.variance_uj2.sqrt()
    clear, by_chance = (sigmas > CLEAR_SIGMAS).all(1), (sigmas < -CLEAR_SIGMAS).all(1)
    if clear.sum() < max(FEWEST_CLEAR_SHOTS, LEAST_CLEAR_SHARE * len(clear), 4 * int(by_chance.sum())):
        raise TooFewPulses(
            f"only {int(clear.sum())} of {len(clear)} shots of the lasing run show {sigmas.shape[1]} "
            "pulse(s) above the noise; check that it lases, "
            "and that --pulses is not more than can be told apart in it"
        )
    return clear
