"""Frames behind links, odd names and odd outputs: nothing is lost, and nothing stale is used."""

import os
from argparse import Namespace

import h5py
import numpy as np
import pytest
from support import command, femtopixar, refusal, write_frames

import femtopixar_psana as fp
from femtopixar_psana.cli.common import job_name
from femtopixar_psana.parallel.world import World
from femtopixar_psana.sources.opening import open_source
from femtopixar_psana.sources.source import Request


@pytest.fixture(params=["link", "virtual"])
def linked(request, scored, tmp_path):
    raw = write_frames(tmp_path / "raw.h5", scored[0][:4])
    source = write_frames(tmp_path / "run.h5", scored[0][:4], image=None)
    with h5py.File(source, "a") as file:
        if request.param == "link":
            file["image"] = h5py.ExternalLink("raw.h5", "image")
        else:
            layout = h5py.VirtualLayout((4, 256, 288), np.uint16)
            layout[:] = h5py.VirtualSource("raw.h5", "image", layout.shape)
            file.create_virtual_dataset("image", layout)
    return source, raw


def test_frames_behind_a_link_are_an_input(linked, model_file):
    source, raw = linked
    before = raw.read_bytes()
    with pytest.raises(fp.InputError, match="also an input"):
        command("analyze", source, "--model", model_file, "-o", raw, "--overwrite")
    assert raw.read_bytes() == before


def test_a_job_is_another_once_they_change_and_is_refused_once_they_are_gone(linked, scored):
    (source, raw), options = linked, Namespace(command="analyze", max_shots=None, use=[])
    before = job_name(options, [open_source(str(source), World(), Request())], None)
    write_frames(raw, scored[0][4:8])
    assert job_name(options, [open_source(str(source), World(), Request())], None) != before
    raw.unlink()
    with pytest.raises(fp.InputError, match=r"raw\.h5.* is missing"):
        fp.read_shots(source)


def test_show_refuses_a_source_that_was_replaced(model_file, scored, tmp_path):
    source = write_frames(tmp_path / "on.h5", scored[0][:3])
    command("analyze", source, "--model", model_file, "-o", tmp_path / "r.h5")
    write_frames(source, scored[0][:3], image=[shot.image for shot in scored[0][3:6]])
    with pytest.raises(fp.InputError, match="no longer has the frame"):
        command("show", tmp_path / "r.h5", "-o", tmp_path / "shots.png")


def test_a_pipe_is_not_replaced(dark, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(fp.InputError, match="device or a pipe"):
        fp.save_dark(dark, pipe, overwrite=True)
    assert pipe.is_fifo()


def test_an_unknown_user_is_named():
    with pytest.raises(fp.InputError, match="no user typo_"):
        fp.read_shots("~typo_/x.h5")
    assert "no user typo_" in refusal("report", "~typo_/x.h5", "-o", "x.html")


@pytest.mark.slow
def test_a_name_in_latin_1_serves(model_file, dark, scored, tmp_path):
    source, result, name = (
        tmp_path / os.fsdecode(b"caf\xe9" + end) for end in (b".h5", b"-r.h5", b"-dark.h5")
    )
    write_frames(source, scored[0][:3])
    femtopixar("analyze", source, "--model", model_file, "-o", result, env={"PYTHONIOENCODING": "utf-8"})
    assert fp.load(result).about["source"] == str(source)
    femtopixar("show", result, "--index", 0, "-o", tmp_path / "shot.png")
    femtopixar("report", result, "-o", tmp_path / "report.html")
    femtopixar("dark", write_frames(source, list(fp.simulate_dark(fp.Beamline(), 3, 1))), "-o", name)
    assert fp.load_dark(name).frames == 3


def test_a_model_with_any_byte_flipped_or_cut_is_right_or_refused(tmp_path):
    beamline, path, rng = (
        fp.Beamline(fs_per_px=4.0, frame=(128, 72)),
        tmp_path / "model.h5",
        np.random.default_rng(0),
    )
    shots, dark = (
        [shot for shot, _ in fp.simulate(beamline, 8, 1, False)],
        fp.make_dark(fp.simulate_dark(beamline, 3, 1)),
    )
    fp.save_model(fp.train(shots, dark, settings=fp.TrainSettings(min_shots=3, pulses=1, mask_fs=20)), path)
    content = path.read_bytes()

    def opened(data):
        path.write_bytes(data)
        model = fp.load_model(path)
        return model.info, model.dark.origin_px, fp.analyze(shots[:1], model).tobytes()

    expected = opened(content)
    # Names and attributes are few of the bytes, so they are sought out.
    places = [
        content.index(word) + rng.integers(-20, 20) for word in (b"mode", b"dark", b"origin_px", b"fast") * 8
    ]
    for number, place in enumerate([*places, *rng.integers(len(content), size=28)]):
        flipped = content[:place] + bytes([content[place] ^ 1 << number % 8]) + content[place + 1 :]
        try:
            assert opened(flipped if number % 10 else content[:place]) == expected
        except fp.InputError:
            continue
