"""One model against the truth of simulated shots."""

from dataclasses import replace

import numpy as np
import pytest
from support import BEAMLINE, assert_same_rows, errors_of, rms, shots_of

import femtopixar_psana as fp


def test_pulse_energies_and_their_error_bars(rows, scored):
    error = errors_of(rows, scored[1], kept=0.99)
    good = rows[rows["status"] == 0]
    assert rms(error) < 3
    assert np.abs(error.mean(0)).max() < 0.03 * BEAMLINE.pulse_uj
    assert 0.6 < np.mean(np.abs(error) < good["pulse_energy_err_uj"]) < 0.8
    assert 0.6 < np.mean(np.abs(error.sum(1)) < good["total_energy_err_uj"]) < 0.8
    assert rms(error) < rms(good["pulse_s1_energy_uj"] - scored[1][rows["status"] == 0]) < 6


def test_times_widths_and_ratios(rows, scored):
    _, energy_uj, time_fs = scored
    clear = (energy_uj > 15).all(1) & (rows["status"] == 0)
    good, delay_fs = rows[clear], np.diff(time_fs[clear])[:, 0]
    assert rms(good["pulse_time_fs"] - time_fs[clear]) < 0.5
    assert good["delay_fs"].std() == pytest.approx(delay_fs.std(), rel=0.08)
    blurred_fs = np.hypot(BEAMLINE.pulse_fwhm_fs, 2.355 * BEAMLINE.resolution_fs)
    assert np.median(good["pulse_fwhm_fs"]) == pytest.approx(blurred_fs, rel=0.08)
    assert (good["pulse_count"] == 2).all()
    ratio_error = good["pulse_ratio"] - energy_uj[clear, 1] / energy_uj[clear, 0]
    assert 0.58 < np.mean(np.abs(ratio_error) < good["pulse_ratio_err"]) < 0.82


def test_the_power_holds_the_energy_and_is_zero_outside_the_masks(model, rows):
    good, step_fs = rows[rows["status"] == 0], np.diff(model.time_fs)[0]
    assert good["power_gw"].sum(1) * step_fs == pytest.approx(good["total_energy_uj"], rel=0.02, abs=0.2)
    for name in ("power_gw", "power_err_gw", "s1_power_gw"):
        assert ((good[name] != 0).sum(1) == 2 * model.prior.mask_bins).all()


def test_lasing_off_shots_give_zero_with_the_search_running(model):
    shots, zero_uj, _ = shots_of(400, seed=6, lasing=False)
    rows = fp.analyze(shots, model)
    energy_uj = errors_of(rows, zero_uj, kept=0.99)
    assert abs(energy_uj.mean()) < 0.3
    assert rms(energy_uj) == pytest.approx(rms(model.info["noise_floor_uj"]), rel=0.25)
    assert energy_uj.min() < 0
    assert rows["pulse_count"].clip(0).mean() / 2 < 0.03


def test_a_weak_pulse_keeps_its_label(rows, scored):
    lopsided = (scored[1].min(1) < 7) & (scored[1].max(1) > 25)
    assert lopsided.sum() > 15
    assert np.abs(errors_of(rows[lopsided], scored[1][lopsided])).max() < 12


def test_a_result_does_not_depend_on_batch_or_neighbours(model, rows, scored):
    order = np.random.default_rng(0).permutation(70)
    for size in (1, 13):
        batches = fp.Analyzer(model).batches([scored[0][index] for index in order], size)
        assert_same_rows(np.concatenate(list(batches)), rows[order])


def test_the_gas_monitor_sets_no_scale(model, rows, scored):
    blind = fp.analyze([replace(shot, gem_uj=np.nan) for shot in scored[0][:64]], model)
    np.testing.assert_array_equal(blind["pulse_energy_uj"], rows["pulse_energy_uj"][:64])


@pytest.mark.parametrize(
    ("change", "rms_uj"),
    [
        ({"peak_counts": 2400}, 3.3),
        ({"peak_counts": 400}, 3.6),
        ({"pedestal_counts": 75}, 3.3),
        ({"fs_per_px": -1.0, "mev_per_px": -0.5}, 3.3),
        ({"fs_per_px": 0.7}, 3.3),
        ({"fs_per_px": 1.5, "mev_per_px": 0.7}, 3.6),
        ({"pulse_uj": 6}, 2.5),
        ({"pulse_uj": 120}, 7),
    ],
    ids=str,
)
def test_one_model_serves_a_changed_camera_streak_or_strength(model, change, rms_uj):
    shots, energy_uj, _ = shots_of(100, seed=7, **change)
    assert rms(errors_of(fp.analyze(shots, model), energy_uj)) < rms_uj


def test_a_smaller_camera_region_uses_its_part_of_the_dark(model, rows, scored):
    cut = [replace(shot, image=shot.image[32:230, 16:280], origin_px=(32, 16)) for shot in scored[0][:64]]
    kept = rows["status"][:64] == 0
    assert rms(errors_of(fp.analyze(cut, model)[kept], rows["pulse_energy_uj"][:64][kept])) < 0.3


def test_error_bars_widen_with_a_shots_own_noise(model, rows):
    shots, energy_uj, _ = shots_of(200, seed=7, microbunching_mev=0.5)
    noisy = fp.analyze(shots, model)
    error, sigma = errors_of(noisy, energy_uj, kept=0.8), noisy["pulse_energy_err_uj"][noisy["status"] == 0]
    assert sigma.mean() > 1.15 * np.nanmean(rows["pulse_energy_err_uj"])
    assert np.mean(np.abs(error) < sigma) > 0.6


@pytest.mark.parametrize(
    ("change", "share", "status"),
    [
        ({"length_fs": 170}, 0.9, fp.Status.UNFAMILIAR_BUNCH),
        ({"chirp_mev": 45}, 0.9, fp.Status.UNFAMILIAR_BUNCH),
        ({"microbunching_mev": 1.2, "pulse_uj": 5}, 0.9, None),
        ({"slots_fs": (-35.0, 12.0), "pulse_uj": 60}, 0.85, fp.Status.UNMASKED_LASING),
        ({"slots_fs": (-8.0, 12.0, 35.0), "pulse_uj": 60}, 0.85, fp.Status.UNMASKED_LASING),
        ({"slots_fs": (0.0,), "pulse_fwhm_fs": 70, "pulse_uj": 600}, 0.85, None),
    ],
    ids=["length", "chirp", "microbunching", "moved foil", "third pulse", "whole bunch"],
)
def test_shots_that_a_model_cannot_vouch_for_are_flagged(model, change, share, status):
    rows = fp.Analyzer(model).analyze(shots_of(60, seed=8, **change)[0])
    flagged = rows[rows["status"] != 0]
    assert len(flagged) >= share * len(rows)
    assert status is None or np.mean(flagged["status"] == status) > 0.9
    assert np.isnan(flagged["pulse_energy_uj"]).all() and np.isnan(flagged["power_gw"]).all()
    assert np.isfinite(flagged["gem_uj"]).all()


@pytest.mark.parametrize("slots_fs", [(2.0, 22.0), (0.0, 4.0)], ids=["foil moved by 10 fs", "delay of 4 fs"])
def test_after_a_small_change_rows_are_right_or_flagged(model, slots_fs):
    shots, energy_uj, _ = shots_of(400, seed=8, slots_fs=slots_fs)
    rows = fp.Analyzer(model).analyze(shots)[200:]
    wrong = np.abs(rows["pulse_energy_uj"] - energy_uj[200:]) > 3 * rows["pulse_energy_err_uj"]
    assert wrong.any(1).mean() <= 0.04


@pytest.mark.parametrize(
    "change",
    [
        {"slots_fs": (-35.0, 12.0), "pulse_uj": 60},
        {"slots_fs": (-8.0, 12.0, 35.0), "pulse_uj": 60},
        {"slots_fs": (0.0,), "pulse_fwhm_fs": 70, "pulse_uj": 600},
    ],
    ids=["moved foil", "third pulse", "whole bunch"],
)
def test_lasing_outside_the_masks_is_flagged_unless_it_is_slight(model, change):
    shots, energy_uj, _ = shots_of(60, seed=8, **change)
    rows, total_uj = fp.analyze(shots, model), energy_uj.sum(1)
    assert np.mean(rows["status"] == fp.Status.UNMASKED_LASING) > 0.7
    assert np.count_nonzero(np.abs(rows["total_energy_uj"] - total_uj) > 10 + 0.2 * total_uj) <= 3


def test_the_drawn_reference_is_the_same_bunch_without_lasing(model):
    analyzer, left_mev = fp.Analyzer(model), []
    for on, off in zip(shots_of(6, seed=9, pulse_uj=90)[0], shots_of(6, seed=9, lasing=False)[0]):
        drawn, twin = analyzer.reference(on), analyzer.reference(off)
        assert np.array_equal(drawn.lasing_off[:, ~drawn.masked], drawn.measured[:, ~drawn.masked])
        assert drawn.lasing_off.sum(0) == pytest.approx(drawn.measured.sum(0), rel=1e-3, abs=1)

        def centroid(picture, counts, drawn=drawn):
            values = picture.energy_mev @ counts / np.maximum(counts.sum(0), 1)
            return np.interp(drawn.time_fs[drawn.masked], picture.time_fs, values)

        truth = centroid(twin, twin.measured)
        before, after = (
            np.std(centroid(drawn, counts) - truth) for counts in (drawn.measured, drawn.lasing_off)
        )
        assert after < before / 2
        left_mev.append(after)
    assert rms(left_mev) < 0.3
