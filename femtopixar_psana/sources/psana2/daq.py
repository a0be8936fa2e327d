"""The detectors and PVs of a psana2 run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ...core.errors import InputError
from ...files.xtcav_dark import xtcav_dark
from ...imaging.dark import Dark
from ..address import DATA_ROOT
from ..compat import last_epics_update, numpy_1_types, steps_begun
from ..events import BEAM_ENERGY_FIELD, BEAM_FIELDS, Daq, Reader
from ..layout import DETECTOR_NAMES

# SLAC averages the two gas detectors ahead of the attenuator.
GEM_FIELDS = (("f11ENRC", "f12ENRC"), ("energy",), ("milliJoulesPerPulse",))


class Psana2Daq(Daq):
    usual_names = DETECTOR_NAMES

    def __init__(self, run: Any) -> None:
        self._run, self.detectors = run, run.detnames
        self.pvs = {name for names in run.epicsinfo for name in names if name}
        self._update: int | None = None

    def camera(self, name: str) -> Reader:
        return self._fields(name, (("raw",), ("value",)))[0]

    def beam(self, name: str) -> list[Reader]:
        return self._fields(name, (BEAM_FIELDS,))

    def beam_energy(self, name: str) -> Reader:
        return getattr(self._run.Detector(name).raw, BEAM_ENERGY_FIELD, lambda _: None)

    def gas_monitor(self, name: str) -> list[Reader]:
        return self._fields(name, GEM_FIELDS)

    def pv(self, name: str) -> Reader:
        detector = self._run.Detector(name)

        def read(event: Any) -> Any:
            # Asked for the event's own time, psana gives the next update if it has one.
            update = last_epics_update(self._run, event.timestamp)
            return detector([SimpleNamespace(timestamp=update)])[0] if update else None

        return read

    def identity(self, event: Any) -> tuple[int, int]:
        return int(event.timestamp), -1

    def step(self, event: Any) -> int:
        return max(steps_begun(self._run, event.timestamp) - 1, 0)

    def pvs_may_have_changed(self, event: Any) -> bool:
        before, self._update = self._update, last_epics_update(self._run, event.timestamp)
        return before != self._update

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
