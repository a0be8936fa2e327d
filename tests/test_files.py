import json
import shutil
import sys

import h5py
import numpy as np
import pytest
from support import ROOT, assert_same_rows, errors_of, execute, read_result, rms, shots_of

import femtopixar_psana as fp
from femtopixar_psana.analysis.whole_run import JudgedRun
from femtopixar_psana.files import result
from femtopixar_psana.files.checkpoints import FileCheckpoints
from femtopixar_psana.files.model import read_model, write_model
from femtopixar_psana.files.output import Output
from femtopixar_psana.files.parts import append_rows, in_time_order, read_part


def test_a_saved_model_gives_the_same_rows(model, model_file, rows, scored):
    loaded = fp.load_model(model_file)
    assert fp.analyze(scored[0], loaded).tobytes() == rows.tobytes()
    assert loaded.info == json.loads(json.dumps(model.info))


def stored_and_new_rows(version, method, name=None):
    folder, first = ROOT / "tests" / f"format{version}", ROOT / "tests" / "format1"
    model = fp.load_model(folder / f"simulated-{name or method}-model.h5")
    dark = fp.load_dark(first / "simulated-dark.h5")
    stored = fp.load(folder / f"simulated-{name or method}-result.h5")
    assert np.array_equal(dark.counts, model.dark.counts)
    assert stored.good.all() and stored.about["method"] == model.method == method
    # Shot by shot, as the stored rows were: the trained model is of another foil, which a run's test sees.
    analyzer = fp.Analyzer(model, dark, running_test=False)
    return stored, analyzer.analyze(fp.read_shots(first / "simulated-frames.h5"))


@pytest.mark.parametrize("method", ["paper", "classical", "polynomial"])
def test_stored_files_still_open(method):
    assert_same_rows(*stored_and_new_rows(1, method))


@pytest.mark.parametrize(("version", "old_rms_uj"), [(1, 8.16), (2, 7.81)])
def test_a_stored_fast_model_does_no_worse_than_it_did(version, old_rms_uj):
    """On the beam that it was trained on. Commit 125794e gave the old errors."""
    camera = {"fs_per_px": 3, "mev_per_px": 1.4, "resolution_fs": 3, "frame": (72, 88)}
    shots, energy_uj, _ = shots_of(400, seed=4, slots_fs=(-24, 26), pulse_uj=60, pulse_fwhm_fs=12, **camera)
    model = fp.load_model(ROOT / f"tests/format{version}/simulated-fast-model.h5")
    assert rms(errors_of(fp.analyze(shots, model, frozen=True), energy_uj, kept=1)) <= old_rms_uj


@pytest.mark.parametrize(
    ("version", "name", "sigmas"), [(1, "fast", 0.5), (2, "fast", 0.5), (2, "trained", 1.5)]
)
def test_a_stored_fast_model_is_migrated(version, name, sigmas):
    """Its stored rows come from another fit, so they agree only as far as their errors go."""
    stored, rows = stored_and_new_rows(version, "fast", name)
    for column in ("timestamp", "status"):
        np.testing.assert_array_equal(rows[column], stored[column])
    assert (
        np.abs(rows["pulse_energy_uj"] - stored["pulse_energy_uj"]) < sigmas * rows["pulse_energy_err_uj"]
    ).all()
    assert (np.abs(rows["pulse_time_fs"] - stored["pulse_time_fs"]) < rows["pulse_time_err_fs"]).all()


def test_a_stored_network_keeps_its_weights():
    path = ROOT / "tests/format2/simulated-trained-model.h5"
    model, shots = fp.load_model(path), list(fp.read_shots(ROOT / "tests/format1/simulated-frames.h5"))
    with h5py.File(path) as file:
        for name, weights in model.inpainter.network.state_dict().items():
            assert np.array_equal(weights, file[f"arrays/inpainter/network/{name}"])
    rows = fp.Analyzer(model, running_test=False).analyze(shots)
    model.inpainter.network.head.weight.data.zero_()
    linear = fp.Analyzer(model, running_test=False).analyze(shots)
    assert np.abs(linear["pulse_energy_uj"] - rows["pulse_energy_uj"]).max() > 0.5


def names_in(group):
    names = []
    group.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
    return names


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("tests/format*/*-model.h5")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_any_model_goes_into_any_group_as_documented_datasets_with_checksums(path, tmp_path):
    model, shots = fp.load_model(path), list(fp.read_shots(ROOT / "tests/format1/simulated-frames.h5"))
    manual = (ROOT / "docs/files.md").read_text()
    with h5py.File(tmp_path / "any.h5", "w") as file:
        write_model(model, group := file.create_group("steps/3/model"))
        for name in names_in(group):
            assert group[name].fletcher32 and group[name].attrs["units"]
            assert f"`{'network/weights/' if 'weights/' in name else name.split('/')[-1]}`" in manual
        assert json.loads(group["info"][0]) == model.info
        assert np.array_equal(group["mean_bunch/time_fs"], model.time_fs)
        again = read_model(group)
        with pytest.raises(fp.InputError, match="a model is needed"):
            read_model(file["steps"])
        del group["mean_bunch/current_ka"]
        group["mean_bunch/current_ka"] = np.ones(3)
        with pytest.raises(ValueError, match="current_ka has the shape"):
            read_model(group)
    assert fp.analyze(shots, again).tobytes() == fp.analyze(shots, model).tobytes()
    assert vars(again.dark) | {"counts": 0} == vars(model.dark) | {"counts": 0}


def test_a_spoiled_checkpoint_counts_as_none(tmp_path):
    checkpoints = FileCheckpoints(tmp_path)
    checkpoints.put("round", {"losses": [1.0, 0.5]})
    assert checkpoints.get("round") == {"losses": [1.0, 0.5]} and checkpoints.get("other") is None
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-9] + bytes(9))
    assert checkpoints.get("round") is None


def test_a_wrong_damaged_or_newer_file_names_the_cause(model_file, dark, tmp_path):
    content = model_file.read_bytes()
    fp.save_dark(dark, tmp_path / "dark")
    (tmp_path / "text").write_text("a model")
    (tmp_path / "short").write_bytes(content[: len(content) // 2])
    with h5py.File(model_file) as file:
        at = file["mean_bunch/time_fs"].id.get_chunk_info(0).byte_offset
    (tmp_path / "flipped").write_bytes(content[:at] + b"12345678" + content[at + 8 :])
    with h5py.File(shutil.copy(model_file, tmp_path / "newer"), "a") as file:
        file.attrs["femtopixar_format"] = 99
    h5py.File(tmp_path / "foreign", "w").close()
    for name, message in (
        ("absent", "there is no model"),
        ("dark", "is a femtopixar dark"),
        ("text", "not an HDF5 file"),
        ("short", "damaged"),
        ("flipped", "damaged"),
        ("newer", "upgrade"),
        ("foreign", "not written by femtopixar"),
    ):
        with pytest.raises(fp.InputError, match=message):
            fp.load_model(tmp_path / name)


def test_an_output_replaces_nothing_by_accident(tmp_path, dark):
    path = tmp_path / "new folder" / "dark.h5"
    fp.save_dark(dark, path)
    (tmp_path / "link").symlink_to(path)
    with pytest.raises(fp.InputError, match="--overwrite"):
        fp.save_dark(dark, path)
    with pytest.raises(fp.InputError, match="also an input"):
        Output(path, overwrite=True, inputs=[tmp_path / "link"])
    with pytest.raises(fp.InputError, match="cannot write"):
        Output(path / "below", overwrite=False)
    with pytest.raises(ZeroDivisionError), Output(path, overwrite=True) as output, output.draft() as draft:
        draft.write_text(str(1 / 0))
    assert fp.load_dark(path).frames == dark.frames
    assert list(path.parent.iterdir()) == [path]


def test_two_jobs_cannot_write_one_output(tmp_path):
    claim = "from femtopixar_psana.files.output import *; import sys; Output(Path(sys.argv[1]), True)"
    with Output(tmp_path / "out", overwrite=False) as output, output.draft() as draft:
        draft.write_text("mine")
        assert "another job is writing" in execute(sys.executable, "-c", claim, tmp_path / "out").stderr
    assert (tmp_path / "out").read_text() == "mine"


def test_parts_merge_in_time_order_across_blocks(model, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(result, "BLOCK_ROWS", 37)
    shares = np.split(np.random.default_rng(0).permutation(len(rows)), [90, 90, 300])
    for number, share in enumerate(shares):
        append_rows(tmp_path / str(number), rows[share])
    records = in_time_order([read_part(tmp_path / str(n), rows.dtype) for n in range(4)], rows.dtype)
    tally = result.write_result(JudgedRun(records), records, model, {}, tmp_path / "result.h5")
    assert_same_rows(read_result(tmp_path / "result.h5"), rows)
    assert (sum(tally.statuses.values()), tally.repeated_timestamps) == (len(rows), 0)


def test_the_simulation_is_seeded():
    first, again, other = (shots_of(2, seed)[0][1].image for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
