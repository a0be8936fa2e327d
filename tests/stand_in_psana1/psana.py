"""As much of psana1 as we use, behaving as its source does (lcls-psana/psana and lcls-psana/Detector).

A run's contents come from `runN.pickle` in its folder, which the tests write.
"""

import pickle
from functools import partial
from pathlib import Path
from types import SimpleNamespace

CAMERA = "XrayTransportDiagnostic.0:Opal1000.0"
_env = None
det_interface = SimpleNamespace(_getEnv=lambda: _env)


class EventId:
    pass


class _Event(dict):
    def get(self, kind):
        assert kind is EventId
        time = self["time"]
        return time and SimpleNamespace(time=lambda: time, fiducials=lambda: self["fiducials"])


class DataSource:
    def __init__(self, words):
        global _env
        values = dict(word.partition("=")[::2] for word in words.split(":"))
        folder = Path(values["dir"])
        self._runs = [
            pickle.loads((folder / f"run{run}.pickle").read_bytes()) for run in values["run"].split(",")
        ]
        for run, number in zip(self._runs, values["run"].split(",")):
            if "smd" in values:  # it finds the streams by their indexes
                indexed = {
                    int(path.name.split("-")[2][1:])
                    for path in folder.glob(f"smalldata/*-r{int(number):04d}-*")
                }
                run["events"] = [
                    event for event in run["events"] if (event or {}).get("stream", 0) in indexed
                ]
        _env = SimpleNamespace(
            run=self._runs[0], epics=dict(self._runs[0]["pvs"]), calibDir=lambda: str(folder.parent / "calib")
        )

    def steps(self):
        """An event with the key "scan" begins a step."""
        for run in self._runs:
            events = run["events"]
            starts = [number for number, event in enumerate(events) if not number or "scan" in (event or ())]
            for first, end in zip(starts, [*starts[1:], None]):
                _env.scan = events[first].get("scan")
                yield SimpleNamespace(events=partial(_events, events[first:end]))

    def events(self):
        for step in self.steps():
            yield from step.events()


def _events(events):
    for event in events:
        if event is None:
            raise RuntimeError("XTCReadException")
        _env.epics.update(event["pvs"])
        yield _Event(event)


def _control_data(evt=None):
    if _env.scan is None:
        raise AttributeError("'ControlDataDetector' object has no attribute '_type'")
    pvs = [SimpleNamespace(name=lambda k=k: k, value=lambda v=v: v) for k, v in _env.scan.items()]
    return SimpleNamespace(pvControls=lambda: pvs)


def DetNames(nametype="detectors"):
    if nametype == "epics":
        return [(f"PV:{name}", name, "") for name in _env.epics]
    return [(CAMERA, _env.run["alias"], "")]


def Detector(name):
    if _env is None:
        raise RuntimeError("there is no DataSource yet")
    if name == "ControlData":
        return _control_data
    if name in _env.epics:
        return lambda evt=None: _env.epics[name]  # of the latest event, whichever is passed
    if name in ("EBeam", "FEEGasDetEnergy"):
        return SimpleNamespace(
            get=lambda evt: evt[name] and SimpleNamespace(**{k: lambda v=v: v for k, v in evt[name].items()})
        )
    if name in (CAMERA, _env.run["alias"]):
        return SimpleNamespace(raw=lambda evt: evt["frame"])
    raise KeyError(f"Missing Detector: {name}")
