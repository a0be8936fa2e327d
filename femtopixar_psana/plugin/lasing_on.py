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
    """The arguments are those of `EventAnalyzer`. The whole pulse pair is one bunch; see `pulses`.

    Either `method` gives the best estimate, which is neither clipped at 0 nor scaled to the gas monitor.
    """

    num_bunches = 1

    def __init__(self, model: Any, run: Any = None, **options: Any) -> None:
        self._events = EventAnalyzer(model, run, **options)
        self._image: np.ndarray | None = None
        self._shot: Inspection | None = None
        self.status = Status.NO_FRAME

    def processEvent(self, evt: Any) -> bool:
        """Whether the result can be trusted. `status` says why not."""
        self._image, self._shot, self.status = None, None, Status.ERROR
        shot = self._events.read(evt)
        self._image = shot.image
        try:
            self._shot = self._events.analyzer.inspect(shot, in_stream=True)
            self.status = Status(self._shot.row["status"])
        except Rejected as rejected:
            self.status = rejected.status
        return self.status == Status.OK

    def pulses(self) -> Values | None:
        """Not in psana: the result's columns, with each pulse's energy, time and width."""
        return as_values(self._shot.row) if self._shot and not self.status else None

    def xRayPower(self, method: str = "RMS") -> Pair:
        """fs and GW, each as (1, bins)."""
        if not self._shot or self.status:
            return None, None
        power_gw = self._shot.row["power_gw"][None].astype(float)
        return self._shot.time_fs[None].copy(), power_gw if method in METHODS else None

    def xRayEnergyPerBunch(self, method: str = "RMS") -> np.ndarray | None:
        """In J."""
        values = self.pulses()
        return np.array([1e-6 * float(values["total_energy_uj"])]) if values and method in METHODS else None

    def pulseDelay(self, method: str = "COM") -> np.ndarray | None:
        """The time of the highest power, from the centre of charge. The pulses' delay is in `pulses`."""
        time_fs, power_gw = self.xRayPower(method)
        return None if power_gw is None else np.array([_peak_fs(time_fs[0], power_gw[0])])

    def pulseFWHM(self, method: str = "RMS") -> np.ndarray | None:
        """From the first to the last bin at half the highest power, so it may span both pulses."""
        time_fs, power_gw = self.xRayPower(method)
        if power_gw is None:
            return None
        return np.array([np.ptp(time_fs[power_gw >= power_gw.max() / 2]) + time_fs[0, 1] - time_fs[0, 0]])

    def electronCurrentPerBunch(self) -> Pair:
        """fs, and each camera column's share of the charge, as (1, columns)."""
        if not self._shot:
            return None, None
        slices = self._shot.reduced.slices
        return slices.time_fs[None], slices.sums[:1] / slices.sums[0].sum(dtype=float)

    def interBunchPulseDelayBasedOnCurrent(self) -> np.ndarray | None:
        peaks_fs = self.interBunchPulseDelayBasedOnCurrentMultiple()
        return None if peaks_fs is None else peaks_fs[0]

    def interBunchPulseDelayBasedOnCurrentMultiple(
        self, n: int = 1, filterwith: float = 7
    ) -> np.ndarray | None:
        """The times of the current's `n` highest peaks, each taken out over a FWHM of `filterwith`."""
        time_fs, current = self.electronCurrentPerBunch()
        if current is None:
            return None
        peaks_fs = np.empty((1, n))
        for number in range(n):
            peaks_fs[0, number] = _peak_fs(time_fs[0], current[0])
            current = current * -np.expm1(-4 * log(2) * ((time_fs - peaks_fs[0, number]) / filterwith) ** 2)
        return peaks_fs

    def interBunchPulseDelayBasedOnCurrentFourierFiltered(
        self, targetwidthfs: float = 20, thresholdfactor: float = 0
    ) -> np.ndarray | None:
        """The time of the current's highest peak that is narrower than about `targetwidthfs`."""
        time_fs, current = self.electronCurrentPerBunch()
        if current is None:
            return None
        high_pass = -np.expm1(
            -((np.fft.rfftfreq(current.size, time_fs[0, 1] - time_fs[0, 0]) * targetwidthfs) ** 6)
        )
        top = (current[0] - thresholdfactor * current.max()).clip(min=0)
        return np.array([_peak_fs(time_fs[0], np.fft.irfft(np.fft.rfft(top) * high_pass, current.size))])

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
        """(1, rows, columns), summing to 1; the raw frame where no bunch was found."""
        return self._shot.bunch.counts[None] / self._shot.bunch.counts.sum() if self._shot else self._image

    def reconstructionAgreement(self) -> float:
        """1 where plain S1 equals the best estimate, and 0 without a result."""
        results = self.fullResults()
        return float(results.powerAgreement[0]) if results else 0.0

    def fullResults(self) -> SimpleNamespace | None:
        """The fields of psana's `PulseCharacterization`. The references keep the shot's current."""
        if not self._shot or self.status:
            return None
        row, (on, off) = self._shot.row, self._shot.moments()
        best, plain = (row[name][None].astype(float) for name in ("power_gw", "s1_power_gw"))
        electrons, centre_mev = ELECTRONS_PER_S_PER_KA * on[:1], np.average(on[1], weights=on[0])
        zeros = "bunchdelay", "bunchdelaychange", "bunchenergydiff", "bunchenergydiffchange"
        return SimpleNamespace(
            t=self._shot.time_fs.copy(),
            powerrawECOM=plain,
            powerrawERMS=(on[2:] - off[2:]) * electrons**S2_EXPONENT,
            powerECOM=best,
            powerERMS=best.copy(),
            powerAgreement=1 - np.square(best - plain).mean(1) / (best.var(1) + plain.var(1)),
            xrayenergy=1e-6 * float(row["gem_uj"]),
            lasingenergyperbunchECOM=self.xRayEnergyPerBunch(),
            lasingenergyperbunchERMS=self.xRayEnergyPerBunch(),
            lasingECurrent=electrons,
            nolasingECurrent=electrons.copy(),
            lasingECOM=on[1:2] - centre_mev,
            nolasingECOM=off[1:2] - centre_mev,
            lasingERMS=np.sqrt(on[2:].clip(min=0)),
            nolasingERMS=np.sqrt(off[2:].clip(min=0)),
            num_bunches=1,
            groupnum=np.zeros(1, np.int32),
            **{name: np.zeros(1) for name in zeros},
        )


def _peak_fs(time_fs: np.ndarray, values: np.ndarray) -> float:
    """The vertex of a parabola through the five values around the highest."""
    near = slice(max(int(values.argmax()) - 2, 0), int(values.argmax()) + 3)
    curvature, slope, _ = np.polyfit(time_fs[near], values[near], 2)
    vertex_fs = -slope / (2 * curvature) if curvature < 0 else time_fs[values.argmax()]
    return float(np.clip(vertex_fs, time_fs[near][0], time_fs[near][-1]))
