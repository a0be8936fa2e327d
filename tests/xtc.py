"""Writes runs for the tests."""

from dataclasses import replace

from support import BEAMLINE

from femtopixar_psana.simulation import daq
from femtopixar_psana.simulation.xtc2 import epics_detector, write_run

PVS = daq.pv_values(BEAMLINE)
EPICS = epics_detector(PVS)


def written(folder, events, streams=None, run=7):
    write_run(folder, "tst", run, streams or daq.streams(BEAMLINE), events)
    return f"exp=tst,run={run},dir={folder}"


def recorded(shots, beamline=BEAMLINE):
    return list(daq.record(beamline, shots))


def with_readings(event, **changes):
    readings = {name: values for name, values in {**event.readings, **changes}.items() if values is not None}
    return replace(event, readings=readings)
