"""The methods, shapes and units of psana.xtcav's `LasingOnCharacterization`, for scripts that use it."""

from __future__ import annotations

from math import log
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..analysis.inspection import Inspection
from ..core.status import Rejected, Status
from ..imaging.slices import row_energy_mev
from ..methods.common.template import S2_EXPONENT
from ..sources.calibration import ELECTRON_PC
from .events import EventAnalyzer, Values, as_values

METHODS = "RMS", "COM"
ELECTRONS_PER_S_PER_KA = 1e15 / ELECTRON_PC
Pair = tuple[Any, Any]


class LasingOnCharacterization:
    """The arguments are those of `EventAnalyzer`. A foil's pulses are one bunch; see `pulses`.

    Twin bunches go from the highest in energy to the lowest. Times count from the centre of all the charge.
    Either `method` gives the best estimate, which is neither clipped at 0 nor scaled to the gas monitor.
    """

    def __init__(self, model: Any, run: Any = None, **options: Any) -> None:
        self._events = EventAnalyzer(model, run, **options)
        self._image: np.ndarray | None = None
        self._shot: Inspection | None = None
        self._bunches: list[Inspection] = []
        self.status, self.num_bunches = Status.NO_FRAME, self._events.analyzer.model.bunches

    def processEvent(self, evt: Any) -> bool:
        """Whether the result can be trusted. `status` says why not."""
        self._image, self._shot, self.status = None, None, Status.ERROR
        shot = self._events.read(evt)
        self._image = shot.image
        try:
            self._shot = self._events.analyzer.inspect(shot, in_stream=True)
            self._bunches = sorted(self._shot.bunches(), key=lambda bunch: -bunch.reduced.slices.screen_mev)
            self.status = Status(self._shot.row["status"])
        except Rejected as rejected:
            self.status = rejected.status
        return self.status == Status.OK

    def pulses(self) -> Values | None:
        """Not in psana: the result's columns, with each pulse's energy, time and width."""
        return as_values(self._shot.row) if self._shot and not self.status else None

    def xRayPower(self, method: str = "RMS") -> Pair:
        """fs and GW, each as (bunches, bins)."""
        if not self._shot or self.status:
            return None, None
        time_fs = np.array([bunch.time_fs + bunch.reduced.slices.delay_fs for bunch in self._bunches])
        return time_fs, self._each("power_gw") if method in METHODS else None

    def xRayEnergyPerBunch(self, method: str = "RMS") -> np.ndarray | None:
        """In J."""
        return 1e-6 * self._each("total_energy_uj") if self.pulses() and method in METHODS else None

    def pulseDelay(self, method: str = "COM") -> np.ndarray | None:
        """The time of each bunch's highest power. A foil's pulses have their delay in `pulses`."""
        time_fs, power_gw = self.xRayPower(method)
        return None if power_gw is None else np.array(list(map(_peak_fs, time_fs, power_gw)))

    def pulseFWHM(self, method: str = "RMS") -> np.ndarray | None:
        """From the first to the last bin at half the highest power, so it may span a pair of pulses."""
        time_fs, power_gw = self.xRayPower(method)
        if power_gw is None:
            return None
        return np.array([np.ptp(t[p >= p.max() / 2]) + t[1] - t[0] for t, p in zip(time_fs, power_gw)])

    def electronCurrentPerBunch(self) -> Pair:
        """fs, and each camera column's share of all the charge, as (bunches, columns)."""
        if not self._shot:
            return None, None
        charge_pc = np.array([bunch.reduced.slices.sums[0] for bunch in self._bunches], float)
        return np.tile(self._shot.reduced.slices.time_fs, (self.num_bunches, 1)), charge_pc / charge_pc.sum()

    def interBunchPulseDelayBasedOnCurrent(self) -> np.ndarray | None:
        peaks_fs = self.interBunchPulseDelayBasedOnCurrentMultiple()
        return None if peaks_fs is None else peaks_fs[:, 0]

    def interBunchPulseDelayBasedOnCurrentMultiple(
        self, n: int = 1, filterwith: float = 7
    ) -> np.ndarray | None:
        """The times of each current's `n` highest peaks, each taken out over a FWHM of `filterwith`."""
        time_fs, current = self.electronCurrentPerBunch()
        if current is None:
            return None
        peaks_fs = np.empty((self.num_bunches, n))
        for number in range(n):
            peaks_fs[:, number] = list(map(_peak_fs, time_fs, current))
            current = current * -np.expm1(-4 * log(2) * ((time_fs - peaks_fs[:, [number]]) / filterwith) ** 2)
        return peaks_fs

    def interBunchPulseDelayBasedOnCurrentFourierFiltered(
        self, targetwidthfs: float = 20, thresholdfactor: float = 0
    ) -> np.ndarray | None:
        """The time of each current's highest peak that is narrower than about `targetwidthfs`."""
        time_fs, current = self.electronCurrentPerBunch()
        if current is None:
            return None
        columns = current.shape[1]
        high_pass = -np.expm1(
            -((np.fft.rfftfreq(columns, time_fs[0, 1] - time_fs[0, 0]) * targetwidthfs) ** 6)
        )
        top = (current - thresholdfactor * current.max(1, keepdims=True)).clip(min=0)
        return np.array(list(map(_peak_fs, time_fs, np.fft.irfft(np.fft.rfft(top) * high_pass, columns))))

    def physicalUnits(self) -> SimpleNamespace | None:
        if not self._shot:
            return None
        bunch, slices = self._shot.bunch, self._shot.reduced.slices
        energy_mev = row_energy_mev(bunch) - slices.sums[1].sum() / bunch.shot.charge_pc
        scales = {"xfsPerPix": slices.fs_per_px, "yMeVPerPix": abs(bunch.shot.mev_per_px)}
        return SimpleNamespace(xfs=slices.time_fs, yMeV=energy_mev, valid=1, **scales)

    def rawXTCAVImage(self) -> np.ndarray | None:
        return self._image

    def processedXTCAVImage(self) -> np.ndarray | None:
        """(bunches, rows, columns), summing to 1; the raw frame where no bunch was found."""
        if not self._shot:
            return self._image
        return np.array([each.bunch.counts for each in self._bunches]) / self._shot.bunch.counts.sum()

    def reconstructionAgreement(self) -> float:
        """1 where plain S1 equals the best estimate, and 0 without a result."""
        results = self.fullResults()
        return float(results.powerAgreement.mean()) if results else 0.0

    def fullResults(self) -> SimpleNamespace | None:
        """The fields of psana's `PulseCharacterization`. The references keep the shot's current and place."""
        if not self._shot or self.status:
            return None
        on, off = np.transpose([bunch.moments() for bunch in self._bunches], (1, 2, 0, 3))
        best, plain, electrons = (
            self._each("power_gw"),
            self._each("s1_power_gw"),
            ELECTRONS_PER_S_PER_KA * on[0],
        )
        centre_mev = np.average(on[1], axis=1, weights=on[0])[:, None]
        slices = [bunch.reduced.slices for bunch in self._bunches]
        gained_mev = np.average(on[1] - off[1], axis=1, weights=on[0])
        return SimpleNamespace(
            t=self._bunches[0].time_fs.copy(),
            powerrawECOM=plain,
            powerrawERMS=(on[2] - off[2]) * electrons**S2_EXPONENT,
            powerECOM=best,
            powerERMS=best.copy(),
            powerAgreement=1 - np.square(best - plain).mean(1) / (best.var(1) + plain.var(1)),
            xrayenergy=1e-6 * float(self._shot.row["gem_uj"]),
            lasingenergyperbunchECOM=self.xRayEnergyPerBunch(),
            lasingenergyperbunchERMS=self.xRayEnergyPerBunch(),
            lasingECurrent=electrons,
            nolasingECurrent=electrons.copy(),
            lasingECOM=on[1] - centre_mev,
            nolasingECOM=off[1] - centre_mev,
            lasingERMS=np.sqrt(on[2].clip(min=0)),
            nolasingERMS=np.sqrt(off[2].clip(min=0)),
            num_bunches=self.num_bunches,
            groupnum=np.zeros(self.num_bunches, np.int32),
            bunchdelay=np.array([each.delay_fs - slices[0].delay_fs for each in slices]),
            bunchdelaychange=np.zeros(self.num_bunches),
            bunchenergydiff=np.array([each.screen_mev - slices[0].screen_mev for each in slices]),
            bunchenergydiffchange=gained_mev - gained_mev[0],
        )

    def _each(self, column: str) -> np.ndarray:
        return np.array([bunch.row[column] for bunch in self._bunches], float)


def _peak_fs(time_fs: np.ndarray, values: np.ndarray) -> float:
    """The vertex of a parabola through the five values around the highest."""
    near = slice(max(int(values.argmax()) - 2, 0), int(values.argmax()) + 3)
    curvature, slope, _ = np.polyfit(time_fs[near], values[near], 2)
    vertex_fs = -slope / (2 * curvature) if curvature < 0 else time_fs[values.argmax()]
    return float(np.clip(vertex_fs, time_fs[near][0], time_fs[near][-1]))
