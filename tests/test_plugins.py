"""Users' own event loops, on real psana2."""

import sys
from dataclasses import replace

import h5py
import numpy as np
import pytest
from support import ROOT, assert_same_rows, execute, loopback_server, succeeded
from xtc import EPICS, PVS, recorded, with_readings, written

import femtopixar_psana as fp
from femtopixar_psana.core.columns import COLUMNS
from femtopixar_psana.parallel.world import World
from femtopixar_psana.simulation import daq
from femtopixar_psana.sources.opening import open_source
from femtopixar_psana.sources.source import Request

pytestmark = pytest.mark.psana
STREAK = "XTCAV_strength_par_S"


@pytest.fixture(scope="module")
def source(scored, tmp_path_factory):
    events = recorded(scored[0][:90])
    events[0] = with_readings(events[0], xtcav=None)
    events[70] = type(events[70])(events[70].timestamp, events[70].readings, {STREAK: 1.01 * PVS[STREAK]})
    return written(tmp_path_factory.mktemp("plugins"), events)


@pytest.fixture(scope="module")
def expected(source, model):
    return fp.analyze(fp.read_shots(source), model)


def psana_run(source, **request):
    return open_source(source, World(), Request(**request))._run


def stacked(values, timestamps):
    return {name: np.array([each[name] for each in values]) for name in values[0]} | {"timestamp": timestamps}


def test_the_detector_gives_every_key_on_every_event_as_analyze_does(source, expected, model_file, model):
    run = psana_run(source)
    detector = fp.FemtoPixarDetector(model_file, run)
    assert (detector.name, detector.detname, detector.in_run()) == ("femtopixar", "xtcav", True)
    assert np.array_equal(detector.params_as_dict()["time_fs"], model.time_fs)
    values = [detector.data(event) for event in run.events()]
    assert_same_rows(stacked(values, expected["timestamp"]), expected)
    broken = detector.data("no event")
    assert broken["status"] == fp.Status.ERROR and np.isnan(broken["power_gw"]).all()
    layouts = {
        tuple((name, value.dtype, value.shape) for name, value in each.items()) for each in [*values, broken]
    }
    assert len(layouts) == 1 and list(broken) == [column.name for column in COLUMNS]
    assert all(each["power_gw"].flags.owndata for each in values)


def test_the_detector_fails_when_it_is_made(source, model_file, scored, tmp_path):
    with pytest.raises(fp.InputError, match="there is no model"):
        fp.FemtoPixarDetector(tmp_path / "none.h5", psana_run(source))
    with pytest.raises(fp.InputError, match="serves run 7"):
        fp.FemtoPixarDetector(tmp_path, psana_run(source))
    bare = written(tmp_path, recorded(scored[0][:2]), [[daq.CAMERA, EPICS]])
    with pytest.raises(fp.InputError, match="no ebeam"):
        fp.FemtoPixarDetector(model_file, psana_run(bare, frames_only=True))
    with pytest.raises(fp.InputError, match="psana2's run"):
        fp.FemtoPixarDetector(model_file)


def test_in_a_run_without_the_camera_the_detector_stands_aside(model_file, scored, tmp_path):
    written(tmp_path, recorded(scored[0][:2]), [[daq.EBEAM, replace(daq.CAMERA, name="other"), EPICS]])
    run = psana_run(f"exp=tst,run=7,dir={tmp_path}", use={"camera": "other"})
    detector = fp.FemtoPixarDetector(model_file, run)
    assert (detector.in_run(), detector.data(next(run.events())), detector.params_as_dict()) == (
        False,
        {},
        {},
    )
    with pytest.raises(fp.InputError, match="there is no model"):
        fp.FemtoPixarDetector(tmp_path / "none.h5", run)
    with pytest.raises(fp.InputError, match="no camera"):
        fp.EventAnalyzer(model_file, run)


def test_batches_come_in_order_with_the_pvs_of_their_own_time(source, expected, model):
    run = psana_run(source)
    streak = run.Detector(STREAK)
    events, values = zip(
        *fp.EventAnalyzer(model, run).batched(run.events(), lambda evt: {"streak": streak(evt)})
    )
    assert_same_rows(stacked(values, [event.timestamp for event in events]), expected)
    assert [each["streak"] > PVS[STREAK] for each in values] == [False] * 70 + [True] * 20


def test_events_that_were_kept_get_the_pvs_of_their_own_time(source, expected, model):
    run = psana_run(source)
    analyzer, events = fp.EventAnalyzer(model, run), list(run.events())
    scales = [analyzer.read(event).fs_per_px for event in events[:0:-1]]
    assert scales == pytest.approx(expected["fs_per_px"][:0:-1], rel=1e-6)


def test_the_next_run_has_its_own_pvs(source, model, scored, tmp_path):
    analyzer = fp.EventAnalyzer(model, psana_run(source))
    events = recorded(scored[0][:2])
    events[0] = type(events[0])(events[0].timestamp, events[0].readings, PVS | {STREAK: 2 * PVS[STREAK]})
    later = psana_run(written(tmp_path, events, run=8))
    assert analyzer.read(next(later.events())).fs_per_px == pytest.approx(scored[0][0].fs_per_px / 2)


def test_the_adapter_has_psanas_methods_shapes_and_units(source, expected, model, scored):
    from psana_xtcav import PsanaXtcav

    theirs, run = PsanaXtcav(model.dark), psana_run(source)
    xtcav, events = fp.LasingOnCharacterization(model, run), run.events()
    assert not xtcav.processEvent(next(events)) and xtcav.status == fp.Status.NO_FRAME
    assert xtcav.xRayPower() == xtcav.electronCurrentPerBunch() == (None, None)
    assert {
        xtcav.pulseDelay(),
        xtcav.pulseFWHM(),
        xtcav.xRayEnergyPerBunch(),
        xtcav.fullResults(),
        xtcav.pulses(),
    } == {None}
    for event, row, shot in zip(events, expected[1:5], scored[0][1:]):
        assert xtcav.processEvent(event) is True
        (time_fs, power_gw), full = xtcav.xRayPower(method="COM"), xtcav.fullResults()
        profile = theirs.profile(shot)
        assert time_fs.shape == power_gw.shape == (1, len(model.time_fs))
        assert power_gw[0] == pytest.approx(row["power_gw"], abs=1e-3)
        assert xtcav.xRayEnergyPerBunch() == pytest.approx([1e-6 * row["total_energy_uj"]], rel=1e-4)
        assert np.abs(xtcav.pulseDelay() - row["pulse_time_fs"]).min() < 1 and 5 < xtcav.pulseFWHM()[0] < 35
        assert xtcav.pulses()["delay_fs"] == pytest.approx(row["delay_fs"], abs=1e-3)
        assert set(vars(full)) == set(theirs._utils.PulseCharacterization._fields)
        assert full.lasingECurrent.sum() * 1e-15 * 1.602e-7 == pytest.approx(shot.charge_pc, rel=0.01)
        assert (full.nolasingECOM - full.lasingECOM) * full.lasingECurrent * 1.602e-22 == pytest.approx(
            full.powerrawECOM, abs=0.02
        )
        axis_fs, current = xtcav.electronCurrentPerBunch()
        their_current = np.interp(
            axis_fs[0], profile.physical_units.xfs, profile.image_stats[0].xProfile, 0, 0
        )
        assert current[0] == pytest.approx(their_current, abs=0.1 * current.max())
        assert abs(xtcav.interBunchPulseDelayBasedOnCurrent()[0] - axis_fs[0, current.argmax()]) <= 2.1
        assert xtcav.interBunchPulseDelayBasedOnCurrentMultiple(2).shape == (1, 2)
        assert xtcav.interBunchPulseDelayBasedOnCurrentFourierFiltered().shape == (1,)
        units = xtcav.physicalUnits()
        assert xtcav.processedXTCAVImage().shape == (1, len(units.yMeV), len(units.xfs))
        assert np.array_equal(xtcav.rawXTCAVImage(), shot.image) and 0 < xtcav.reconstructionAgreement() <= 1
    assert xtcav.xRayPower("other")[1] is None


@pytest.mark.mpi
@pytest.mark.parametrize("example", ["producer", "psana_loop"])
def test_the_examples_fill_psanas_own_small_data_under_mpirun(
    example, source, expected, model_file, model, tmp_path
):
    with loopback_server(lambda *_: (200, b"[]")) as url:
        env = {
            "PYTHONPATH": str(ROOT / "tests" / "offline_site"),
            "KRB5_CONFIG": str(ROOT / "femtopixar_psana" / "sources" / "psana2" / "offline-krb5.conf"),
            "LCLS_CALIB_HTTP": url,
            "PS_SRV_NODES": "1",
        }
        script, folder = ROOT / "examples" / f"{example}.py", source.partition("dir=")[2]
        succeeded(
            execute(
                "mpirun",
                "-n",
                5,
                sys.executable,
                script,
                *[tmp_path] * (example == "producer"),
                "tst",
                7,
                model_file,
                tmp_path / "smd.h5",
                folder,
                env=env,
            )
        )
    with h5py.File(tmp_path / "smd.h5") as file:
        order = np.argsort(file["timestamp"])
        found = {name: values[()][order] for name, values in file["femtopixar"].items()}
        assert_same_rows(found | {"timestamp": file["timestamp"][()][order]}, expected)
        if example == "producer":
            assert np.array_equal(file["UserDataCfg/femtopixar/time_fs"], model.time_fs)
