"""The classical and the polynomial method, and `compare`."""

import csv
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from support import assert_same_rows, command, errors_of, read_result, rms, shots_of, write_frames

import femtopixar_psana as fp
from femtopixar_psana.analysis.inspection import Reference
from femtopixar_psana.methods.baselines import classical, polynomial
from femtopixar_psana.methods.common.sample import collect, slice_batch
from femtopixar_psana.sources.frames import FrameFile
from femtopixar_psana.views.comparison.residuals import random_masks_fs, relative_squared_error

CPU = torch.device("cpu")
CLASSICAL = fp.TrainSettings(method="classical")
WHOLE_BUNCH = {"slots_fs": (0.0,), "pulse_fwhm_fs": 45, "pulse_uj": 500, "foil_mev": 0}


@pytest.fixture(scope="module")
def classical_model(dark, off_shots):
    return fp.train(off_shots, dark, settings=CLASSICAL)


@pytest.fixture(scope="module")
def polynomial_model(dark, off_shots):
    return fp.train(
        off_shots[:320], dark, settings=fp.TrainSettings(method="polynomial", window_fs=(-20, 25))
    )


def test_there_are_500_groups_of_120_slices_from_wards_clustering(classical_model, dark, off_shots):
    assert classical_model.groups.shape == (500, 3, 120)
    shots = collect(off_shots[:200], dark).shots
    current = slice_batch(shots, CPU).in_equal_slices(120).moments()[:, 0].numpy()
    labels = fcluster(linkage(current, "ward"), 12, "maxclust")
    expected = sorted(current[labels == label].mean(0).tolist() for label in range(1, 13))
    assert np.array(sorted(classical.group_shots(shots, 12)[:, 0].tolist())) == pytest.approx(
        np.array(expected)
    )


def test_shots_beyond_those_clustered_join_groups_as_tight_as_wards(dark, off_shots, monkeypatch):
    shots = collect(off_shots, dark).shots
    current = slice_batch(shots, CPU).in_equal_slices(120).moments()[:, 0]

    def scatter():
        return torch.cdist(current, classical.group_shots(shots, 16)[:, 0]).amin(1).square().mean()

    of_all = scatter()
    monkeypatch.setattr(classical, "MOST_CLUSTERED", 270)
    assert of_all != scatter() < 1.05 * of_all


def test_the_reference_is_the_best_pearson_match_aligned_at_head_and_tail(classical_model, dark, scored):
    shots, groups = collect(scored[0][:5], dark).shots, classical_model.groups.numpy()
    sliced = slice_batch(shots, CPU).in_equal_slices(120)
    _, references = classical_model.own_worker(CPU).compare(shots)
    for number, (current, energy, _) in enumerate(sliced.moments().numpy()):
        best = groups[np.argmax([np.corrcoef(current, group[0])[0, 1] for group in groups]), 1]
        ends = np.abs((np.cumsum(current) - current / 2) / current.sum() - 0.5) > 0.4
        time_fs = (sliced.start_fs + sliced.fs_per_px * torch.arange(120))[number]
        expected = np.interp(
            classical_model.time_fs, time_fs, best + np.average((energy - best)[ends], weights=current[ends])
        )
        core = np.abs(classical_model.time_fs) < 50
        assert references[number, 1, core].numpy() == pytest.approx(expected[core], abs=0.08)


@pytest.mark.psana
@pytest.mark.parametrize("sign", [1, -1])
def test_its_current_and_centroid_agree_with_psana_xtcav(dark, sign):
    from psana_xtcav import PsanaXtcav

    for shot in shots_of(8, seed=5, fs_per_px=sign)[0]:
        theirs = PsanaXtcav(dark).profile(shot)
        stats, units = theirs.image_stats[0], theirs.physical_units
        sliced = slice_batch(collect([shot], dark).shots, CPU).in_equal_slices(120)
        current, energy, _ = sliced.moments()[0].numpy()
        time_fs = (sliced.start_fs + sliced.fs_per_px * torch.arange(120))[0]
        core = current > 0.5 * current.max()
        their_current = np.interp(time_fs, units.xfs, stats.xProfile * shot.charge_pc / abs(units.xfsPerPix))
        their_energy = np.interp(time_fs, units.xfs, (stats.yCOMslice - stats.yCOM) * units.yMeVPerPix)
        assert rms((current / their_current - 1)[core]) < 0.02
        assert rms((energy - np.average(energy, weights=current) - their_energy)[core]) < 0.15


@pytest.mark.slow
def test_it_measures_a_bunch_that_lases_all_along(dark):
    off = shots_of(400, seed=2, lasing=False, **WHOLE_BUNCH)[0]
    lasing = shots_of(150, seed=3, **WHOLE_BUNCH)[0]
    shots, energy_uj, time_fs = shots_of(100, seed=4, **WHOLE_BUNCH)
    one = replace(CLASSICAL, pulses=1, groups=100)
    for equation in ("s1", "s2"):
        rows = fp.analyze(shots, fp.train(off, dark, lasing, replace(one, equation=equation)))
        assert rms(errors_of(rows, energy_uj)) < 0.35 * 500
        assert np.nanmedian(np.abs(rows["pulse_time_fs"] - time_fs)) < 5
        assert np.nanmedian(rows["pulse_fwhm_fs"]) == pytest.approx(45, rel=0.2)
        scaled = fp.train(off, dark, None, replace(one, equation=equation, scale_to_gem=True))
        rows = fp.analyze([replace(shots[0], gem_uj=np.nan), *shots[1:]], scaled)
        assert rows["status"][0] == fp.Status.NO_GAS_MONITOR
        assert np.abs(errors_of(rows, rows["gem_uj"][:, None])).max() < 0.01
    with pytest.raises(fp.InputError, match="no scale of its own"):
        fp.train(off, dark, None, replace(one, equation="s2"))


def test_the_polynomial_is_of_degree_13_or_the_highest_that_converges():
    time_fs, rng = torch.linspace(-60, 60, 121).double(), np.random.default_rng(0)
    values, lit = torch.from_numpy(rng.normal(size=(1, 121))), torch.ones(1, 121).double()
    terms = polynomial.chebyshev_terms(time_fs, lit)
    for used, degree in (((time_fs - 5).abs() > 8, 13), (torch.arange(121) % 24 == 0, 5)):
        coefficients = polynomial.regress(terms, values, used.double()[None, None])
        expected = np.polynomial.Polynomial.fit(time_fs[used], values[0, used], degree)(time_fs.numpy())
        assert coefficients.count_nonzero() == degree + 1
        assert (coefficients @ terms.mT).flatten().numpy() == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
def test_the_polynomial_is_right_on_a_bunch_without_fine_structure(dark):
    smooth = {"foil_mev": 0, "microbunching_mev": 0.02, "slots_fs": (5.0,), "pulse_uj": 50}
    off = shots_of(60, seed=2, lasing=False, **smooth)[0]
    (shots, energy_uj, _) = shots_of(60, seed=4, **smooth)
    model = fp.train(
        off, dark, settings=fp.TrainSettings(method="polynomial", pulses=1, min_shots=20, window_fs=(-10, 20))
    )
    assert np.median(np.abs(errors_of(fp.analyze(shots, model), energy_uj, kept=0.95))) < 5


@pytest.mark.parametrize("which", ["classical_model", "polynomial_model"])
def test_a_baseline_writes_the_same_file_with_honest_error_bars(which, request, model_file, scored, tmp_path):
    model, frames = request.getfixturevalue(which), write_frames(tmp_path / "on.h5", scored[0][:100])
    fp.save_model(model, tmp_path / "baseline.h5")
    for name, path in (("ours", model_file), ("theirs", tmp_path / "baseline.h5")):
        command("analyze", frames, "--model", path, "-o", tmp_path / name)
    result = read_result(tmp_path / "theirs")
    assert result.keys() == read_result(tmp_path / "ours").keys()
    assert fp.load(tmp_path / "theirs").about["method"] == model.method
    assert_same_rows(result, np.concatenate(list(fp.Analyzer(model).batches(scored[0][:100], 7))))
    pulls = (
        errors_of(result, scored[1][:100], kept=0.9) / result["pulse_energy_err_uj"][result["status"] == 0]
    )
    assert np.mean(np.abs(pulls) < 2) > 0.85
    assert (fp.analyze(shots_of(20, seed=8, length_fs=170)[0], model)["status"] != 0).all()
    meta = model.worker(torch.device("meta"))(collect(scored[0][:2], model.dark).shots)
    assert {values.device.type for values in meta.columns.values()} == {"meta"}
    with pytest.raises(fp.InputError, match="only a fast model"):
        fp.retarget(model, [])


def test_equation_s4_and_the_random_masks(model):
    measured = np.array([[4.0, 2, 1], [0, 2, 1]])
    shot = Reference(measured, measured, np.arange(3), np.arange(2), np.array([False, True, True]))
    assert relative_squared_error(measured + 1, shot) == pytest.approx(4 * 0.25**2 / 1.5)
    rng, (first, last) = np.random.default_rng(0), model.template.core_fs
    centres = np.array([random_masks_fs(model, rng) for _ in range(500)])
    assert (
        first <= centres.min() - model.mask_fs / 2 < first + 3
        and last - 3 < centres.max() + model.mask_fs / 2 <= last
    )
    assert np.diff(centres).min() >= model.mask_fs


def test_compare_refuses_a_run_that_ends_early_in_silence(off_shots, model_file, tmp_path, monkeypatch):
    off, on = (write_frames(tmp_path / name, off_shots[:30]) for name in ("off.h5", "on.h5"))
    whole = FrameFile.shots
    monkeypatch.setattr(FrameFile, "shots", lambda source: islice(whole(source), 25))
    with pytest.raises(fp.InputError, match="only 25 of the 30 events"):
        command("compare", off, "--lasing", on, "--model", model_file, "-o", tmp_path / "out")


@pytest.mark.slow
def test_compare_gives_each_benchmark_for_each_method(model_file, model, off_shots, scored, rows, tmp_path):
    off = write_frames(tmp_path / "off.h5", off_shots[:100])
    on = write_frames(tmp_path / "on.h5", scored[0][:100])
    options = "--methods", "classical", "--model", model_file, "--min-shots", 20, "--mask-method", "classical"
    words = "compare", off, "--lasing", on, *options, "--mask-px", 8, 16, 500, "-o", tmp_path / "out"
    command(*words)
    with (tmp_path / "out" / "table.csv").open() as file:
        table = {
            (line["benchmark"], line["method"], line["quantity"]): float(line["value"])
            for line in csv.DictReader(file)
        }
    good = rows[:100][rows["status"][:100] == 0]
    clear = good[(good["pulse_energy_uj"] > 15).all(1)]
    assert table["gas_monitor", "fast", "r"] == pytest.approx(
        np.corrcoef(good["gem_uj"], good["power_gw"].sum(1))[0, 1], abs=1e-4
    )
    assert table["gas_monitor", "classical", "r"] < 0.7 < table["gas_monitor", "fast", "r"]
    assert table["pulses", "fast", "delay_mean"] == pytest.approx(clear["delay_fs"].mean(), abs=1e-3)
    assert (
        table["residuals", "fast", "s4_reference_median"] < table["residuals", "fast", "s4_next_shot_median"]
    )
    assert (table["residuals", "fast", "random_trials"], table["residuals", "fast", "searched_trials"]) == (
        100,
        10,
    )
    assert {method for benchmark, method, _ in table if benchmark == "mask_size"} == {
        "classical, 8 px",
        "classical, 16 px",
    }
    assert len(list((tmp_path / "out").glob("*.png"))) == 5
    with pytest.raises(fp.InputError, match="--overwrite"):
        command(*words)
    fp.save_model(replace(model, info=model.info | {"source_files": ["off.h5"]}), tmp_path / "seen.h5")
    with pytest.raises(fp.InputError, match="--test"):
        command("compare", off, "--lasing", on, "--model", tmp_path / "seen.h5", "-o", tmp_path / "other")


@pytest.mark.slow
def test_the_two_pulse_fit_costs_a_whole_bunch_shot_neither_profile_nor_total(dark):
    off = shots_of(320, seed=2, lasing=False, **WHOLE_BUNCH)[0]
    shots, energy_uj, _ = shots_of(100, seed=4, **WHOLE_BUNCH)
    model = fp.train(off, dark, settings=replace(CLASSICAL, groups=100))
    rows = fp.analyze(shots, model)
    good, strongest = rows["status"] == 0, np.argsort(energy_uj[:, 0])[-25:]
    assert good.mean() >= 0.97 and good[strongest].mean() > 0.95
    assert rows["pulse_energy_uj"].shape == (100, 2)
    assert rms((rows["total_energy_uj"] - energy_uj[:, 0])[good]) < 0.35 * 500
    integral_uj = rows["power_gw"][good].sum(1) * np.diff(model.time_fs)[0]
    assert integral_uj == pytest.approx(rows["total_energy_uj"][good], abs=0.01)
