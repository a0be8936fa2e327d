"""Runs whose beam data or calibration are missing or wrong, and what `--use` makes of them."""

from dataclasses import replace

import numpy as np
import pytest
from support import command
from xtc import EPICS, PVS, recorded, with_readings, written

import femtopixar_psana as fp
from femtopixar_psana.simulation import daq
from femtopixar_psana.simulation.xtc2 import Detector, epics_detector

pytestmark = pytest.mark.psana
STREAK = "XTCAV_strength_par_S"


@pytest.fixture(scope="module")
def shots():
    return [shot for shot, _ in fp.simulate(fp.Beamline(), 5, 1)]


def assert_same_beam(found, shots):
    found = list(found)
    assert [shot.status for shot in found] == [fp.Status.OK] * len(shots)
    for name in ("fs_per_px", "mev_per_px", "charge_pc"):
        assert [getattr(shot, name) for shot in found] == pytest.approx([getattr(s, name) for s in shots])


def test_a_run_without_ebeam_takes_a_detector_a_pv_and_a_number(shots, tmp_path):
    amplitude, toroid = (
        Detector(name, "pv", (1, 0, 0), {"value": (np.float64, 0)}) for name in ("rf", "tmit")
    )
    events, pvs = [], PVS | {"TCAV:PHASE": daq.PHASE_DEG - 180}
    for event in recorded(shots):
        beam = event.readings["ebeam"]
        readings = {"rf": {"value": beam["ebeamXTCAVAmpl"]}, "tmit": {"value": beam["ebeamDumpCharge"]}}
        events.append(replace(with_readings(event, ebeam=None, **readings), pvs=pvs))
    events[-1] = with_readings(events[-1], rf=None)
    source = written(tmp_path, events, [[daq.CAMERA, epics_detector(pvs)], [amplitude], [toroid]])
    use = {"amplitude_mv": "rf", "phase_deg": "TCAV:PHASE", "charge_pc": "tmit"}
    *found, last = fp.read_shots(source, use=use)
    assert_same_beam(found, shots[:-1])
    assert last.status == fp.Status.NO_BEAM_DATA
    assert {shot.charge_pc for shot in fp.read_shots(source, use=use | {"charge_pc": "180"})} == {180}
    with pytest.raises(fp.InputError, match=r"no ebeam detector.*--use amplitude_mv=, --use phase_deg="):
        fp.read_shots(source, use={"charge_pc": "180"})
    with pytest.raises(fp.InputError, match="neither a number nor a PV or a detector"):
        fp.read_shots(source, use=use | {"charge_pc": "180 pC"})
    with pytest.raises(fp.InputError, match="rf lacks the fields volts"):
        fp.read_shots(source, use=use | {"amplitude_mv": "rf.volts"})


@pytest.mark.parametrize(
    ("fault", "status", "use"),
    [
        ({"damageMask": 0x4000}, fp.Status.BEAM_DATA_DAMAGED, {"amplitude_mv": "ebeam.ebeamXTCAVAmpl"}),
        ({"damageMask": 0x10000}, fp.Status.BEAM_DATA_DAMAGED, {"charge_pc": "ebeam.ebeamDumpCharge"}),
        ({"ebeamXTCAVAmpl": 0.0}, fp.Status.BAD_CALIBRATION, {"amplitude_mv": str(daq.AMPLITUDE_MV)}),
    ],
)
def test_a_stuck_damage_bit_or_a_zero_amplitude_is_rescued(fault, status, use, shots, tmp_path):
    shots = [replace(shot, fs_per_px=1.0) for shot in shots]
    source = written(tmp_path, [with_readings(e, ebeam=e.readings["ebeam"] | fault) for e in recorded(shots)])
    assert {shot.status for shot in fp.read_shots(source)} == {status}
    assert {shot.status for shot in fp.read_shots(source, use={"phase_deg": "-90"})} == {status}
    assert_same_beam(fp.read_shots(source, use=use), shots)


@pytest.mark.parametrize("other", ["Streak_Strength", "OTRS:DMPH:695:TCAL_X"])
def test_a_name_at_zero_gives_way_to_the_next(other, shots, tmp_path):
    pvs, events = PVS | {STREAK: 0.0, other: PVS[STREAK]}, recorded(shots)
    events[0], events[3] = (
        replace(events[0], pvs=pvs),
        replace(events[3], pvs={STREAK: PVS[STREAK], other: 1.0}),
    )
    source = written(tmp_path, events, [[daq.CAMERA, daq.EBEAM, epics_detector(pvs)]])
    assert_same_beam(fp.read_shots(source), shots)


def test_the_head_is_unknown_until_it_is_given(model_file, shots, tmp_path):
    source = written(tmp_path, recorded(shots), [[daq.CAMERA, daq.EBEAM, EPICS]])
    for name, use in (("unknown", ()), ("positive", ("--use", "head=Positive"))):
        command("analyze", source, "--model", model_file, *use, "-o", tmp_path / name)
        assert fp.load(tmp_path / name).head == name
    assert np.array_equal(*(fp.load(tmp_path / name)["power_gw"] for name in ("unknown", "positive")))
    with pytest.raises(fp.InputError, match="negative, positive or unknown"):
        fp.read_shots(source, use={"head": "left"})
