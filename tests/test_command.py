"""The command on frame files, which needs no psana."""

import hashlib
import json
import os
import pty
import subprocess
import sys
from dataclasses import replace

import h5py
import numpy as np
import pytest
from support import (
    BEAMLINE,
    assert_same_rows,
    errors_of,
    execute,
    femtopixar,
    read_result,
    refusal,
    rms,
    succeeded,
    write_frames,
)

import femtopixar_psana as fp


@pytest.fixture(scope="module")
def frames(scored, tmp_path_factory):
    return write_frames(tmp_path_factory.mktemp("frames") / "on.h5", scored[0][:150])


def test_dark_train_retarget_and_analyze(off_shots, frames, scored, tmp_path):
    write_frames(
        tmp_path / "d.h5", list(fp.simulate_dark(BEAMLINE, 30, seed=1)), fs_per_px=None, charge_pc=None
    )
    write_frames(tmp_path / "off1.h5", off_shots[:200])
    write_frames(tmp_path / "off2.h5", off_shots[200:400])
    assert "median of 30 frames" in femtopixar("dark", "d.h5", "-o", "dark.h5", cwd=tmp_path).stdout
    training = "train", "off1.h5", "off2.h5", "--max-rounds", 1, "-o", "open.h5"
    assert "needs a dark" in refusal(*training, cwd=tmp_path)
    assert "Noise floor" in femtopixar(*training, "--dark", "dark.h5", cwd=tmp_path).stdout
    assert (
        "Pulses: at"
        in femtopixar("retarget", frames, "--model", "open.h5", "-o", "model.h5", cwd=tmp_path).stdout
    )
    femtopixar("analyze", frames, "--model", "model.h5", "-o", "result.h5", cwd=tmp_path)
    assert rms(errors_of(read_result(tmp_path / "result.h5"), scored[1][:150])) < 3.5
    assert not list(tmp_path.glob("*.partial"))


def test_the_result_explains_itself(model_file, model, frames, rows, tmp_path):
    done = femtopixar("analyze", frames, "--model", model_file, "--max-shots", 70, "-o", tmp_path / "r.h5")
    assert_same_rows(read_result(tmp_path / "r.h5"), rows[:70])
    assert "analysing: 70/70 shots" in done.stderr and "\r" not in done.stderr
    assert "of 70 shots" in done.stdout and "shots/s" in done.stdout
    with h5py.File(tmp_path / "r.h5") as file:
        for dataset in (file["timestamp"], *file["femtopixar"].values()):
            assert dataset.dtype.kind in "if" and dataset.attrs["units"] and len(dataset) == 70
        assert json.loads(file["femtopixar/status"].attrs["reasons"])["9"] == "no_bunch"
        about = file["UserDataCfg/femtopixar"]
        assert np.array_equal(about["time_fs"], model.time_fs)
        assert about["model_sha256"].asstr()[()] == hashlib.sha256(model_file.read_bytes()).hexdigest()
        assert about["package_version"].asstr()[()] == fp.__version__


def test_a_run_without_a_usable_shot_exits_0_and_says_why(model_file, scored, tmp_path):
    path = write_frames(
        tmp_path / "f.h5", [replace(shot, charge_pc=0, timestamp=5) for shot in scored[0][:4]]
    )
    done = femtopixar("analyze", path, "--model", model_file, "-o", tmp_path / "r.h5")
    assert "kept 0 of 4" in done.stdout and "4 bad_charge: the bunch charge" in done.stdout
    assert "3 rows repeat" in done.stdout
    assert np.isnan(read_result(tmp_path / "r.h5")["power_gw"]).all()


def test_another_frame_size_needs_and_takes_another_dark(model_file, dark, scored, rows, tmp_path):
    path = write_frames(tmp_path / "f.h5", [replace(shot, image=shot.image[16:]) for shot in scored[0][:4]])
    words = "analyze", path, "--model", model_file, "-o", tmp_path / "r.h5"
    assert "covers no frame" in refusal(*words)
    assert sorted(tmp_path.iterdir()) == [path]
    fp.save_dark(replace(dark, counts=dark.counts[16:]), tmp_path / "dark.h5")
    femtopixar(*words, "--dark", tmp_path / "dark.h5")
    assert rms(errors_of(read_result(tmp_path / "r.h5"), rows["pulse_energy_uj"][:4])) < 0.3


def test_an_input_is_never_overwritten(model_file, frames):
    for victim in (frames, model_file):
        assert "also an input" in refusal(
            "analyze", frames, "--model", model_file, "-o", victim, "--overwrite"
        )


def test_a_terminal_gets_a_progress_bar(tmp_path):
    path = write_frames(tmp_path / "d.h5", list(fp.simulate_dark(BEAMLINE, 5, seed=1)))
    terminal, port = pty.openpty()
    succeeded(execute("stty", "cols", 80, "rows", 24, stdin=port))
    words = [sys.executable, "-m", "femtopixar_psana", "dark", path, "-o", tmp_path / "dark.h5"]
    subprocess.run(words, stderr=port, check=True)
    assert b"\rreading: 100%|" in os.read(terminal, 1 << 16)


def test_help_loads_nothing_heavy_and_the_api_neither_psana_nor_mpi():
    report = "import sys; print(sorted({'numpy', 'psana', 'mpi4py'} & sys.modules.keys()))"
    light = "import femtopixar_psana.cli.main; "
    assert succeeded(execute(sys.executable, "-c", light + report)).stdout == "[]\n"
    assert (
        succeeded(execute(sys.executable, "-c", "from femtopixar_psana import *; " + report)).stdout
        == "['numpy']\n"
    )


@pytest.mark.mpi
def test_ranks_share_a_frame_file_even_if_some_get_nothing(model_file, frames, rows, tmp_path):
    for count in (150, 1):
        output = tmp_path / f"{count}.h5"
        femtopixar("analyze", frames, "--model", model_file, "--max-shots", count, "-o", output, ranks=2)
        assert_same_rows(read_result(output), rows[:count])


@pytest.mark.mpi
def test_damage_that_one_rank_meets_ends_the_whole_job(model_file, scored, tmp_path):
    path = write_frames(tmp_path / "f.h5", scored[0][:8], image=None)
    with h5py.File(path, "a") as file:
        images = file.create_dataset(
            "image", data=[s.image for s in scored[0][:8]], chunks=(1, 256, 288), fletcher32=True
        )
        at = images.id.get_chunk_info(7).byte_offset
    with path.open("r+b") as file:
        file.seek(at)
        file.write(b"damage")
    message = refusal("analyze", path, "--model", model_file, "-o", tmp_path / "r.h5", ranks=2)
    assert message.count("cannot read the frame file") == 1
    assert not (tmp_path / "r.h5").exists()


@pytest.mark.mpi
def test_a_launcher_of_another_mpi_is_refused(model_file, frames, tmp_path):
    words = "analyze", frames, "--model", model_file, "-o", tmp_path / "r.h5"
    assert "started 3 ranks, but MPI sees 1" in refusal(*words, env={"OMPI_COMM_WORLD_SIZE": "3"})
