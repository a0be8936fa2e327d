"""Error bars on times, widths, delay and asymmetry."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import BEAMLINE, ROOT

import femtopixar_psana as fp
from femtopixar_psana.core.columns import COLUMNS
from femtopixar_psana.methods.common.columns import pulse_columns

ERRORS = {
    "pulse_time_fs": "pulse_time_err_fs",
    "pulse_fwhm_fs": "pulse_fwhm_err_fs",
    "delay_fs": "delay_err_fs",
    "asymmetry": "asymmetry_err",
}


def pulls_of(model, count, pulse_uj):
    shots, truths = zip(*fp.simulate(replace(BEAMLINE, pulse_uj=pulse_uj), count, seed=4))
    energy_uj, time_fs, fwhm_fs = map(np.array, zip(*((t.energy_uj, t.time_fs, t.fwhm_fs) for t in truths)))
    truth = time_fs, fwhm_fs, np.diff(time_fs)[:, 0], np.diff(energy_uj)[:, 0] / energy_uj.sum(1)
    rows = fp.analyze(shots, model)
    good = rows["status"] == 0
    assert good.mean() > 0.9
    return {name: np.abs((rows[name] - true) / rows[ERRORS[name]])[good] for name, true in zip(ERRORS, truth)}


@pytest.fixture(scope="module", params=[6, 30])
def pulls(request, model):
    return pulls_of(model, 600, request.param)


@pytest.mark.slow
@pytest.mark.parametrize("name", ERRORS)
def test_the_defaults_error_bars_cover_the_truth(name, pulls):
    assert 0.6 <= np.mean(pulls[name] < 1) <= 0.78 and np.mean(pulls[name] > 3) < 0.04


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"method": "polynomial"}, {"method": "classical", "mask_fs": 16}])
def test_the_baselines_error_bars_are_not_too_small(options, dark, off_shots):
    model = fp.train(off_shots, dark, settings=fp.TrainSettings(window_fs=(-20, 25), **options))
    for name, found in pulls_of(model, 600, pulse_uj=120).items():
        assert np.mean(found < 1) >= 0.6 and np.median(found) > 0.1 and np.mean(found > 3) < 0.06, name


def columns_of(energy_uj):
    energy_uj = torch.tensor(energy_uj).double()
    ones, pulses = torch.ones_like(energy_uj), energy_uj.shape[1]
    per_pulse = {"pulse_energy_uj": energy_uj, "pulse_time_fs": ones.cumsum(1)}
    per_pulse |= dict.fromkeys(("pulse_energy_err_uj", "pulse_time_err_fs"), ones)
    return pulse_columns(per_pulse, torch.eye(pulses).double().expand(len(ones), -1, -1))


def test_the_asymmetry_and_its_error_are_bounded():
    found = columns_of([[100, 300], [-3, 50], [50, -3], [1e-9, 3e-9], [-1, -2], [0, 0]])
    assert found["asymmetry"].tolist() == pytest.approx([0.5, 1, -1, 0.5, 0, 0])
    assert found["asymmetry_err"].tolist() == pytest.approx([0.00395, 0.04, 0.04, 1, 1, 1], rel=0.01)
    single = columns_of([[20]])
    assert all(single[name].isnan().all() for name in ("asymmetry", "asymmetry_err", "delay_err_fs"))


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_result_loads_whole(version):
    result = fp.load(ROOT / f"tests/format{version}/simulated-fast-result.h5")
    assert {len(result[column.name]) for column in COLUMNS} == {3} and not result.segments
    assert result["pulse_time_err_fs"].shape == result["pulse_time_fs"].shape
    assert np.isnan(result["asymmetry"]).all() and result.units["delay_err_fs"] == "fs"
