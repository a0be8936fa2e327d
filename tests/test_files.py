import json
import shutil
import sys

import h5py
import numpy as np
import pytest
from support import ROOT, assert_same_rows, execute, read_result, shots_of

import femtopixar_psana as fp
from femtopixar_psana.files import result
from femtopixar_psana.files.output import Output
from femtopixar_psana.files.parts import read_part, write_part


def test_a_saved_model_gives_the_same_rows(model, model_file, rows, scored):
    loaded = fp.load_model(model_file)
    assert fp.analyze(scored[0], loaded).tobytes() == rows.tobytes()
    assert loaded.info == json.loads(json.dumps(model.info))


def stored_and_new_rows(version, method):
    folder, first = ROOT / "tests" / f"format{version}", ROOT / "tests" / "format1"
    model = fp.load_model(folder / f"simulated-{method}-model.h5")
    dark = fp.load_dark(first / "simulated-dark.h5")
    stored = fp.load(folder / f"simulated-{method}-result.h5")
    assert np.array_equal(dark.counts, model.dark.counts)
    assert stored.good.all() and stored.about["method"] == model.method == method
    return stored, fp.analyze(fp.read_shots(first / "simulated-frames.h5"), model, dark)


@pytest.mark.parametrize(
    ("version", "method"), [(2, "fast"), (1, "paper"), (1, "classical"), (1, "polynomial")]
)
def test_stored_files_still_open(version, method):
    assert_same_rows(*stored_and_new_rows(version, method))


def test_a_fast_model_of_format_1_is_upgraded():
    """Its stored rows come from the fit of release 0.1, so they agree only far within their errors."""
    stored, rows = stored_and_new_rows(1, "fast")
    for name in ("timestamp", "status", "pulse_count"):
        np.testing.assert_array_equal(rows[name], stored[name])
    assert (
        np.abs(rows["pulse_energy_uj"] - stored["pulse_energy_uj"]) < 0.2 * stored["pulse_energy_err_uj"]
    ).all()
    assert rows["pulse_time_fs"] == pytest.approx(stored["pulse_time_fs"], abs=0.1)


def test_a_wrong_damaged_or_newer_file_names_the_cause(model_file, dark, tmp_path):
    content = model_file.read_bytes()
    fp.save_dark(dark, tmp_path / "dark")
    (tmp_path / "text").write_text("a model")
    (tmp_path / "short").write_bytes(content[: len(content) // 2])
    with h5py.File(model_file) as file:
        at = file["arrays/inpainter/precision"].id.get_chunk_info(0).byte_offset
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
    parts = [read_part(write_part(tmp_path, [rows[share]]), rows.dtype) for share in shares]
    tally = result.merge_parts(parts, rows.dtype, model.time_fs, {}, tmp_path / "result.h5")
    assert_same_rows(read_result(tmp_path / "result.h5"), rows)
    assert (sum(tally.statuses.values()), tally.repeated_timestamps) == (len(rows), 0)


def test_the_simulation_is_seeded():
    first, again, other = (shots_of(2, seed)[0][1].image for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
