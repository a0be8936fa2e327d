"""The psana1 source and plugin, against a stand-in that follows psana1's source."""

import os
import pickle
import shutil
import struct
import sys
from dataclasses import replace

import h5py
import numpy as np
import pytest
from support import (
    BEAMLINE,
    ROOT,
    assert_same_rows,
    execute,
    femtopixar,
    refusal,
    stepped,
    succeeded,
    write_xtcav_dark,
)
from xtc import PVS, recorded

import femtopixar_psana as fp

STAND_IN = {"env": {"PYTHONPATH": str(ROOT / "tests" / "stand_in_psana1")}}


def events_of(shots):
    return [
        {
            "time": divmod(event.timestamp, 2**32),
            "fiducials": 3 * number % 30,
            "frame": event.readings["xtcav"]["value"],
            "EBeam": ("ebeam" in event.readings and {"damageMask": 0, **event.readings["ebeam"]}) or None,
            "FEEGasDetEnergy": dict.fromkeys(("f_11_ENRC", "f_12_ENRC"), shot.gem_uj / 1e3),
            "pvs": {},
        }
        for number, (shot, event) in enumerate(zip(shots, recorded(shots)))
    ]


def written(folder, run, events, alias="xtcav"):
    """The .xtc files hold datagram headers alone."""
    (folder / "xtc" / "smalldata").mkdir(parents=True, exist_ok=True)
    (folder / "xtc" / f"run{run}.pickle").write_bytes(
        pickle.dumps({"events": events, "pvs": PVS, "alias": alias})
    )
    datagrams = b"".join(struct.pack("<Q28xI8x", 10**12 + number, 28) for number in range(len(events)))
    for name in (f"e99-r{run:04d}-s00-c00.xtc", f"smalldata/e99-r{run:04d}-s00-c00.smd.xtc"):
        (folder / "xtc" / name).write_bytes(datagrams)
    return f"exp=amotst:run={run}:smd:dir={folder / 'xtc'}"


@pytest.mark.parametrize("ranks", [0, pytest.param(3, marks=pytest.mark.mpi)])
def test_runs_give_the_rows_of_psana2_under_psana1s_keys(ranks, model_file, scored, rows, tmp_path):
    events = events_of(scored[0][:40])
    events[5]["frame"], events[6]["EBeam"], events[39]["time"] = None, None, None
    written(tmp_path, 12, events[:25], alias="")
    source = written(tmp_path, 13, events[25:]).replace("run=13", "run=12-13")
    femtopixar("analyze", source, "--model", model_file, "-o", tmp_path / "r.h5", ranks=ranks, **STAND_IN)
    result = fp.load(tmp_path / "r.h5")
    assert result["status"][[0, 6, 7]].tolist() == [
        fp.Status.NO_EVENT_ID,
        fp.Status.NO_FRAME,
        fp.Status.NO_BEAM_DATA,
    ]
    assert_same_rows(
        {name: values[8:] for name, values in result.items()}, stepped(rows[7:], [0] * 18 + [1] * 14)
    )
    with h5py.File(tmp_path / "r.h5") as file:
        assert "timestamp" not in file and np.array_equal(file["event_time"][1:], rows["timestamp"][:39])
        assert file["fiducials"][1:4].tolist() == [0, 3, 6]


def test_dark_and_train_read_it_and_its_xtcav_dark_is_found(dark, off_shots, tmp_path):
    source = written(tmp_path, 4, events_of(list(fp.simulate_dark(BEAMLINE, 60, seed=1))))
    femtopixar("dark", source, "-o", tmp_path / "dark.h5", **STAND_IN)
    assert np.array_equal(fp.load_dark(tmp_path / "dark.h5").counts, dark.counts)
    pedestals = tmp_path / "calib/Xtcav::CalibV1/XrayTransportDiagnostic.0:Opal1000.0/pedestals"
    write_xtcav_dark(pedestals / "4-end.data", dark.counts)
    write_xtcav_dark(pedestals / "6-end.data", 0 * dark.counts)
    source = written(tmp_path, 5, events_of(off_shots[:20]))
    femtopixar("train", source, "--min-shots", 9, "-o", tmp_path / "m.h5", **STAND_IN)
    assert np.array_equal(fp.load_model(tmp_path / "m.h5").dark.counts, dark.counts)


def test_a_damaged_run_is_no_success(model_file, scored, tmp_path):
    words = "--model", model_file, "--overwrite", "-o", tmp_path / "r.h5"
    source = written(tmp_path, 1, [*events_of(scored[0][:4]), None])
    os.truncate(tmp_path / "xtc" / "e99-r0001-s00-c00.xtc", 150)
    assert "s00-c00.xtc does not end as its index does" in refusal("analyze", source, *words, **STAND_IN)
    assert len(fp.load(tmp_path / "r.h5.incomplete").good) == 4 and not (tmp_path / "r.h5").exists()
    source = written(tmp_path, 2, events_of([replace(shot, charge_pc=np.nan) for shot in scored[0][:3]]))
    assert "has EBeam data" in refusal("analyze", source, *words, **STAND_IN)
    with pytest.raises(fp.InputError, match="need psana1"):
        fp.read_shots(source)


def test_a_stream_without_an_index_keeps_its_events(model_file, scored, rows, tmp_path):
    events = [event | {"stream": number % 2} for number, event in enumerate(events_of(scored[0][:10]))]
    words = (
        "analyze",
        written(tmp_path, 1, events),
        "--model",
        model_file,
        "--overwrite",
        "-o",
        tmp_path / "r.h5",
    )
    second = shutil.copy(tmp_path / "xtc/e99-r0001-s00-c00.xtc", tmp_path / "xtc/e99-r0001-s01-c00.xtc")
    femtopixar(*words, "--use", "amplitude_mv=EBeam.ebeamXTCAVAmpl", **STAND_IN)
    assert_same_rows(fp.load(tmp_path / "r.h5"), rows[:10])
    os.truncate(second, 100)
    assert "s01-c00.xtc is cut short" in refusal(*words, **STAND_IN)
    second.rename(tmp_path / "xtc/smalldata/e99-r0001-s01-c00.smd.xtc")
    assert "s01-c00.xtc is missing" in refusal(*words, **STAND_IN)


def test_an_lcls1_producer_gets_the_same_numbers(model_file, scored, rows, tmp_path):
    script = (
        "import psana, sys; from femtopixar_psana import FemtoPixarDetector\n"
        "ds = psana.DataSource(sys.argv[1]); det = FemtoPixarDetector(sys.argv[2])\n"
        "assert len(det.params_as_dict()['time_fs'])\n"
        "print(*(det.data(evt)['total_energy_uj'] for evt in ds.events()))"
    )
    done = succeeded(
        execute(
            sys.executable,
            "-c",
            script,
            written(tmp_path, 1, events_of(scored[0][:5])),
            model_file,
            **STAND_IN,
        )
    )
    assert list(map(float, done.stdout.split())) == pytest.approx(rows["total_energy_uj"][:5], abs=2e-3)
