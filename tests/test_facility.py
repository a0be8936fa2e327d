"""Darks from xtcavDark, files by run number, several runs, and reading results back."""

import json
import sys
from dataclasses import replace
from urllib.parse import unquote

import h5py
import numpy as np
import pytest
from support import (
    ROOT,
    assert_same_rows,
    command,
    execute,
    femtopixar,
    loopback_server,
    read_result,
    refusal,
    stepped,
    succeeded,
    write_frames,
    write_xtcav_dark,
)
from xtc import PVS, recorded, written

import femtopixar_psana as fp
from femtopixar_psana.files.by_run import file_for_runs


@pytest.fixture(scope="module")
def result_file(model_file, scored, tmp_path_factory):
    folder = tmp_path_factory.mktemp("result")
    command(
        "analyze",
        write_frames(folder / "on.h5", scored[0][:200]),
        "--model",
        model_file,
        "-o",
        folder / "r.h5",
    )
    return folder / "r.h5"


def test_a_file_of_xtcav_dark_is_a_dark_with_its_place(dark, tmp_path):
    loaded = fp.load_dark(write_xtcav_dark(tmp_path / "3-end.data", dark.counts[10:, 20:], top=10, left=20))
    assert np.array_equal(loaded.under((5, 5), (30, 40)), dark.counts[30:35, 40:45])
    with h5py.File(tmp_path / "3-end.data", "a") as file:
        del file["ROI/xN"]
    with pytest.raises(fp.InputError, match="lacks the image and ROI"):
        fp.load_dark(tmp_path / "3-end.data")


def test_files_are_chosen_by_run_as_psana_chooses(tmp_path):
    for name in ("3-end.h5", "10-20.h5", "10-12.data", "0030-0030.h5", "notes.txt", "40-end.h5.partial"):
        (tmp_path / name).touch()
    chosen = [file_for_runs(tmp_path, [run], "model").name for run in (3, 11, 13, 21, 30, 41)]
    assert chosen == ["3-end.h5", "10-12.data", "10-20.h5", "3-end.h5", "0030-0030.h5", "3-end.h5"]
    for runs, message in (
        ([2], "serves run 2"),
        ([9, 13], r"3-end.h5 \(run 9\) and 10-20.h5"),
        ([], "no run number"),
    ):
        with pytest.raises(fp.InputError, match=message):
            file_for_runs(tmp_path, runs, "model")


@pytest.mark.psana
@pytest.mark.mpi
@pytest.mark.parametrize("ranks", [0, 4])
def test_several_runs_with_a_folder_of_models(ranks, model, scored, rows, tmp_path):
    for run, part in ((12, slice(20)), (13, slice(20, 50)), (15, slice(50, 70))):
        written(tmp_path, recorded(scored[0][part]), run=run)
    fp.save_model(model, tmp_path / "models" / "10-end.h5")
    words = f"exp=tst,run=12-13,15,dir={tmp_path}", "--model", tmp_path / "models", "--max-shots", 60
    femtopixar("analyze", *words, "-o", tmp_path / "r.h5", ranks=ranks)
    assert_same_rows(read_result(tmp_path / "r.h5"), stepped(rows, [0] * 20 + [1] * 30 + [2] * 10))


@pytest.mark.psana
def test_the_camera_region_may_change_in_mid_run_and_overrides_are_recorded(
    model_file, scored, rows, tmp_path
):
    events = recorded(
        [*scored[0][:4], *(replace(shot, image=shot.image[32:230, 16:280]) for shot in scored[0][4:9])]
    )
    region = {"XTCAV_ROI_startY": 32, "XTCAV_ROI_sizeY": 198, "XTCAV_ROI_startX": 16, "XTCAV_ROI_sizeX": 264}
    events[4] = replace(events[4], pvs={name: float(value) for name, value in region.items()})
    use = f"dump_gev={PVS['XTCAV_Beam_energy_dump_GeV']}"
    command(
        "analyze", written(tmp_path, events), "--model", model_file, "--use", use, "-o", tmp_path / "r.h5"
    )
    result = fp.load(tmp_path / "r.h5")
    both = result.good & (rows["status"][:9] == 0)
    assert result["pulse_energy_uj"][both] == pytest.approx(rows["pulse_energy_uj"][:9][both], abs=0.7)
    assert both[:4].all() and both[4:].sum() >= 4
    assert (result.about["calibration"]["dump_gev"], result.about["calibration"]["gem"]) == ("12.0", "gasdet")


@pytest.mark.psana
def test_without_a_dark_the_calibration_database_is_asked(model, dark, scored, rows, tmp_path):
    def array(values):
        return {
            "type": "nd",
            "shape": str(values.shape),
            "size": str(values.size),
            "dtype": "float64",
            "data": values.tobytes(),
        }

    region = {
        name: {"type": "sc", "dtype": "int", "data": str(v)}
        for name, v in zip(("y0", "x0", "yN", "xN"), (0, 0, 256, 288))
    }
    document = {
        "_id": "5b6893e81ead141643fe4344",
        "id_data": "1",
        "data_type": "str",
        "ctype": "xtcav_pedestals",
    }

    def answer(path, _):
        if path.endswith("cdb_tst/gridfs/1"):
            return 200, repr({"image": array(dark.counts.astype(float)), "ROI": region}).encode()
        if "cdb_detnames" in path:
            return 200, json.dumps([{"long": "xtcav", "short": "xtcav"}]).encode()
        return 200, json.dumps(
            [document] if "cdb_tst" in path and "xtcav_pedestals" in unquote(path) else []
        ).encode()

    fp.save_model(replace(model, dark=None), tmp_path / "m.h5")
    words = (
        "analyze",
        written(tmp_path, recorded(scored[0][:4])),
        "--model",
        tmp_path / "m.h5",
        "-o",
        tmp_path / "r.h5",
    )
    with loopback_server(answer) as url:
        env = {
            "LCLS_CALIB_HTTP": url,
            "KRB5_CONFIG": str(ROOT / "femtopixar_psana/sources/psana2/offline-krb5.conf"),
        }
        femtopixar(*words, env=env)
    assert_same_rows(read_result(tmp_path / "r.h5"), rows[:4])
    assert fp.load(tmp_path / "r.h5").about["dark_source"] == "xtcav_pedestals of tst run 7"
    assert "cannot fetch the xtcav_pedestals" in refusal(*words, "--overwrite", env=env)


def test_load_gives_arrays_with_their_units(result_file, model, rows):
    result = fp.load(result_file)
    assert_same_rows(result, rows[:200])
    assert (result.units["power_gw"], result.reasons[9], result.about["ranks"]) == ("GW", "no_bunch", 1)
    assert np.array_equal(result.time_fs, model.time_fs) and np.array_equal(
        result.good, rows["status"][:200] == 0
    )


@pytest.mark.parametrize("key", ["timestamp", "event_time"])
def test_a_join_follows_the_other_files_rows_and_leaves_it_alone(key, result_file, rows, tmp_path):
    theirs, order = tmp_path / "smd.h5", [150, 3, 300, 3, 77]
    with h5py.File(theirs, "w") as file:
        file[key] = rows["timestamp"][order].astype(np.uint64)
    before = theirs.read_bytes(), theirs.stat().st_mtime_ns
    joined = fp.load(result_file).joined(theirs)
    assert_same_rows({name: values[[0, 1, 3, 4]] for name, values in joined.items()}, rows[[150, 3, 3, 77]])
    assert joined.reasons[joined["status"][2]] == "not_in_result" and np.isnan(joined["power_gw"][2]).all()
    assert (theirs.read_bytes(), theirs.stat().st_mtime_ns) == before
    with h5py.File(theirs, "w") as file:
        file[key] = [1, 2]
    with pytest.raises(fp.InputError, match="different runs"):
        fp.load(result_file).joined(theirs)


def test_the_example_picks_balanced_pairs(result_file, scored):
    words = succeeded(
        execute(sys.executable, ROOT / "examples" / "balanced_pairs.py", result_file, result_file)
    ).stdout.split()
    truth = {shot.timestamp: second / first for shot, (first, second) in zip(scored[0], scored[1])}
    assert 15 < int(words[0]) < 50 and all(0.65 < truth[int(word)] < 1.5 for word in words[-3:])
