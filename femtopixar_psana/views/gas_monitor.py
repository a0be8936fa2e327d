"""The XTCAV's energies against the gas monitor's. Both are noisy, and the monitor may glitch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .numbers import FEWEST_SHOTS

AGREES, SCALE, OFFSET, UNCORRELATED = "agrees", "scale", "offset", "uncorrelated"
SLOPES = 0.7, 1.4  # what the two calibrations and the transport may differ by
SIGMAS = 3.0
OUTLIER_SIGMAS, MOST_OUTLIERS = 6.0, 0.03
MONITOR_NOISE = 0.1  # of its reading, at most
ERROR_BAR_SLACK = 1.5  # by which the true noise may exceed the error bars
HARMLESS_OFFSET = 0.05  # of the mean energy
SIGMA_PER_MAD = 1.4826


class Bounded(NamedTuple):
    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Comparison:
    """XTCAV = `slope` x monitor + `intercept_uj`, over the `kept` shots. A steady beam fixes no line.

    The bounds are the regressions of each reading on the other, between which the true line lies whatever
    their noise, widened by their sampling error.
    """

    outcome: str
    kept: np.ndarray
    outliers: int
    monitor_uj: float
    xtcav_uj: float
    r: float
    slope: Bounded | None = None
    intercept_uj: Bounded | None = None

    def sentence(self) -> str:
        text = (
            f"The gas monitor reads {self.monitor_uj:.1f} µJ on average, and the XTCAV {self.xtcav_uj:.1f} µJ"
        )
        if self.slope and self.intercept_uj:
            text += "; the line has a slope of {:.2f} ({:.2f} to {:.2f})".format(*self.slope)
            text += " and an intercept of {:.1f} µJ ({:.1f} to {:.1f})".format(*self.intercept_uj)
            text += f", with r = {self.r:.3f}."
        elif self.outcome == UNCORRELATED:
            text += f"; from shot to shot, r = {self.r:.2f}."
        else:
            text += "; the energy is too steady to fix a line."
        return text + f" {self.outliers:,} reading(s) far off the rest are left out." * bool(self.outliers)


def compare(gem_uj: np.ndarray, energy_uj: np.ndarray, error_uj: np.ndarray) -> Comparison | None:
    """All are (shots). None if the monitor has too few readings, or is stuck."""
    kept = np.isfinite(gem_uj) & np.isfinite(energy_uj)
    x, y, noise = (each[kept].astype(float) for each in (gem_uj, energy_uj, error_uj))
    if len(x) < FEWEST_SHOTS or not np.ptp(y):
        return None
    usual = _usual(x, y, noise)
    kept[kept] = usual
    x, y, noise_uj = x[usual], y[usual], float(np.sqrt(np.mean(noise[usual] ** 2)))
    if not (np.ptp(x) and np.ptp(y)):
        return None
    (xx, xy), (_, yy) = np.cov(x, y)
    r = float(np.clip(xy / np.sqrt(xx * yy), -0.999999, 0.999999))
    found = Comparison(AGREES, kept, int((~usual).sum()), float(x.mean()), float(y.mean()), r)
    r_low, r_high = np.tanh(np.arctanh(r) + np.array([-SIGMAS, SIGMAS]) / np.sqrt(len(x) - 3))
    if r_low > 0:
        sampling = SIGMAS * np.sqrt((1 - r**2) / (len(x) - 2)) / r
        direct, reverse = xy / xx, yy / xy
        # The method of moments, with the error bars as the XTCAV's noise.
        best = max(direct, (yy - noise_uj**2) / xy)
        slope = Bounded(best, direct * (1 - sampling), reverse / max(1 - sampling, 1e-3))
        at_zero = (found.xtcav_uj - each * found.monitor_uj for each in slope)
        reach = SIGMAS * np.sqrt(yy * (1 - r**2) / len(x))
        middle, *ends = at_zero
        found = replace(
            found, slope=slope, intercept_uj=Bounded(middle, min(ends) - reach, max(ends) + reach)
        )
    if r_high < _least_r(yy, noise_uj, found.xtcav_uj) or found.outliers > max(2, MOST_OUTLIERS * len(usual)):
        return replace(found, outcome=UNCORRELATED)
    sampling_uj = SIGMAS * np.std(y - x) / np.sqrt(len(x))
    return replace(found, outcome=_outcome(found, noise_uj, sampling_uj, float(np.sqrt(xx))))


def _usual(x: np.ndarray, y: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Which readings lie near a resistant line. Only the monitor glitches, so it is the response."""
    dx, dy = x - np.median(x), y - np.median(y)
    slopes = dx / np.where(dy, dy, np.inf)
    order = slopes.argsort()
    weights = np.cumsum(dy[order] ** 2)
    gain = slopes[order[weights.searchsorted(weights[-1] / 2)]]
    residual = np.abs(dx - gain * dy)
    expected = max(abs(gain), 1) * np.hypot(noise, MONITOR_NOISE * y)
    return residual <= OUTLIER_SIGMAS * np.maximum(SIGMA_PER_MAD * np.median(residual), expected)


def _least_r(variance: float, noise_uj: float, mean_uj: float) -> float:
    """What the beam's own jitter must give, even with a monitor whose noise is as large as that jitter."""
    jitter = variance - (ERROR_BAR_SLACK * noise_uj) ** 2
    if jitter <= 0:
        return -1.0
    return jitter / np.sqrt(variance * (jitter + max(jitter, (MONITOR_NOISE * mean_uj) ** 2)))


def _outcome(found: Comparison, noise_uj: float, sampling_uj: float, monitor_rms_uj: float) -> str:
    """They agree if a line through zero, with a slope that is allowed, fits."""
    _, low, high = found.slope or (1.0, *SLOPES)
    if low > SLOPES[1] or high < SLOPES[0]:
        return SCALE
    harmless_uj = max(HARMLESS_OFFSET * abs(found.xtcav_uj), noise_uj / 2)
    if found.intercept_uj and max(found.intercept_uj.low, -found.intercept_uj.high) > harmless_uj:
        return OFFSET
    least, most = sorted(slope * found.monitor_uj for slope in SLOPES)
    if least - harmless_uj - sampling_uj <= found.xtcav_uj <= most + harmless_uj + sampling_uj:
        return AGREES
    # Where the XTCAV sees nothing, no factor explains a reading. One that jitters may be light, though.
    unlit, steady = abs(found.xtcav_uj) <= harmless_uj, abs(found.monitor_uj) > SIGMAS * monitor_rms_uj
    return OFFSET if unlit and steady else SCALE
