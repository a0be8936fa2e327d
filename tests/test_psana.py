"""Real xtc2 runs through real psana and real mpirun."""

import os
from dataclasses import replace

import h5py
import numpy as np
import pytest
from shmem_server import shmem_server
from support import BEAMLINE, assert_same_rows, femtopixar, read_result, refusal, shots_of
from xtc import EPICS, PVS, recorded, with_readings, written

import femtopixar_psana as fp
from femtopixar_psana.parallel.world import World
from femtopixar_psana.simulation import daq
from femtopixar_psana.simulation.xtc2 import Detector, epics_detector, run_paths
from femtopixar_psana.sources.opening import open_source
from femtopixar_psana.sources.source import Request

pytestmark = [pytest.mark.psana, pytest.mark.mpi]


def rows_from(source, model, **use):
    return fp.analyze(open_source(source, World(), Request(use=use)).shots(), model)


@pytest.fixture(scope="module")
def eventful(model, scored, tmp_path_factory):
    """A run in three streams with missing detectors, whose streak is recalibrated midway; and its rows."""
    streaked = replace(BEAMLINE, fs_per_px=1.3)
    later = [
        replace(s, timestamp=t.timestamp) for s, t in zip(shots_of(70, 5, fs_per_px=1.3)[0], scored[0][80:])
    ]
    shots, events = scored[0][:80] + later, recorded(scored[0][:80]) + list(daq.record(streaked, later))
    events[3], shots[3] = with_readings(events[3], xtcav=None), replace(shots[3], image=None)
    events[9], shots[9] = with_readings(events[9], gasdet=None), replace(shots[9], gem_uj=np.nan)
    folder = tmp_path_factory.mktemp("runs") / "day 1, [a]"
    streams = [[daq.CAMERA], [daq.EBEAM, daq.GAS_DETECTOR], [EPICS]]
    return written(folder, events, streams), fp.analyze(shots, model)


@pytest.mark.parametrize("ranks", [0, 2, 3, 4, 5])
def test_any_rank_count_gives_the_rows_of_the_api(eventful, model_file, tmp_path, ranks):
    source, rows = eventful
    done = femtopixar("analyze", source, "--model", model_file, "-o", tmp_path / "r.h5", ranks=ranks)
    assert_same_rows(read_result(tmp_path / "r.h5"), rows)
    assert done.stdout.count("Wrote") == 1 and "1 no_frame" in done.stdout and "simulated" in done.stdout
    assert all(line.startswith("analysing: ") for line in done.stderr.splitlines())


@pytest.mark.parametrize(("ranks", "count"), [(3, 2), (4, 1), (4, 83)])
def test_max_shots_takes_the_first_events(eventful, model_file, tmp_path, ranks, count):
    source, rows = eventful
    femtopixar(
        "analyze", source, "--model", model_file, "--max-shots", count, "-o", tmp_path / "r.h5", ranks=ranks
    )
    assert_same_rows(read_result(tmp_path / "r.h5"), rows[:count])


def test_an_xtc2_file_is_a_source(scored, rows, model_file, tmp_path):
    written(tmp_path, recorded(scored[0][:21]))
    femtopixar(
        "analyze", run_paths(tmp_path, "tst", 7)[0], "--model", model_file, "-o", tmp_path / "r.h5", ranks=2
    )
    assert_same_rows(read_result(tmp_path / "r.h5"), rows[:21])


def test_simulate_dark_and_train_agree_between_rank_counts(tmp_path):
    counts = "--dark-shots", 40, "--off-shots", 70, "--lasing-shots", 30, "--test-shots", 0
    assert "simulated" in femtopixar("simulate", "--setup", "single", *counts, "-o", tmp_path).stdout
    assert "--overwrite" in refusal("simulate", *counts, "-o", tmp_path)
    run = f"exp=simulated,dir={tmp_path},run="
    models = []
    for ranks in (0, 4):
        dark, model = tmp_path / f"dark{ranks}.h5", tmp_path / f"model{ranks}.h5"
        femtopixar("dark", run + "1", "-o", dark, ranks=ranks)
        options = "--pulses", 1, "--min-shots", 50, "--max-rounds", 0, "--lasing", run + "3"
        femtopixar("train", run + "2", "--dark", dark, *options, "-o", model, ranks=ranks)
        models.append(fp.load_model(model))
    # With a file as its first source, a job does without psana's engine; no shot may be read twice.
    mixed = run_paths(tmp_path, "simulated", 2)[0], run + "2", "--dark", dark, "--min-shots", 999
    message = refusal("train", *mixed, "-o", tmp_path / "mixed.h5", ranks=4)
    assert "70 usable" in message and "(left out: 70 repeated_frame)" in message
    assert np.array_equal(models[0].dark.counts, models[1].dark.counts)
    assert models[0].dark.simulated and models[0].info["simulated"]
    first, second = (fp.analyze(fp.read_shots(run + "3"), model) for model in models)
    assert_same_rows(first, second)
    with h5py.File(tmp_path / "simulated-r0003-truth.h5") as truth:
        assert np.array_equal(truth["timestamp"], first["timestamp"])
        assert np.nanmedian(np.abs(truth["pulse_energy_uj"] - first["pulse_energy_uj"])) < 0.15 * 70


def test_each_fault_of_the_beam_data_has_its_status(model, scored, tmp_path):
    events = recorded(scored[0][:8])
    beam = events[0].readings["ebeam"]
    faults = [
        (None, fp.Status.NO_BEAM_DATA),
        (beam | {"damageMask": 0x4000}, fp.Status.BEAM_DATA_DAMAGED),
        (beam | {"damageMask": 0x1}, fp.Status.OK),
        (beam | {"ebeamXTCAVAmpl": 0.0}, fp.Status.BAD_CALIBRATION),
        (beam | {"ebeamXTCAVPhase": np.nan}, fp.Status.BAD_CALIBRATION),
        (beam | {"ebeamXTCAVPhase": 10.0}, fp.Status.RF_OFF_CROSSING),
        (beam | {"ebeamDumpCharge": 0.0}, fp.Status.BAD_CHARGE),
    ]
    events[1:] = [with_readings(event, ebeam=fault) for event, (fault, _) in zip(events[1:], faults)]
    events[:2] = replace(events[0], pvs={}), replace(events[1], pvs=PVS)  # EPICS comes late
    source = written(tmp_path, events)
    first = scored[0][0]
    rows_with_its_beam = fp.analyze(
        [replace(scored[0][6], fs_per_px=first.fs_per_px, charge_pc=first.charge_pc)], model
    )
    assert rows_from(source, model)["status"].tolist() == [fp.Status.BAD_CALIBRATION, *(s for _, s in faults)]
    assert_same_rows(rows_from(source, model, phase_deg="-90")[6:7], rows_with_its_beam)


def test_the_other_zero_crossing_reverses_time(model, tmp_path):
    shots = shots_of(10, seed=5, fs_per_px=-1.0)[0]
    assert_same_rows(rows_from(written(tmp_path, recorded(shots)), model), fp.analyze(shots, model))


@pytest.mark.parametrize("flat", [False, True])
def test_other_detector_layouts_and_pv_spellings(model, scored, rows, tmp_path, flat):
    camera = (
        Detector("xtcav", "pv", (1, 0, 0), {"value": (np.uint16, 1)})
        if flat
        else Detector("xtcav", "opal", (2, 0, 0), {"image": (np.uint16, 2)})
    )
    gem = Detector("xgmd", "xgmd", (2, 1, 0), {"energy": (np.float64, 0)})
    spelling = {
        "XTCAV_strength_par_S": "OTRS:DMPS:695:TCAL_X",
        "XTCAV_Phas_Des_calib_deg": "SIOC:SYS0:ML05:AO215",
        "XTCAV_Beam_energy_dump_GeV": "Dump_Energy",
        "XTCAV_ROI_sizeX": "OTRS:DMPS:695:SizeX_RBV",
    }
    pvs = {spelling.get(name, name): value for name, value in PVS.items()}
    events = []
    for shot, event in zip(scored[0], recorded(scored[0][:6])):
        image = {"value": shot.image.ravel()} if flat else {"image": shot.image}
        readings = {"xtcav": image, "ebeamh": event.readings["ebeam"], "xgmd": {"energy": shot.gem_uj / 1e3}}
        events.append(replace(event, readings=readings, pvs=pvs))
    streams = [[camera, replace(daq.EBEAM, name="ebeamh", kind="ebeamh"), gem, epics_detector(pvs)]]
    assert_same_rows(rows_from(written(tmp_path, events, streams), model), rows[:6])


def test_what_the_whole_run_lacks_is_an_error_with_a_remedy(model, scored, rows, tmp_path):
    events = recorded(scored[0][:3])
    no_streak = [name for name in PVS if name != "XTCAV_strength_par_S"]
    two_lines = [*no_streak, "OTRS:DMPH:695:TCAL_X", "OTRS:DMPS:695:TCAL_X"]
    common = [daq.CAMERA, daq.EBEAM, daq.GAS_DETECTOR]
    for name, detectors, message in (
        ("camera", [daq.EBEAM, EPICS], "no camera detector named xtcav; it has .*ebeam"),
        ("ebeam", [daq.CAMERA, EPICS], "--use ebeam=NAME"),
        ("two", [*common, epics_detector(two_lines)], "DMPH:695:TCAL_X and OTRS:DMPS"),
        ("streak", [*common, epics_detector(no_streak)], "no calibration PV for streak"),
    ):
        source = written(tmp_path / name, events, [detectors])
        with pytest.raises(fp.InputError, match=message):
            rows_from(source, model)
    assert_same_rows(rows_from(source, model, streak=str(PVS["XTCAV_strength_par_S"])), rows[:3])
    with pytest.raises(fp.InputError, match="the last runs there are: tst-r0007"):
        rows_from(source.replace("run=7", "run=8"), model)


@pytest.mark.parametrize("ranks", [2, 4])
def test_bad_input_is_said_once_under_mpirun(model_file, scored, tmp_path, ranks):
    source = written(tmp_path, recorded(scored[0][:3]), [[daq.CAMERA, EPICS]])
    assert (
        refusal("analyze", source, "--model", model_file, "-o", tmp_path / "r.h5", ranks=ranks).count(
            "no ebeam"
        )
        == 1
    )


@pytest.mark.parametrize("which", [0, 1], ids=["data", "index"])
def test_a_run_cut_short_is_refused_and_its_start_can_be_read(model, scored, rows, tmp_path, which):
    source = written(tmp_path, recorded(scored[0][:100]))
    victim = run_paths(tmp_path, "tst", 7)[which]
    os.truncate(victim, victim.stat().st_size - (5_000_001, 3001)[which])
    for each in (source, victim)[: 2 - which]:
        with pytest.raises(fp.InputError, match=f"{victim.name} is cut short") as error:
            fp.read_shots(each)
        whole = int(str(error.value).split()[-1])
        assert 20 < whole < 80
        assert_same_rows(fp.analyze(fp.read_shots(each, max_shots=whole), model), rows[:whole])


def test_a_file_that_is_no_xtc2_is_refused(tmp_path):
    (tmp_path / "notes.xtc2").write_text("not a run" * 9)
    with pytest.raises(fp.InputError, match="does not start as an xtc2 file"):
        fp.read_shots(tmp_path / "notes.xtc2")


def test_a_local_run_opens_no_connection(eventful, model_file, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "def refuse(event, arguments):\n"
        "    if event in ('socket.connect', 'socket.getaddrinfo', 'socket.gethostbyname'):\n"
        "        print(event, arguments, flush=True)\n"
        "        os._exit(3)\n"
        "sys.addaudithook(refuse)\n"
        "print('watching')\n"
    )
    done = femtopixar(
        "analyze",
        eventful[0],
        "--model",
        model_file,
        "-o",
        tmp_path / "r.h5",
        env={"PYTHONPATH": str(tmp_path)},
    )
    assert "watching" in done.stdout


def test_shared_memory_is_a_source(scored, rows, model_file, tmp_path):
    written(tmp_path, recorded(scored[0][:200]))
    tag = f"femtopixar{os.getpid()}"
    with shmem_server(tag, run_paths(tmp_path, "tst", 7)[0], loops=20, rate_hz=60):
        femtopixar(
            "analyze", f"shmem={tag}", "--model", model_file, "--max-shots", 20, "-o", tmp_path / "r.h5"
        )
    result = read_result(tmp_path / "r.h5")
    assert len(result["status"]) == 20
    assert_same_rows(result, rows[np.searchsorted(rows["timestamp"], result["timestamp"])])
