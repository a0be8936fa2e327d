"""How long the light lasts."""

import re

import numpy as np
import pytest
import torch
from support import command, fired, write_frames

import femtopixar_psana as fp
from femtopixar_psana.methods.common.curves import gaussian
from femtopixar_psana.methods.common.duration import duration_fs, without_resolution

TIME_FS = torch.arange(-60, 60.1, 0.5).double()


def blurred(power_gw, resolution_fs):
    return power_gw @ gaussian((TIME_FS[:, None] - TIME_FS) / resolution_fs)


@pytest.mark.parametrize(
    ("power_gw", "true_fs"),
    [(gaussian((TIME_FS - 7.2) / 4), 4 * 2.563), ((TIME_FS.abs() < 20.1).double(), 0.8 * 40.5)],
    ids=["Gaussian", "flat top"],
)
def test_the_duration_and_a_resolution_taken_out_of_it(power_gw, true_fs):
    assert duration_fs(power_gw[None], TIME_FS) == pytest.approx(true_fs, abs=0.03)
    assert without_resolution(blurred(power_gw[None], 2.5), TIME_FS, 2.5) == pytest.approx(true_fs, abs=0.45)


def test_a_pairs_duration_is_right_within_its_error(rows):
    _, truths = fired("pair20", len(rows), 4)
    good = rows["status"] == 0
    miss_fs, error_fs = (
        (rows["duration_fs"] - [truth.duration_fs for truth in truths])[good],
        rows["duration_err_fs"][good],
    )
    assert np.median(np.abs(miss_fs)) < 0.5
    assert (
        0.55 < np.mean(np.abs(miss_fs) < error_fs) < 0.85 and np.mean(np.abs(miss_fs) > 3 * error_fs) < 0.02
    )


def test_the_report_names_the_resolution_and_takes_it_out(taper, tmp_path):
    fp.save_model(taper.model, tmp_path / "m.h5")
    source, result = write_frames(tmp_path / "on.h5", taper.shots[:40]), tmp_path / "r.h5"
    command("analyze", source, "--model", tmp_path / "m.h5", "-o", result)
    command("report", result, "-o", tmp_path / "plain.html")
    page = (tmp_path / "plain.html").read_text("utf-8")
    assert f"lasts {np.nanmedian(taper.rows['duration_fs'][:40]):.1f} fs" in page
    assert "fs rms or better" in page and "zero level is from the beam energy" in page
    command("report", result, "--resolution-fs", 6, "-o", tmp_path / "less.html")
    measured, less = map(float, re.findall(r"lasts ([\d.]+) fs", (tmp_path / "less.html").read_text("utf-8")))
    assert 0.5 < measured - less < 3
    with pytest.raises(fp.InputError, match="give the rms, in fs"):
        command("report", result, "--resolution-fs", 2500, "-o", tmp_path / "other.html")
