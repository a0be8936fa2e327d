"""Pulses like those of a lasing run, whose energy is known.

Their shapes are the added spread of measured shots. The loss that goes with a spread is fitted to the run's
plain equation S1. So a model lends its reference and its slots, but not its scale or its idea of a pulse.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d

from ...core.residuals import rms, slope_through_zero
from .curves import FWHM_PER_SIGMA
from .interface import Worker
from .sample import Reduced, chunks
from .template import CURRENT, S2_EXPONENT, lasing_between

FAINT_SHARE = 0.05  # of the peak current: it keeps the loss of an empty slice finite
SHAPE_EXPONENT = 3  # a pulse lends its shape with odds of its strength to this power: weak ones are noisy
PULSE_DIFFERENCE = 0.2  # the prior on one pulse's loss for a given spread, beside that of all
SHAPE_ERROR = 0.015  # of a pulse's energy, as its loss is given the shape of its spread; from simulated beams
CURVE_PRIOR = 0.03  # the ridge that keeps a whole bunch's curve straight where S1 says nothing
JITTER_DEGREE = 3  # of the polynomial in time that a bunch's own jitter adds to its energy
SCATTER_SHARE = 0.03  # of a whole bunch's length: the rms width over which its loss strays from the curve


@dataclass(frozen=True, eq=False)
class Measured:
    """What a worker makes of shots. Profiles are (shots, bins), and what is of each pulse (shots, pulses).

    `s1_gw` and `s2` are the plain equations against the reference, with the pulses' tails beyond the masks.
    """

    status: np.ndarray
    current_ka: np.ndarray
    s1_gw: np.ndarray
    s2: np.ndarray
    pulse_energy_uj: np.ndarray
    pulse_energy_err_uj: np.ndarray
    pulse_time_fs: np.ndarray
    pulse_time_err_fs: np.ndarray
    pulse_fwhm_fs: np.ndarray
    duration_fs: np.ndarray
    duration_err_fs: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Measured:
        return Measured(*(values[rows] for values in vars(self).values()))

    def __len__(self) -> int:
        return len(self.status)

    @property
    def usable(self) -> np.ndarray:
        return np.flatnonzero(self.status == 0)


@dataclass(frozen=True, eq=False)
class KnownPulses:
    """`loss_mev` is (shots, pulses, bins) and `added_mev2` (shots, bins).

    `scale_err` (pulses) is the share by which the loss that goes with a spread is in doubt.
    """

    loss_mev: np.ndarray
    added_mev2: np.ndarray
    scale_err: np.ndarray


def measured_by(worker: Worker, shots: Sequence[Reduced]) -> Measured:
    batches = []
    for found in map(worker, chunks(shots, worker.batch_shots)):
        measured, reference = found.moments()
        measured = torch.cat([measured[:, :1].clamp(min=0), measured[:, 1:]], 1)  # rounding can go below zero
        _, s1_gw, s2 = lasing_between(measured, reference).unbind(1)
        batches.append(found.columns | {"current_ka": measured[:, CURRENT], "s1_gw": s1_gw, "s2": s2})
    return Measured(
        *(torch.cat([each[field.name] for each in batches]).numpy() for field in fields(Measured))
    )


def short_pulses(
    lasing: Measured, hosts: Measured, time_fs: np.ndarray, hidden: np.ndarray, rng: np.random.Generator
) -> KnownPulses:
    """One for each slot of each lasing-off host. Shear divides each slice's change of energy by `hidden`."""
    step_fs, (count, pulses) = time_fs[1] - time_fs[0], hosts.pulse_time_fs.shape
    shares = _shares(lasing, time_fs)
    s2 = shares * (lasing.s2 * hidden**2)[:, None]
    spread, s1_uj = step_fs * s2.sum(2), step_fs * (shares * (lasing.s1_gw * hidden)[:, None]).sum(2)

    terms = np.stack([spread, spread * np.log1p(np.abs(spread) / rms(spread))], axis=2)
    curve_uj = terms @ np.linalg.lstsq(terms.reshape(-1, 2), s1_uj.ravel(), rcond=None)[0]
    factor, error = np.array([slope_through_zero(*each) for each in zip(curve_uj.T, s1_uj.T)]).T
    trust = PULSE_DIFFERENCE**2 / (PULSE_DIFFERENCE**2 + error**2)
    curve_uj *= 1 + trust * (factor - 1)
    noise_uj = step_fs * (_shares(hosts, time_fs) * hosts.s1_gw[:, None]).sum(2)
    scatter = _scatter(s1_uj - curve_uj, noise_uj, curve_uj)

    shapes = np.empty((count, pulses, len(time_fs)))
    for pulse in range(pulses):
        odds = s2[:, pulse].clip(min=0).sum(1) ** SHAPE_EXPONENT
        for row, shape in enumerate(rng.choice(s2[:, pulse].clip(min=0), count, p=odds / odds.sum())):
            lag_fs = time_fs - hosts.pulse_time_fs[row, pulse]
            shapes[row, pulse] = np.interp(lag_fs, time_fs - time_fs @ shape / shape.sum(), shape, 0, 0)
    shapes /= step_fs * shapes.sum(2, keepdims=True)
    donors, current_ka = np.arange(count) * len(spread) // count, _lit(hosts.current_ka)
    energy_uj = curve_uj[donors].clip(min=0) * _lognormal(scatter, rng.normal(size=(count, pulses)))
    of_shear = step_fs * shapes.mean(0) @ np.abs(hidden - 1)
    return KnownPulses(
        energy_uj[..., None] * shapes / current_ka[:, None],
        (spread[donors, :, None].clip(min=0) * shapes).sum(1) / current_ka**S2_EXPONENT,
        np.sqrt(trust * error**2 + of_shear**2 + SHAPE_ERROR**2),
    )


def whole_bunch(
    lasing: Measured, hosts: Measured, time_fs: np.ndarray, mean_uj: float, rng: np.random.Generator
) -> KnownPulses:
    """One for each lasing-off host. S1 is blind to the run's mean energy, so that is given."""
    current_ka, s2 = lasing.current_ka, lasing.s2.clip(min=0)
    added_mev2 = s2 * current_ka ** (1 - S2_EXPONENT) / _lit(current_ka)
    strength = added_mev2 / np.average(added_mev2, weights=s2)
    length_bins = current_ka.mean(0).sum() ** 2 / np.square(current_ka.mean(0)).sum()
    width_bins = SCATTER_SHARE * length_bins

    def detail(power_gw: np.ndarray, own_ka: np.ndarray = current_ka) -> np.ndarray:
        """What neither the bunch's jitter nor the camera's noise hides of profiles (shots, bins)."""
        jitter = np.linalg.qr(own_ka[..., None] * np.vander(time_fs / time_fs.max(), JITTER_DEGREE + 1))[0]
        along = np.einsum("sbk,sk->sb", jitter, np.einsum("sbk,sb->sk", jitter, power_gw))
        return gaussian_filter1d(power_gw - along, width_bins / 2)

    straight_gw = s2 * mean_uj / (s2.sum(1).mean() * (time_fs[1] - time_fs[0]))
    bends = [np.exp(-rate * strength) for rate in (1, 3)]
    terms = np.array([straight_gw * (bend - np.average(bend, weights=s2)) for bend in bends])
    design = np.array([detail(term).ravel() for term in terms])
    ridge = np.square(CURVE_PRIOR * detail(straight_gw)).sum() * np.eye(len(terms))
    sizes = np.linalg.solve(design @ design.T + ridge, design @ detail(lasing.s1_gw - straight_gw).ravel())
    curve_gw = (straight_gw + np.tensordot(sizes, terms, 1)).clip(min=0)
    # The place in the bunch matters too. The run's mean S1 shows how.
    seen_gw, fitted_gw = (gaussian_filter1d(each.mean(0), width_bins) for each in (lasing.s1_gw, curve_gw))
    faint_gw = FAINT_SHARE * fitted_gw.mean()
    curve_gw *= (seen_gw.clip(min=0) + faint_gw) / (fitted_gw + faint_gw)
    curve_gw *= straight_gw.sum() / curve_gw.sum()

    waves = gaussian_filter1d(rng.normal(size=(len(hosts) + len(s2), len(time_fs))), width_bins, mode="wrap")
    trial, waves = np.split(waves / rms(waves), [len(s2)])
    left_gw, noise_gw = detail(lasing.s1_gw - curve_gw), detail(hosts.s1_gw, hosts.current_ka)
    scatter = _scatter(left_gw - left_gw.mean(0), noise_gw, detail(curve_gw * trial))

    # Bunches differ in length, so slices are matched by the share of the charge that lies before them.
    donors = np.arange(len(hosts)) * len(s2) // len(hosts)
    pairs = list(zip(_share_before(hosts.current_ka), _share_before(current_ka)[donors], donors))
    loss_mev, added_mev2 = (
        np.array([np.interp(own, theirs, values[donor]) for own, theirs, donor in pairs])
        for values in (curve_gw / _lit(current_ka), added_mev2)
    )
    return KnownPulses((loss_mev * _lognormal(scatter, waves))[:, None], added_mev2, np.zeros(1))


def _shares(shots: Measured, time_fs: np.ndarray) -> np.ndarray:
    """(shots, pulses, bins): how much of each slice's lasing belongs to each pulse."""
    sigmas = (time_fs - shots.pulse_time_fs[..., None]) * FWHM_PER_SIGMA / shots.pulse_fwhm_fs[..., None]
    strength_uj = np.hypot(shots.pulse_energy_uj, shots.pulse_energy_err_uj)
    weights = strength_uj[..., None] * np.exp(-np.square(sigmas.clip(-10, 10)) / 2)
    return weights / weights.sum(1, keepdims=True)


def _scatter(left: np.ndarray, noise: np.ndarray, signal: np.ndarray) -> float:
    """What a curve has `left` of S1 beyond its lasing-off `noise`, as a share of the `signal`."""
    return float(np.sqrt(max(rms(left) ** 2 - rms(noise) ** 2, 0)) / rms(signal))


def _lognormal(scatter: float, normal: np.ndarray) -> np.ndarray:
    """With a mean of 1 and this rms."""
    variance = np.log1p(scatter**2)
    return np.exp(np.sqrt(variance) * normal - variance / 2)


def _lit(current_ka: np.ndarray) -> np.ndarray:
    return np.maximum(current_ka, FAINT_SHARE * current_ka.max(1, keepdims=True))


def _share_before(current_ka: np.ndarray) -> np.ndarray:
    return (current_ka.cumsum(1) - current_ka / 2) / current_ka.sum(1, keepdims=True)
