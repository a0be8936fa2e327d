import h5py
import numpy as np
import pytest
from support import assert_same_rows, write_frames

import femtopixar_psana as fp


@pytest.mark.parametrize("dtype", [">u2", "i4", "f4", ">f8"])
def test_any_number_type_and_compression_gives_the_same_rows(model, rows, scored, tmp_path, dtype):
    path = write_frames(
        tmp_path / "my frames.h5", scored[0][:9], image=None, mev_per_px=[0.5], notes="ignored"
    )
    with h5py.File(path, "a") as file:
        images = np.array([shot.image for shot in scored[0][:9]], dtype)
        file.create_dataset("image", data=images, compression="gzip", chunks=(4, 64, 64))
    assert_same_rows(fp.analyze(fp.read_shots(path), model), rows[:9])


@pytest.mark.parametrize("flag", [1, True, [1], 1.0, "1", np.bytes_("True")], ids=repr)
def test_one_dark_subtracted_frame_with_scalars(model, rows, scored, tmp_path, flag):
    shot = scored[0][0]
    changes = {
        "image": shot.image - model.dark.counts,
        "charge_pc": shot.charge_pc,
        "timestamp": None,
        "gem_uj": None,
    }
    with h5py.File(write_frames(tmp_path / "one.h5", [shot], **changes), "a") as file:
        file.attrs["dark_subtracted"] = flag
    (row,) = fp.analyze(fp.read_shots(tmp_path / "one.h5"), model)
    assert row["pulse_energy_uj"] == pytest.approx(rows["pulse_energy_uj"][0], abs=1e-3)
    assert row["timestamp"] == 0 and np.isnan(row["gem_uj"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": None}, "no dataset /image"),
        ({"image": np.zeros(50)}, "energy rows, time columns"),
        ({"image": np.zeros((3, 2, 2))}, "limits"),
        ({"fs_per_px": None}, "--use fs_per_px=VALUE"),
        ({"charge_pc": [1, 2]}, "there are 3 frames"),
        ({"charge_pc": "250 pC"}, "numbers"),
        ({"timestamp": [0.1, 0.2, 0.3]}, "whole numbers"),
    ],
)
def test_a_bad_frame_file_names_the_cause(scored, tmp_path, change, message):
    with pytest.raises(fp.InputError, match=message):
        fp.read_shots(write_frames(tmp_path / "bad.h5", scored[0][:3], **change))
