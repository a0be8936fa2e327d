"""The few numbers that sum up a run or a step. Each is given only if the shots bear it out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

Columns = Mapping[str, np.ndarray]

FEWEST_SHOTS = 20
# A model sets its threshold for 1% on a few hundred lasing-off pulses, which leaves up to 3% possible.
MOST_FALSE_ALARMS = 0.03
# Gaussian noise never gets this far. The rate allows for heavy tails.
STRONG_SIGMAS, MOST_STRONG_FALSE_ALARMS = 5.0, 0.002
P_VALUE = 1e-3
MEDIAN_ERROR = np.sqrt(np.pi / 2)  # in standard errors of the mean


class Estimate(NamedTuple):
    """`error` is the 1 sigma of `value`. `jitter` is the rms from shot to shot, noise included."""

    value: float
    error: float
    jitter: float

    def __str__(self) -> str:
        """To the error's first digit, and at most two decimals."""
        decimals = int(np.clip(-np.floor(np.log10(max(self.error, 1e-9))), 0, 2))
        return f"{self.value:.{decimals}f} ± {max(self.error, 10.0**-decimals):.{decimals}f}"


@dataclass(frozen=True)
class Numbers:
    """Of the usable shots. `Numbers()` says nothing.

    `pulses` is how many a shot can hold above the noise, and `lasing_share` the share that hold any.
    `energy_uj` has the mean of each of the model's pulses, or None for one that is only noise. `ratio` is the
    second's mean over the first's. Means are over all usable shots, since any selection would bias them.
    `delay_fs` and `duration_fs` are medians over the shots that show them.
    """

    pulses: int | None = None
    lasing_share: float | None = None
    energy_uj: tuple[Estimate | None, ...] = ()
    total_uj: Estimate | None = None
    ratio: Estimate | None = None
    delay_fs: Estimate | None = None
    duration_fs: Estimate | None = None


class Detections(NamedTuple):
    """`found` (shots, pulses) are the pulses that stand above the noise, less those that only noise gives.

    `paired` (shots) show the first two, if more shots do than false alarms explain.
    """

    found: np.ndarray
    paired: np.ndarray
    pulses: int
    lasing_share: float

    @property
    def lasing(self) -> np.ndarray:
        return self.found.any(1)


def detect(shots: Columns) -> Detections:
    """Tests the shots above the model's threshold against the number that noise would put there."""
    count = shots["pulse_count"]
    sigmas = shots["pulse_energy_uj"] / np.maximum(shots["pulse_energy_err_uj"], 1e-9)
    counted = (-sigmas).argsort(1).argsort(1) < count[:, None]
    strong = counted & (sigmas > STRONG_SIGMAS)
    real = np.array([_beyond_noise(*each) for each in zip(counted.T, strong.T)])
    found, paired = counted & real, np.zeros(len(count), bool)
    if not real.any():
        return Detections(found, paired, 0, 0.0)
    # Noise is as often below minus the threshold as above it, so that side counts this run's false alarms.
    mirrored = np.count_nonzero((sigmas < -sigmas[counted].min())[count == 0][:, real].any(1))
    seen, sure = found.any(1), (strong & real).any(1)
    lasing, weak = seen.sum() - mirrored, seen.sum() - sure.sum()
    if 0 < sure.sum() < len(count) / 2 and weak - mirrored <= 3 * np.sqrt(weak + mirrored):
        found, lasing = found & sure[:, None], sure.sum()
    either = counted[:, :2].any(1)
    if real[:2].sum() == 2 and _beyond_noise(counted[either, :2].all(1), strong[either, :2].all(1)):
        paired = found[:, :2].all(1)
    pulses = int(real.sum())
    while pulses > 1 + paired.any() and _in_turn(found, pulses):
        pulses -= 1
    return Detections(found, paired, pulses, max(int(lasing), 1) / len(count))


def numbers_of(shots: Columns, zero_error_uj: float = 0.0) -> Numbers:
    """`shots` are usable ones. `zero_error_uj` is common to them all, so no mean lessens it."""
    energy_uj = shots["pulse_energy_uj"].astype(float)
    if len(energy_uj) < FEWEST_SHOTS:
        return Numbers()
    seen = detect(shots)
    if not seen.pulses:
        return Numbers(0, 0.0, (None,) * energy_uj.shape[1])
    real, paired = seen.found.any(0), seen.paired
    return Numbers(
        seen.pulses,
        seen.lasing_share,
        tuple(_mean(each, zero_error_uj) if is_real else None for each, is_real in zip(energy_uj.T, real)),
        _mean(energy_uj.sum(1), zero_error_uj * np.sqrt(len(real))),
        _ratio(energy_uj[:, 0], energy_uj[:, 1], zero_error_uj)
        if seen.pulses > 1 and real[:2].all()
        else None,
        median_of(shots["delay_fs"][paired]),
        median_of(shots["duration_fs"][seen.lasing]),
    )


def median_of(values: np.ndarray) -> Estimate | None:
    values = values[np.isfinite(values)].astype(float)
    if len(values) < 3:
        return None
    low, middle, high = np.quantile(values, (0.16, 0.5, 0.84)).tolist()
    jitter = (high - low) / 2
    return Estimate(middle, float(MEDIAN_ERROR * jitter / np.sqrt(len(values) - 2)), jitter)


def _mean(values: np.ndarray, common_error: float) -> Estimate:
    jitter = float(values.std(ddof=1))
    return Estimate(
        float(values.mean()), float(np.hypot(jitter / np.sqrt(len(values)), common_error)), jitter
    )


def _ratio(first: np.ndarray, second: np.ndarray, common_error: float) -> Estimate | None:
    """By the delta method, which holds once the first mean is clear of zero."""
    below = _mean(first, common_error)
    if below.value <= 3 * below.error:
        return None
    ratio = float(second.mean() / below.value)
    residual = _mean(second - ratio * first, common_error * np.hypot(1, ratio))
    return Estimate(ratio, residual.error / below.value, residual.jitter / below.value)


def _beyond_noise(counted: np.ndarray, strong: np.ndarray) -> bool:
    """A binomial test at each threshold: the lower finds weak lasing, and the higher rare lasing."""
    return any(
        special.bdtrc(int(passed.sum()) - 1, len(passed), rate) < P_VALUE
        for passed, rate in ((counted, MOST_FALSE_ALARMS), (strong, MOST_STRONG_FALSE_ALARMS))
    )


def _in_turn(found: np.ndarray, pulses: int) -> bool:
    """Whether so many pulses meet under half as often as by chance, as when one takes either place."""
    by_chance = np.sort(found.mean(0))[-pulses:].prod()
    return special.bdtr(int(np.sum(found.sum(1) >= pulses)), len(found), by_chance / 2) < P_VALUE
