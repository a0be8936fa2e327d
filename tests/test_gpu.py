"""A GPU gives the rows that the CPU gives, by every route that takes a device."""

import numpy as np
import pytest
import torch
from support import assert_same_rows, femtopixar, read_result, shots_of, write_frames

import femtopixar_psana as fp

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_batches(model, rows, scored):
    assert_same_rows(fp.Analyzer(model, device="cuda").analyze(scored[0]), rows)


def test_single_shots_with_their_reference_and_with_given_masks(model, scored):
    cpu, gpu = (fp.Analyzer(model, device=device) for device in ("cpu", "cuda"))
    for shot, masks_fs in zip(scored[0], (None, (-8, 12), (-30, 30))):
        expected, found = (analyzer.inspect(shot, masks_fs) for analyzer in (cpu, gpu))
        assert_same_rows(found.row, expected.row)
        np.testing.assert_allclose(found.reference().lasing_off, expected.reference().lasing_off, atol=0.05)


@pytest.mark.parametrize("mode", ["taper", "twin"])
def test_whole_and_twin_bunches(mode, request):
    runs = request.getfixturevalue(mode)
    assert_same_rows(fp.Analyzer(runs.model, device="cuda").analyze(runs.shots), runs.rows)


@pytest.mark.parametrize("method", ["classical", "polynomial"])
def test_the_baselines(method, dark, off_shots, scored):
    model = fp.train(off_shots[:320], dark, settings=fp.TrainSettings(method=method, window_fs=(-20, 25)))
    cpu, gpu = (fp.Analyzer(model, device=device).analyze(scored[0][:100]) for device in ("cpu", "cuda"))
    assert_same_rows(gpu, cpu)


def test_the_command_where_it_adapts_the_model(model_file, tmp_path):
    source = write_frames(tmp_path / "moved.h5", shots_of(300, seed=5, slots_fs=(2.0, 22.0))[0])
    for device in ("cpu", "cuda"):
        femtopixar("analyze", source, "--model", model_file, "--device", device, "-o", tmp_path / device)
    cpu, gpu = (read_result(tmp_path / device) for device in ("cpu", "cuda"))
    assert (cpu["status"] == 0).mean() > 0.9
    assert_same_rows(gpu, cpu)
