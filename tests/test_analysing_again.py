"""A result as the source, in place of the frames."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
from support import ROOT, assert_same_rows, command, femtopixar, read_result, shots_of, write_frames

import femtopixar_psana as fp


def analysed(source, model, path, *options):
    if isinstance(model, fp.Model):
        fp.save_model(model, model := path.with_suffix(".model"))
    command("analyze", source, "--model", model, *options, "-o", path)
    return path


@pytest.fixture(scope="module")
def mixed(model_file, scored, tmp_path_factory):
    """Frames with faults among them, in two steps; and their result."""
    shots, folder = scored[0][:90], tmp_path_factory.mktemp("again")
    shots[3] = replace(shots[3], image=np.full_like(shots[3].image, 32))
    shots[7] = replace(shots[7], image=shots[6].image)
    shots[9], shots[11] = replace(shots[9], charge_pc=0.0), replace(shots[11], image=shots[11].image[::-1])
    shots[13] = replace(shots[13], fs_per_px=9.0)
    frames = write_frames(folder / "on.h5", shots, step=[0] * 50 + [1] * 40)
    return frames, analysed(frames, model_file, folder / "first.h5")


@pytest.mark.parametrize("ranks", [0, pytest.param(3, marks=pytest.mark.mpi)])
def test_it_gives_the_same_rows_and_keeps_their_origin(ranks, mixed, model_file, tmp_path):
    femtopixar("analyze", mixed[1], "--model", model_file, "-o", tmp_path / "r.h5", ranks=ranks)
    first, again = fp.load(mixed[1]), fp.load(analysed(tmp_path / "r.h5", model_file, tmp_path / "third.h5"))
    assert len(set(first["status"])) >= 5
    for name in first:
        np.testing.assert_allclose(again[name], first[name], rtol=1e-4, atol=2e-3, err_msg=name)
    assert again.about["slices_from"] == str(tmp_path / "r.h5")
    assert all(
        again.about[name] == first.about[name] for name in ("source", "dark_sha256", "steps", "calibration")
    )
    short = fp.load(
        analysed(mixed[1], model_file, tmp_path / "short.h5", "--max-shots", 20, "--use", "head=negative")
    )
    assert (len(short.good), len(short.about["steps"]), short.head) == (20, 1, "negative")


@pytest.mark.parametrize("method", ["classical", "polynomial"])
def test_another_model_gives_what_it_gives_on_the_frames(method, mixed, dark, off_shots, tmp_path):
    other = fp.train(
        off_shots[:320], dark, settings=fp.TrainSettings(method=method, window_fs=(-20, 25), step_fs=1.3)
    )
    results = [read_result(analysed(source, other, tmp_path / f"{n}.h5")) for n, source in enumerate(mixed)]
    assert_same_rows(*results)


@pytest.mark.parametrize("mode", ["taper", "twin"])
def test_whole_and_twin_bunches(mode, request, tmp_path):
    runs = request.getfixturevalue(mode)
    first = analysed(write_frames(tmp_path / "on.h5", runs.shots[:60]), runs.model, tmp_path / "first.h5")
    assert_same_rows(read_result(analysed(first, runs.model, tmp_path / "again.h5")), read_result(first))


@pytest.mark.slow
def test_train_and_retarget_give_the_models_that_the_frames_give(
    dark, model_file, off_shots, scored, tmp_path
):
    fp.save_dark(dark, tmp_path / "dark.h5")
    runs = {"off": off_shots[:310], "moved": shots_of(200, seed=5, slots_fs=(2.0, 22.0))[0]}
    frames = [write_frames(tmp_path / f"{name}.h5", shots) for name, shots in runs.items()]
    results = [analysed(path, model_file, path.with_suffix(".result"), "--frozen") for path in frames]
    rows = []
    for number, (off, moved) in enumerate((frames, results)):
        trained, retargeted = tmp_path / f"trained{number}", tmp_path / f"retargeted{number}"
        command(
            "train", off, "--lasing", moved, "--dark", tmp_path / "dark.h5", "--max-rounds", 0, "-o", trained
        )
        command("retarget", moved, "--model", model_file, "-o", retargeted)
        rows.append([fp.analyze(runs["moved"], fp.load_model(path)) for path in (trained, retargeted)])
    for of_frames, of_results in zip(*rows):
        assert (of_frames["status"] == 0).mean() > 0.9
        assert_same_rows(of_results, of_frames)


def test_what_needs_the_frames_is_refused(mixed, model_file, dark, twin, tmp_path):
    fp.save_dark(dark, tmp_path / "dark.h5")
    paper, output = ROOT / "tests/format1/simulated-paper-model.h5", tmp_path / "r.h5"
    for source, model, options, message in (
        (mixed[1], paper, (), "paper preset needs the frames' pixels"),
        (mixed[1], twin.model, (), "2 bunches are wanted"),
        (mixed[1], model_file, ("--dark", tmp_path / "dark.h5"), "--dark needs the run"),
        (mixed[1], model_file, ("--use", "charge_pc=100"), "does not apply to a result"),
        (ROOT / "tests/format1/simulated-fast-result.h5", model_file, (), "earlier release"),
    ):
        with pytest.raises(fp.InputError, match=message):
            analysed(source, model, output, *options)
    with pytest.raises(fp.InputError, match="is a femtopixar result"):
        command("dark", mixed[1], "-o", output)
    assert not output.exists()


def test_damaged_slices_are_noticed(mixed, model_file, tmp_path):
    with h5py.File(mixed[1]) as file:
        place = file["slices/sums"].id.get_chunk_info(0).byte_offset + 5000
    content = bytearray(mixed[1].read_bytes())
    content[place] ^= 1
    (tmp_path / "damaged.h5").write_bytes(content)
    with pytest.raises(fp.InputError, match="may be damaged"):
        analysed(tmp_path / "damaged.h5", model_file, tmp_path / "r.h5")
