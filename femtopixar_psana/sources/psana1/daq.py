"""The detectors and PVs of a psana1 run."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...files.by_run import file_for_runs
from ...files.dark import load_dark
from ...imaging.dark import Dark
from ..compat import psana1_calibration_folder
from ..events import BEAM_ENERGY_FIELD, Daq, Reader
from ..layout import NoCamera
from ..source import plain_variable

CAMERA = "XrayTransportDiagnostic.0:Opal1000.0"
BEAM, GAS_MONITOR = "EBeam", "FEEGasDetEnergy"
PEDESTALS = Path("Xtcav::CalibV1", CAMERA, "pedestals")


def has_psana1() -> bool:
    return find_spec("_psana") is not None  # its compiled core, which psana2 lacks


def import_psana1() -> Any:
    if not has_psana1():
        raise InputError(".xtc runs need psana1; use SLAC's conda1 environment")
    import psana

    return psana


class Psana1Daq(Daq):
    """The run of psana1's latest DataSource. Only the loop knows the step, so it must set `current_step`."""

    current_step = -1

    def __init__(self) -> None:
        self._psana = import_psana1()
        named, pvs = (
            {name for names in self._psana.DetNames(kind) for name in names if name}
            for kind in ("detectors", "epics")
        )
        # psana1 makes these two whether or not the run has them.
        self.detectors, self.pvs = named | {BEAM, GAS_MONITOR}, pvs
        self.usual_names = {
            "camera": ("xtcav" if "xtcav" in named else CAMERA,),
            "ebeam": (BEAM,),
            "gem": (GAS_MONITOR,),
        }

    def camera(self, name: str) -> Reader:
        try:
            return self._psana.Detector(name).raw
        except KeyError as error:  # it has an alias, but is not in the data
            raise NoCamera(
                f"the run holds no data of the camera {name} ({error}); is it in the recorder's stream?"
            ) from error

    def number(self, name: str, field: str) -> Reader:
        if not field:
            raise InputError(f"psana1's {name} holds several values; name one, as in {BEAM}.ebeamXTCAVAmpl")
        return self._fields(name, (field,))[0]

    def beam_energy(self, name: str) -> Reader:
        return self._fields(name, (BEAM_ENERGY_FIELD,))[0]

    def gas_monitor(self, name: str) -> list[Reader]:
        return self._fields(name, ("f_11_ENRC", "f_12_ENRC"))

    def pv(self, name: str) -> Reader:
        return self._psana.Detector(name)

    def identity(self, event: Any) -> tuple[int, int] | None:
        event_id = event.get(self._psana.EventId)
        return (
            None
            if event_id is None
            else (event_id.time()[0] << 32 | event_id.time()[1], event_id.fiducials())
        )

    def step(self, timestamp: int) -> int:
        return self.current_step

    def scan_variables(self) -> dict[str, Any]:
        """Those of the step that the loop is at."""
        try:
            control = self._psana.Detector("ControlData")()
        except (KeyError, AttributeError):  # the run has no such configuration
            return {}
        pvs = [] if control is None else control.pvControls()
        return {pv.name(): plain_variable(pv.value()) for pv in pvs}

    def facility_dark(self, camera: str, runs: Sequence[int]) -> Dark | None:
        root = psana1_calibration_folder(self._psana)
        if not (runs and root and any((root / PEDESTALS).glob("*.data"))):
            return None
        return load_dark(file_for_runs(root / PEDESTALS, runs, "dark"))

    def _fields(self, name: str, fields: tuple[str, ...]) -> list[Reader]:
        detector = self._psana.Detector(name)

        def reader(field: str) -> Reader:
            def read(event: Any) -> Any:
                if (data := detector.get(event)) is not None and not hasattr(data, field):
                    raise InputError(f"the detector {name} lacks the field {field}; name another with --use")
                return None if data is None else getattr(data, field)()

            return read

        return [reader(field) for field in fields]
