"""The detectors and PVs of a psana2 run."""

from __future__ import annotations

import os
from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ...core.errors import InputError
from ...files.xtcav_dark import xtcav_dark
from ...imaging.dark import Dark
from ..address import DATA_ROOT
from ..compat import numpy_1_types, update_times
from ..events import BEAM_ENERGY_FIELD, Daq, Reader
from ..layout import DETECTOR_NAMES

# SLAC averages the two gas detectors ahead of the attenuator.
GEM_FIELDS = (("f11ENRC", "f12ENRC"), ("energy",), ("milliJoulesPerPulse",))


class Psana2Daq(Daq):
    """`step_starts` are the timestamps at which the steps begin, if they are known beforehand."""

    usual_names = DETECTOR_NAMES

    def __init__(self, run: Any, step_starts: Sequence[int] = ()) -> None:
        self._run, self.detectors = run, run.detnames
        self.pvs = {name for names in run.epicsinfo for name in names if name}
        self._epics_times, self._update = update_times(run, "epics"), -1
        scan_times = update_times(run, "scan")  # each stream's begins with the run's own start
        self._starts = [0, *step_starts] if step_starts else scan_times[0] if scan_times else None

    def camera(self, name: str) -> Reader:
        return self._fields(name, (("raw",), ("value",)))[0]

    def beam_energy(self, name: str) -> Reader:
        return getattr(self._run.Detector(name).raw, BEAM_ENERGY_FIELD, lambda _: None)

    def gas_monitor(self, name: str) -> list[Reader]:
        return self._fields(name, GEM_FIELDS)

    def number(self, name: str, field: str) -> Reader:
        return self._fields(name, ((field or "value",),))[0]

    def pv(self, name: str) -> Reader:
        detector = self._run.Detector(name)

        def read(event: Any) -> Any:
            # Asked for the event's own time, psana gives the next update if it has one.
            update = self._last_update(event)
            return detector([SimpleNamespace(timestamp=update)])[0] if update else None

        return detector if self._epics_times is None else read

    def identity(self, event: Any) -> tuple[int, int]:
        return int(event.timestamp), -1

    def step(self, timestamp: int) -> int:
        return -1 if self._starts is None else max(bisect_right(self._starts, timestamp, 1) - 2, 0)

    def pvs_may_have_changed(self, event: Any) -> bool:
        before, self._update = self._update, self._last_update(event)
        return self._epics_times is None or before != self._update

    def _last_update(self, event: Any) -> int:
        """Its timestamp, or 0."""
        places = ((times, bisect_right(times, event.timestamp)) for times in self._epics_times or ())
        return max((times[place - 1] for times, place in places if place), default=0)

    def facility_dark(self, camera: str, runs: Sequence[int]) -> Dark | None:
        """The calibration database is asked only at SLAC, or where LCLS_CALIB_HTTP names one."""
        if "LCLS_CALIB_HTTP" not in os.environ and not Path(DATA_ROOT).is_dir():
            return None
        with numpy_1_types():
            from psana.pscalib.calib import MDBConvertUtils, MDBWebUtils  # noqa: F401 (psana would import it later)

        experiment, number = self._run.expt, self._run.runnum
        origin = f"xtcav_pedestals of {experiment} run {number}"
        try:
            found = MDBWebUtils.calib_constants(camera, exp=experiment, ctype="xtcav_pedestals", run=number)
        except (OSError, ValueError, SystemExit) as error:  # psana exits when the server is busy
            raise InputError(
                f"cannot fetch the {origin} ({type(error).__name__}); pass a dark with --dark"
            ) from error
        return found and xtcav_dark(found[0], origin)

    def _fields(self, name: str, choices: tuple[tuple[str, ...], ...]) -> list[Reader]:
        raw = getattr(self._run.Detector(name), "raw", None)
        for fields in choices:
            if all(hasattr(raw, field) for field in fields):
                return [getattr(raw, field) for field in fields]
        wanted = " or ".join(", ".join(fields) for fields in choices)
        raise InputError(f"the detector {name} lacks the fields {wanted}; name another with --use")
