"""A bunch behind a slotted foil, or one or two that lase all along, as the XTCAV camera would see them.

It is a model, not a measurement. The current is a flat top with two horns. Slice energy follows an RF chirp
and the wake of that current. Each slot leaves a current bump, a space-charge kick and a narrower slice,
lasing or not. Microbunching is new on every shot. Lasing takes P/I from a slice, and adds a spread with a
long tail to low energy. Its variance follows the paper's equation S2, but for saturation and taper.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf

import numpy as np
from scipy import fft, ndimage
from scipy.special import expit

from ..core.shot import Shot

FULL_SCALE = 4095
FIRST_SECOND = 1_150_000_000  # psana counts from 1990
BEAM_RATE_HZ = 120
BEAM_ENERGY_MEV, ENERGY_JITTER_MEV = 12_000.0, 2.0
WHOLE_BUNCH_SHAPE = 50  # of the gamma distribution of its energy, which so varies by 14%
PROFILE_FS = np.arange(-200, 200.1, 0.25)
SIGMA_PER_FWHM = 1 / np.sqrt(8 * np.log(2))


@dataclass(frozen=True)
class Beamline:
    """One set-up of the machine and the camera."""

    slots_fs: tuple[float, ...] = (-8.0, 12.0)  # with none, the whole bunch lases
    pulse_uj: float = 30.0  # the mean; behind a slot, single shots vary by 70%
    pulse_fwhm_fs: float = 6.5  # or that of a whole bunch's spikes
    spikiness: float = 0.0  # depth of the SASE spikes within a pulse
    slot_jitter_fs: float = 2.2
    charge_pc: float = 250.0
    length_fs: float = 130.0
    length_jitter: float = 0.035
    horns: float = 0.5
    chirp_mev: float = 22.0  # head to tail
    wake_mev: float = 12.0
    spread_mev: float = 2.8
    microbunching_mev: float = 0.25
    foil_mev: float = 1.2
    heating_mev: float = 3.0  # variance added per MeV of mean loss
    strand: float = 0.0  # share of the charge in a second strand that does not lase
    shear_fs_per_mev: float = 0.0  # energy changes arrival time, so lasing moves charge
    fs_per_px: float = 1.0
    mev_per_px: float = 0.5
    resolution_fs: float = 1.8
    peak_counts: float = 800.0
    pedestal_counts: float = 40.0
    read_noise_counts: float = 6.0
    frame: tuple[int, int] = (256, 288)
    saturation_mev: float = inf  # a loss that adds half as much variance for each MeV
    taper_mev: float = inf  # a loss at which trapped electrons add as much again
    end_lasing: float = 0.0  # of the horns of a whole bunch, beside its core
    drift_mev: float = 0.0  # of the beam's energy, when it lases
    beam_energy_noise_mev: float = 0.5
    twin: tuple[float, float, float] | None = None  # a second bunch's delay, energy and relative lasing


@dataclass(frozen=True, eq=False)
class Truth:
    """What really happened, per pulse. Times count from the centre of charge.

    `fwhm_fs` is that of a Gaussian with the pulse's rms width, instrument resolution included.
    So is `power_gw`, which is of all the pulses on the axis `PROFILE_FS`.
    """

    energy_uj: np.ndarray
    time_fs: np.ndarray
    fwhm_fs: np.ndarray | None = None
    power_gw: np.ndarray | None = None

    @property
    def duration_fs(self) -> float:
        """From 10% to 90% of the energy."""
        if self.power_gw is None or not self.power_gw.any():
            return np.nan
        running = np.cumsum(self.power_gw)
        return float(np.ptp(np.interp((0.1, 0.9), running / running[-1], PROFILE_FS)))


def simulate(beamline: Beamline, count: int, seed: int, lasing: bool = True) -> Iterator[tuple[Shot, Truth]]:
    """Shots and their truth. With the same seed, `lasing=False` gives the very same bunches."""
    pedestal = _pedestal(beamline)
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        fs_per_px = beamline.fs_per_px * rng.normal(1, 0.003)
        charge_pc = beamline.charge_pc * rng.normal(1, 0.01)
        drift_mev = beamline.drift_mev * lasing
        light, truth, offset_mev = _fire_all(beamline, fs_per_px, charge_pc, lasing, drift_mev, rng)
        gem_uj = truth.energy_uj.sum() * rng.normal(1, 0.04) + rng.normal(0, 1)
        image = _expose(beamline, pedestal, light, rng)
        energy_mev = BEAM_ENERGY_MEV + offset_mev + rng.normal(0, beamline.beam_energy_noise_mev)
        shot = Shot(image, fs_per_px, beamline.mev_per_px, charge_pc, gem_uj, _timestamp(index), (0, 0))
        yield replace(shot, beam_energy_mev=energy_mev), truth


def simulate_dark(beamline: Beamline, count: int, seed: int) -> Iterator[Shot]:
    """Frames without beam."""
    pedestal, rng = _pedestal(beamline), np.random.default_rng(seed)
    for index in range(count):
        image = _expose(beamline, pedestal, np.zeros((0, 0)), rng)
        yield Shot(image, timestamp=_timestamp(index), origin_px=(0, 0))


def _timestamp(index: int) -> int:
    second, tick = divmod(index, BEAM_RATE_HZ)
    return (FIRST_SECOND + second) << 32 | 100 + tick * 10**9 // BEAM_RATE_HZ


def _gaussian(t: np.ndarray, centre: np.ndarray | float, sigma: np.ndarray | float) -> np.ndarray:
    return np.exp(-np.square((t - centre) / sigma) / 2)


def _waves(t: np.ndarray, period_fs: float, rng: np.random.Generator) -> np.ndarray:
    """Band-limited noise of unit variance, as the real part; the imaginary part is its quadrature."""
    count = 40
    frequency = 2 * np.pi / period_fs * rng.rayleigh(0.8, (count, 1))
    return np.sqrt(2 / count) * np.exp(1j * (frequency * t + rng.uniform(0, 2 * np.pi, (count, 1)))).sum(
        axis=0
    )


def _fire_all(
    b: Beamline, fs_per_px: float, charge_pc: float, lasing: bool, drift_mev: float, rng: np.random.Generator
) -> tuple[np.ndarray, Truth, float]:
    """The light, its truth, and how far the beam's energy is off."""
    if b.twin is None:
        return _fire(b, fs_per_px, charge_pc, lasing, drift_mev, rng)
    (delay_fs, gap_mev, share), half = b.twin, replace(b, charge_pc=b.charge_pc / 2)
    offset_mev, times_fs = (
        rng.normal(drift_mev, ENERGY_JITTER_MEV),
        rng.normal(delay_fs, 2) * np.array([-0.5, 0.5]),
    )
    light, truths = np.zeros(b.frame), []
    for time_fs, energy_mev, strength in zip(times_fs, (-gap_mev / 2, gap_mev / 2), (1, share)):
        # Each bunch's own jitter is undone, but for a fifth.
        own, truth, own_mev = _fire(half, fs_per_px, charge_pc / 2, lasing * strength, 0, rng)
        centre_px = own.sum(0) @ np.arange(own.shape[1]) / own.sum()
        rows = (b.frame[0] - len(own)) / 2 + (offset_mev + energy_mev - 0.8 * own_mev) / b.mev_per_px
        shift_px = rows, b.frame[1] / 2 - centre_px + time_fs / fs_per_px
        light += ndimage.affine_transform(own, (1, 1), np.negative(shift_px), b.frame, order=1)
        assert truth.power_gw is not None
        power_gw = np.interp(PROFILE_FS - time_fs, PROFILE_FS, truth.power_gw)
        truths.append(replace(truth, time_fs=truth.time_fs + time_fs, power_gw=power_gw))
    truths.sort(key=lambda truth: truth.time_fs[0])
    per_pulse = (
        np.concatenate([getattr(t, name) for t in truths]) for name in ("energy_uj", "time_fs", "fwhm_fs")
    )
    whole = replace(Truth(*per_pulse), power_gw=np.sum([vars(truth)["power_gw"] for truth in truths], axis=0))
    return light, whole, offset_mev


def _fire(
    b: Beamline, fs_per_px: float, charge_pc: float, lasing: float, drift_mev: float, rng: np.random.Generator
) -> tuple[np.ndarray, Truth, float]:
    step_fs = abs(fs_per_px)
    columns = fft.next_fast_len(int(1.7 * b.length_fs / abs(b.fs_per_px)), real=True)
    t = (np.arange(columns) - columns / 2 + rng.uniform(-0.05, 0.05) * columns) * step_fs
    stretch = np.exp(rng.normal(0, b.length_jitter))
    x = t / (b.length_fs * stretch)
    slots_fs = stretch * np.array(b.slots_fs) + b.slot_jitter_fs * (
        rng.normal() + 0.4 * rng.normal(size=len(b.slots_fs))
    )
    slot_sigma_fs = 0.5 * b.pulse_fwhm_fs
    slots = _gaussian(t, slots_fs[:, None], slot_sigma_fs).sum(axis=0)
    ripple, heat = _waves(t, 3 * b.pulse_fwhm_fs, rng), _waves(t, 3 * b.pulse_fwhm_fs, rng)

    horns = b.horns * rng.normal((1, 0.6), 0.1) @ _gaussian(x, np.array([[-0.4], [0.38]]), 0.05)
    current = expit((0.5 - np.abs(x)) / 0.02) * (1 + horns + 0.1 * slots + 0.025 * ripple.real)
    slice_pc = charge_pc * current / current.sum()
    wake_kernel = np.exp(-(t - t[0]) / b.length_fs * 2) * np.cos((t - t[0]) / b.length_fs * 5)
    mean_mev = (
        b.chirp_mev * rng.normal(1, 0.06) * (x + rng.normal(0.6, 0.1) * x**2)
        - 5 * b.wake_mev * np.convolve(slice_pc / b.charge_pc, wake_kernel)[:columns]
        - b.foil_mev * (0.7 * slots + slot_sigma_fs * np.gradient(slots, step_fs)) / stretch
        + b.microbunching_mev * (0.5 * ripple.imag + 0.87 * heat.imag)
    )
    mean_mev -= np.average(mean_mev, weights=slice_pc)
    spread_mev = b.spread_mev * rng.normal(1, 0.03) * (1 + 0.5 * horns - 0.12 * slots + 0.035 * heat.real)

    energy_uj = rng.gamma(2, b.pulse_uj / 2, len(slots_fs)) * lasing
    sigma_fs = b.pulse_fwhm_fs * SIGMA_PER_FWHM * rng.lognormal(0, 0.1, (len(slots_fs), 1))
    shapes = _gaussian(t, rng.normal(slots_fs, 0.4)[:, None], sigma_fs)
    if not b.slots_fs:  # the horns are mismatched, and the gain varies along the core
        energy_uj = rng.gamma(WHOLE_BUNCH_SHAPE, b.pulse_uj / WHOLE_BUNCH_SHAPE, 1) * lasing
        core = expit((rng.normal(0.32, 0.01) - np.abs(x - rng.normal(0, 0.01))) / 0.025)
        gain = np.exp(0.15 * _waves(t, b.length_fs, rng).real)
        shapes = (current * gain * (core + b.end_lasing * (1 - core)))[None]
    shapes *= np.exp(b.spikiness * _waves(t, 0.8 * b.pulse_fwhm_fs, rng).real)
    shapes /= shapes.sum(axis=1, keepdims=True)
    losses_mev = energy_uj[:, None] * shapes / np.maximum(slice_pc, 0.05 * slice_pc.max())
    heating_mev = b.heating_mev * rng.lognormal(0, 0.15 if b.slots_fs else 0.02, len(shapes))
    loss_mev = losses_mev.sum(axis=0)
    law = 1 / (1 + loss_mev / b.saturation_mev) + loss_mev / b.taper_mev
    if not b.slots_fs:
        law *= np.exp(0.1 * _waves(t, 2 * b.pulse_fwhm_fs, rng).real)
    added_mev2 = heating_mev @ losses_mev * np.cbrt(current) * law

    offset_mev = rng.normal(drift_mev, ENERGY_JITTER_MEV)
    density = _phase_space(b, mean_mev + offset_mev, spread_mev, loss_mev, added_mev2)
    flat_top_pc = b.charge_pc * abs(b.fs_per_px) / b.length_fs
    scale = b.peak_counts * np.sqrt(2 * np.pi) * b.spread_mev / abs(b.mev_per_px) / flat_top_pc
    light = _blur_and_shear(b, density * slice_pc * scale, step_fs)
    arrival_fs = t + b.shear_fs_per_mev * mean_mev - np.average(t, weights=slice_pc)
    time_fs = shapes @ arrival_fs
    rms_fs = np.sqrt(shapes @ arrival_fs**2 - time_fs**2 + b.resolution_fs**2)
    running_uj = np.cumsum(energy_uj @ shapes)
    power_gw = np.gradient(np.interp(PROFILE_FS, arrival_fs + step_fs / 2, running_uj), PROFILE_FS)
    power_gw = ndimage.gaussian_filter1d(power_gw, b.resolution_fs / (PROFILE_FS[1] - PROFILE_FS[0]))
    truth = Truth(energy_uj, time_fs, rms_fs / SIGMA_PER_FWHM, power_gw)
    return light[:: int(np.sign(b.mev_per_px)), :: int(np.sign(fs_per_px))], truth, offset_mev


def _phase_space(
    b: Beamline, mean_mev: np.ndarray, spread_mev: np.ndarray, loss_mev: np.ndarray, added_mev2: np.ndarray
) -> np.ndarray:
    """Each slice's distribution over the energy rows, built from its characteristic function."""
    usual_loss_mev = b.pulse_uj / b.pulse_fwhm_fs * b.length_fs / b.charge_pc
    span_mev = abs(b.chirp_mev) + 2 * b.wake_mev + 12 * b.spread_mev + max(40, 11 * usual_loss_mev)
    # A whole bunch must land in the same place, whatever else is changed.
    rows = fft.next_fast_len(int(span_mev / abs(b.mev_per_px)), real=True) if b.slots_fs else b.frame[0]
    omega = 2 * np.pi * fft.rfftfreq(rows, abs(b.mev_per_px))[:, None]
    omega = omega[omega[:, 0] < 7 / b.spread_mev]  # beyond this the function is zero
    # Half of the added variance is symmetric. The rest is a gamma-distributed loss.
    tail_mev = np.maximum(0.5 * added_mev2 / np.maximum(loss_mev, 1e-9), 1e-3)
    lasing = np.exp(
        -(omega**2) * added_mev2 / 4 / (1 - b.strand)
        - loss_mev / (1 - b.strand) / tail_mev * np.log(1 - 1j * omega * tail_mev)
    )
    strands = (1 - b.strand) * lasing + b.strand * np.exp(-2.5j * omega * b.spread_mev)
    centre_mev = 0.55 * rows * abs(b.mev_per_px) + mean_mev
    return fft.irfft(strands * np.exp(-1j * omega * centre_mev - (omega * spread_mev) ** 2 / 2), rows, axis=0)


def _blur_and_shear(b: Beamline, light: np.ndarray, step_fs: float) -> np.ndarray:
    rows, columns = light.shape
    omega = 2 * np.pi * fft.rfftfreq(columns, step_fs)
    response = np.exp(-((omega * b.resolution_fs) ** 2) / 2)
    if b.shear_fs_per_mev:
        energy_mev = (np.arange(rows)[:, None] - 0.55 * rows) * abs(b.mev_per_px)
        response = response * np.exp(-1j * omega * b.shear_fs_per_mev * energy_mev)
    return np.maximum(fft.irfft(fft.rfft(light) * response, columns), 0)


def _pedestal(b: Beamline) -> np.ndarray:
    """The camera's fixed pattern: banding, pixel offsets and hot pixels."""
    rng = np.random.default_rng(b.frame[::-1])
    pattern = (
        b.pedestal_counts + rng.normal(0, 1.5, b.frame) + 2 * np.sin(np.arange(b.frame[0])[:, None] / 17)
    )
    pattern[rng.random(b.frame) < 1e-4] += 900
    return pattern.astype(np.float32)


def _expose(b: Beamline, pedestal: np.ndarray, light: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Put the light in the middle of the frame, add photon and read noise, and digitise."""
    frame = pedestal + np.float32(b.read_noise_counts) * rng.standard_normal(b.frame, np.float32)
    shared = np.minimum(light.shape, b.frame)
    on_frame, on_light = (
        tuple(slice((side - n) // 2, (side - n) // 2 + n) for side, n in zip(shape, shared))
        for shape in (b.frame, light.shape)
    )
    light = light[on_light]
    frame[on_frame] += light + np.sqrt(1.3 * light) * rng.standard_normal(light.shape, np.float32)
    return np.clip(np.rint(frame), 0, FULL_SCALE).astype(np.uint16)
