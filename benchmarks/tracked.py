"""A second simulator, which shares no beam physics with the first: it tracks particles through a linac.

RF jitter changes the compression, and the bunch's own fields then bend its energy. So horns, folds
and kinks arise unplanned, and slide along the bunch from shot to shot, as real ones do.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, special, stats

import femtopixar_psana as fp
from femtopixar_psana.simulation.beam import PROFILE_FS, Truth

PARTICLES = 2**16
FRAME = 256, 224
BUNCH_COLUMNS = 110
GRID = np.linspace(-1.2, 1.2, 481)  # in bunch lengths, as all times here are
STEP = GRID[1] - GRID[0]
READ_NOISE_COUNTS = 4.0


@dataclass(frozen=True)
class Linac:
    """Energies are in units of `spread_mev`, the slice spread."""

    length_fs: float
    spread_mev: float
    charge_pc: float
    roundness: float  # of the gun's profile: 0 is a flat top
    ripple_phases: tuple[float, ...]  # of the gun laser
    compression: tuple[float, float, float]  # arrival time as a cubic in the time at the gun
    chirp: float
    space_charge: float
    wake: float
    dispersion: float  # of the last bend, before the undulator
    shear: float  # the same after it, so that lasing moves charge
    jitter: float
    places: tuple[float, ...]  # with none, the whole bunch lases
    pulse_fwhm: float
    peak_loss: float
    spikiness: float
    heating: float  # variance added for each unit of mean loss
    peak_counts: float
    ripple_shift: float = 0.0

    @property
    def pulse_uj(self) -> float:
        return self.peak_loss * self.spread_mev * self.charge_pc * self.pulse_fwhm


def draw_linac(seed: int) -> Linac:
    """Even seeds give one long pulse, and odd ones a pair."""
    rng = np.random.default_rng([7, seed])
    draw, pair = rng.uniform, seed % 2
    first = draw(-0.22, -0.08) if pair else draw(-0.22, 0.22)
    return Linac(
        length_fs=draw(90, 450),
        spread_mev=draw(1, 3),
        charge_pc=draw(150, 300),
        roundness=draw(0.1, 0.7),
        ripple_phases=tuple(draw(0, 2 * np.pi, 4)),
        compression=(1, draw(-0.35, 0.35), draw(-0.8, 0.4)),
        chirp=draw(-12, 12),
        space_charge=draw(0.6, 2.4),
        wake=draw(0, 6),
        dispersion=draw(-0.015, 0.015),
        shear=draw(-0.012, 0.012) * rng.integers(2),
        jitter=draw(0.6, 1.6),
        places=(first, first + draw(0.2, 0.3)) if pair else (first,),
        pulse_fwhm=draw(0.04, 0.07) if pair else draw(0.08, 0.15),
        peak_loss=draw(0.8, 2.5),
        spikiness=draw(0, 0.7),
        heating=draw(0.6, 2),
        peak_counts=draw(200, 1500),
    )


def lasing_all_along(seed: int) -> Linac:
    """It is short enough for `PROFILE_FS`, and has a gas monitor and a reading of the beam's energy."""
    linac = draw_linac(seed)
    return replace(linac, length_fs=linac.length_fs / 2, places=(), pulse_fwhm=0.5, heating=2 * linac.heating)


def drifted(linac: Linac, rng: np.random.Generator, sigmas: float = 1) -> Linac:
    """The machine with other RF phases: those of one shot, or of another hour."""
    linear, square, cube, chirp, timing = linac.jitter * sigmas * rng.normal(size=5)
    change = np.array([0.025 * linear, 0.045 * square + 0.02 * linear, 0.05 * cube])
    return replace(
        linac,
        ripple_shift=linac.ripple_shift + 0.008 * timing,
        compression=tuple(linac.compression + change),
        chirp=linac.chirp * (1 - 0.03 * linear) + 0.2 * chirp,
    )


def track(linac: Linac, count: int, seed: int, lasing: bool = True) -> Iterator[tuple[fp.Shot, Truth]]:
    """Dark-subtracted shots, and their truth."""
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        # Evenly spread particles, whose counting noise stays below the camera's.
        flat, *others = stats.qmc.Sobol(4, seed=rng).random(PARTICLES).clip(1e-6, 1 - 1e-6).T
        time, energy, weight = _accelerated(drifted(linac, rng), flat, *special.ndtri(others[:2]), rng)
        loss, energy_uj, shares = _lased(linac, time, weight, others[2], rng)
        arrival = time + linac.shear * energy
        truth = Truth(lasing * energy_uj, linac.length_fs * shares @ arrival)
        energy -= lasing * loss
        image, offset = _pictured(linac, time + linac.shear * energy, energy, weight, rng)
        scales = linac.length_fs / BUNCH_COLUMNS, linac.spread_mev / 5
        shot = fp.Shot(image, *scales, linac.charge_pc, timestamp=index, dark_subtracted=True)
        if not linac.places:
            power = _current(arrival, truth.energy_uj @ shares, 1.2 / BUNCH_COLUMNS) / linac.length_fs
            truth = replace(truth, power_gw=np.interp(PROFILE_FS, linac.length_fs * GRID, power))
            gem_uj = truth.energy_uj[0] * rng.normal(1, 0.04) + rng.normal()
            shot = replace(shot, gem_uj=gem_uj, beam_energy_mev=linac.spread_mev * rng.normal(offset, 0.15))
        yield shot, truth


def _current(time: np.ndarray, weight: np.ndarray, blur: float = 0.012) -> np.ndarray:
    bins = np.rint((time - GRID[0]) / STEP).astype(int).clip(0, len(GRID) - 1)
    return ndimage.gaussian_filter1d(np.bincount(bins, weight, len(GRID)), blur / STEP) / STEP


def _noise(length: float, rng: np.random.Generator) -> np.ndarray:
    smooth = ndimage.gaussian_filter1d(rng.normal(size=len(GRID)), length / STEP, mode="wrap")
    return smooth / smooth.std()


def _accelerated(
    linac: Linac, flat: np.ndarray, first: np.ndarray, second: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    gun = (1 - linac.roundness) * (flat - 0.5) + (0.02 + 0.24 * linac.roundness) * special.ndtri(flat)
    ripples = sum(np.cos(6 * (1.5 + k) * GRID + phase) for k, phase in enumerate(linac.ripple_phases))
    weight = np.interp(gun + linac.ripple_shift, GRID, 1 + 0.06 * ripples + 0.006 * _noise(0.02, rng))
    weight /= weight.sum()
    gun = gun.clip(-0.7, 0.7)
    time = gun * np.polyval(linac.compression[::-1], gun) + 0.012 * first
    energy = linac.chirp * gun
    for dispersion in (linac.dispersion, 0):
        current = _current(time, weight, 0.02)
        wake = np.convolve(current, np.exp(-3 * (GRID - GRID[0])))[: len(GRID)] * STEP
        kick = np.interp(
            time, GRID, -0.06 * linac.space_charge * np.gradient(current, STEP) - linac.wake * wake
        )
        energy, time = energy + kick, time + dispersion * kick
    heat = np.interp(time, GRID, np.sqrt(0.4 + 0.5 * current**2) * (1 + 0.02 * _noise(0.03, rng)))
    return time - weight @ time, energy - weight @ energy + heat * second, weight


def _lased(
    linac: Linac, time: np.ndarray, weight: np.ndarray, phase: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What each particle loses, the pulse energies that this adds up to, and its share in each."""
    places = np.array(linac.places) + 0.015 * rng.normal() + 0.008 * rng.normal(size=len(linac.places))
    sigmas = linac.pulse_fwhm / 2.355 * rng.lognormal(0, 0.12, (len(places), 1))
    shapes = np.exp(-(((GRID - places[:, None]) / sigmas) ** 2) / 2 + linac.spikiness * _noise(0.012, rng))
    current = _current(time, weight).clip(0.05)
    energy_uj = rng.gamma(4, linac.pulse_uj / 4, len(places))
    if not linac.places:  # gain needs current, and is lost in the horns
        gain = np.exp(-(np.log(current / np.median(current[current > 0.3])) ** 2) / 0.3)
        shapes = (current * gain * np.exp(linac.spikiness / 2 * _noise(0.012, rng)))[None]
        energy_uj = rng.gamma(30, linac.pulse_uj / 30, 1)
    each = np.array([np.interp(time, GRID, shape / current) for shape in shapes])
    each /= (each @ weight)[:, None]
    mean = energy_uj / (linac.charge_pc * linac.spread_mev) @ each
    added = linac.heating * rng.lognormal(0, 0.12) * mean * np.interp(time, GRID, np.cbrt(current))
    if not linac.places:  # the spread saturates, and one law holds for all shots
        added = linac.heating * np.tanh(mean) * np.interp(time, GRID, np.exp(0.1 * _noise(0.03, rng)))
    # Electrons ride a wave: a few gain energy, and those that are trapped lose the most.
    wave = np.cos(2 * np.pi * phase) + 0.35 * np.cos(4 * np.pi * phase)
    return mean + np.sqrt(added) * wave / wave.std(), energy_uj, each * weight


def _pictured(
    linac: Linac, time: np.ndarray, energy: np.ndarray, weight: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """And how far off in energy the bunch lands."""
    places, offsets = (
        (5 * energy + 0.55 * FRAME[0], BUNCH_COLUMNS * time + FRAME[1] / 2),
        rng.uniform(-4, 4, 2),
    )
    row, column = (
        np.rint(place + offset).astype(int).clip(0, size - 1)
        for place, offset, size in zip(places, offsets, FRAME)
    )
    light = np.bincount(row * FRAME[1] + column, weight, FRAME[0] * FRAME[1]).reshape(FRAME)
    light = ndimage.gaussian_filter(light, (1.5, 1.2)) * linac.peak_counts * BUNCH_COLUMNS * 12.5
    light += np.sqrt(light + READ_NOISE_COUNTS**2) * rng.standard_normal(FRAME)
    return light.astype(np.float32), offsets[0] / 5
