from dataclasses import replace
from itertools import count, islice

import numpy as np
import pytest
import torch
from support import BEAMLINE, errors_of, rms, shots_of
from tracked import draw_linac, track

import femtopixar_psana as fp
from femtopixar_psana.methods.common import training_loop as rounds
from femtopixar_psana.methods.common.sample import collect, moments_of
from femtopixar_psana.methods.default import self_supervision
from femtopixar_psana.methods.default.modes import first_scatter, with_scatter
from femtopixar_psana.methods.default.posterior import Inference
from femtopixar_psana.methods.default.profiles import Group, updated_profiles
from femtopixar_psana.simulation.setups import SETUPS

QUICK = fp.TrainSettings(max_rounds=0)


def test_the_network_beats_the_linear_fill_on_held_out_shots(model):
    losses = model.info["validation_losses"]
    assert model.info["validation_shots"] >= 95
    assert min(losses) < 0.99 * losses[0]  # the imprints leave it little of a foil to learn


@pytest.mark.slow
def test_the_network_learns_kinks_that_slide():
    off = [shot for shot, _ in track(draw_linac(1), 1000, 2, lasing=False)]
    losses = fp.train(off, settings=fp.TrainSettings(max_rounds=6)).info["validation_losses"]
    assert min(losses) < 0.93 * losses[0]


@pytest.mark.slow
def test_the_seed_fixes_the_model(dark, off_shots, monkeypatch):
    monkeypatch.setattr(rounds, "ROUND_STEPS", 10)

    def weights(seed):
        model = fp.train(
            off_shots[:45], dark, settings=fp.TrainSettings(min_shots=9, max_rounds=1, seed=seed)
        )
        return torch.cat(
            [p.flatten() for p in model.inpainter.network.parameters()]
        ), model.inpainter.reference.precision

    state = torch.random.get_rng_state()
    first, again, other = weights(1), weights(1), weights(2)
    assert all(map(torch.equal, first, again))
    assert not any(map(torch.equal, first, other))
    assert torch.equal(state, torch.random.get_rng_state())


def test_training_stops_when_validation_stops_improving(dark, off_shots, monkeypatch):
    monkeypatch.setattr(rounds, "ROUND_STEPS", 10)
    monkeypatch.setattr(self_supervision, "PATIENCE_ROUNDS", 2)
    model = fp.train(off_shots[:45], dark, settings=fp.TrainSettings(min_shots=9, max_rounds=200))
    losses = model.info["validation_losses"]
    assert len(losses) - 1 - np.argmin(losses) == 2


@pytest.mark.slow
@pytest.mark.parametrize("gas_monitor", [True, False])
def test_training_leaves_out_shots_that_lase_or_hold_no_bunch(dark, off_shots, scored, gas_monitor):
    empty = [replace(off_shots[0], image=shot.image) for shot in fp.simulate_dark(BEAMLINE, 7, seed=5)]
    mixed = off_shots[:500] + shots_of(60, seed=5)[0] + empty
    model = fp.train(
        mixed if gas_monitor else [replace(s, gem_uj=np.nan) for s in mixed], dark, settings=QUICK
    )
    left_out = model.info["left_out"]
    assert left_out["no_bunch"] == 7
    assert 57 <= left_out["lasing_by_gas_monitor" if gas_monitor else "lasing_or_odd_by_shape"] <= 68
    assert abs(errors_of(fp.analyze(scored[0], model), scored[1]).mean()) < 1.2


@pytest.mark.slow
def test_without_a_lasing_run_the_slots_still_keep_the_labels(dark, off_shots, scored):
    model = fp.train(off_shots, dark, settings=QUICK)
    assert rms(errors_of(fp.analyze(scored[0], model), scored[1])) < 5
    shots, energy_uj, _ = shots_of(1000, seed=24)
    lopsided = np.flatnonzero((energy_uj.max(1) > 70) & (energy_uj.min(1) < 15))
    rows = fp.analyze([shots[index] for index in lopsided], model)
    assert len(lopsided) > 10 and np.abs(errors_of(rows, energy_uj[lopsided], kept=0.9)).max() < 20


@pytest.fixture(scope="module")
def unhinted(dark):
    model = fp.train(shots_of(400, seed=2, lasing=False)[0], dark, settings=QUICK)
    flat = replace(model.prior, slot_covariance=1e4 * model.prior.slot_covariance)
    shots, energy_uj, _ = shots_of(300, seed=4, pulse_uj=15)
    return fp.analyze(shots, replace(model, prior=flat)), energy_uj


@pytest.mark.slow
def test_with_no_hint_at_all_a_swapped_label_is_within_its_error_bar(unhinted):
    rows, energy_uj = unhinted
    pulls = errors_of(rows, energy_uj, kept=0.95) / rows["pulse_energy_err_uj"][rows["status"] == 0]
    assert np.mean(np.abs(pulls) > 4) < 0.03


@pytest.mark.slow
@pytest.mark.xfail(strict=True, raises=AssertionError, reason="on 4% a mask strays to an end of the bunch")
def test_with_no_hint_at_all_few_shots_are_flagged(unhinted):
    errors_of(*unhinted, kept=0.97)


def test_a_handful_of_shots_gives_a_model_with_wide_error_bars(dark, off_shots, lasing_shots, scored, rows):
    model = fp.train(off_shots[:6], dark, lasing_shots, fp.TrainSettings(min_shots=3))
    few = fp.analyze(scored[0], model)
    error, sigma = errors_of(few, scored[1]), few["pulse_energy_err_uj"][few["status"] == 0]
    assert rms(error) < 12
    assert np.mean(np.abs(error) < 2 * sigma) > 0.85
    assert sigma.mean() > 1.5 * np.nanmean(rows["pulse_energy_err_uj"])


@pytest.fixture(scope="module")
def four_shot_errors():
    """Errors (linacs, shots) in mean pulses and in sigmas, for the first eight linacs with one pulse."""
    errors = []
    for linac in islice((each for each in map(draw_linac, count()) if len(each.places) == 1), 8):
        off = [shot for shot, _ in track(linac, 4, 1, lasing=False)]
        shots, truths = zip(*track(linac, 40, 2))
        settings = fp.TrainSettings(pulses=1, mask_fs=3 * linac.pulse_fwhm * linac.length_fs, min_shots=3)
        rows = fp.analyze(shots, fp.train(off, settings=settings))
        error_uj = rows["pulse_energy_uj"] - [truth.energy_uj for truth in truths]
        errors.append((error_uj / linac.pulse_uj, error_uj / rows["pulse_energy_err_uj"]))
    return np.array(errors)[..., 0].swapaxes(0, 1)


@pytest.mark.slow
def test_four_shots_suffice_on_most_bunches_whose_kinks_slide(four_shot_errors):
    shares, sigmas = four_shot_errors
    assert np.isfinite(shares).mean() >= 0.9
    assert np.median(np.sqrt(np.nanmean(shares**2, axis=1))) < 0.1
    assert np.mean(np.abs(sigmas[np.isfinite(sigmas)]) < 2) > 0.85


@pytest.mark.slow
@pytest.mark.xfail(strict=True, raises=AssertionError, reason="on some the error is a large part of a pulse")
def test_four_shots_suffice_on_every_such_bunch(four_shot_errors):
    shares, sigmas = four_shot_errors
    assert np.isfinite(shares).mean(1).min() >= 0.9
    assert np.sqrt(np.nanmean(shares**2, axis=1)).max() < 0.12
    assert np.mean(np.abs(sigmas[np.isfinite(sigmas)]) > 3) < 0.02


def test_copies_of_one_frame_are_one_shot(dark, off_shots):
    settings = fp.TrainSettings(min_shots=3)
    copies = [replace(off_shots[0], timestamp=number, charge_pc=250 + number) for number in range(4)]
    with pytest.raises(fp.InputError, match=r"^1 usable.*3 repeated_frame.*copies of one frame are one shot"):
        fp.train(copies, dark, settings=settings)
    info = fp.train(off_shots[:5] * 2, dark, settings=settings).info
    assert (info["training_shots"], info["left_out"]) == (5, {"repeated_frame": 5})


def test_retarget_keeps_the_pulse_count_unless_the_settings_name_it(dark, off_shots):
    lasing = shots_of(40, seed=3, slots_fs=(12.0,), pulse_uj=80)[0]
    model = fp.train(off_shots[:60], dark, settings=replace(QUICK, pulses=1, min_shots=50))
    aimed = fp.retarget(model, lasing, fp.TrainSettings(mask_fs=18))
    assert (aimed.pulses, aimed.info["settings"]["pulses"]) == (1, 1)
    assert aimed.mask_fs == pytest.approx(18, abs=0.5)


def test_numpy_values_in_the_settings_can_be_saved(dark, off_shots, tmp_path):
    values = {"pulses": np.int64(1), "mask_fs": np.float32(16), "window_fs": np.array([-20, 25])}
    settings = fp.TrainSettings(min_shots=np.int32(3), axis_fs=(np.float32(-90), 90), **values)
    fp.save_model(fp.train(off_shots[:9], dark, settings=settings), tmp_path / "model.h5")
    stored = fp.load_model(tmp_path / "model.h5").info["settings"]
    assert [stored[name] for name in (*values, "axis_fs")] == [1, 16, [-20, 25], [-90, 90]]


@pytest.mark.slow
def test_the_total_is_no_surer_than_a_pulse_that_lies_apart_from_the_other(dark, off_shots):
    model = fp.train(off_shots[:320], dark, settings=QUICK)
    rows = fp.analyze(shots_of(200, seed=4, pulse_uj=15)[0], model)
    good = rows[rows["status"] == 0]
    assert len(good) >= 0.97 * len(rows)
    assert (good["total_energy_err_uj"] > 0.95 * good["pulse_energy_err_uj"].max(1)).all()
    # One threshold on the written sigma must give every count.
    sigmas = -np.sort(-good["pulse_energy_uj"] / good["pulse_energy_err_uj"], axis=1)
    counted = np.arange(2) < good["pulse_count"][:, None]
    assert sigmas[counted].min() > sigmas[~counted].max() > 2


@pytest.mark.slow
def test_shear_and_the_bend_of_s2_are_learned_so_that_weak_and_strong_pulses_are_unbiased(dark, model):
    change = SETUPS["spiky"]
    off, lasing = shots_of(600, seed=2, lasing=False, **change)[0], shots_of(250, seed=3, **change)[0]
    shots, energy_uj, _ = shots_of(250, seed=4, **change)
    sheared = fp.train(off, dark, lasing, QUICK)
    rows = fp.analyze(shots, sheared)
    error, good = errors_of(rows, energy_uj), rows["status"] == 0
    assert sheared.prior.shear_fs_per_mev.numpy() == pytest.approx(change["shear_fs_per_mev"], rel=0.15)
    assert model.prior.shear_fs_per_mev.numpy() == pytest.approx(0, abs=0.1 * change["shear_fs_per_mev"])
    weak = energy_uj[good] < np.median(energy_uj)
    assert abs(error[weak].mean()) < 1.8 and abs(error[~weak].mean()) < 1.8
    assert 0.62 < np.mean(np.abs(error) < rows["pulse_energy_err_uj"][good]) < 0.8


@pytest.fixture(scope="module")
def deviations(model, lasing_shots):
    return model.template.deviations(moments_of(collect(lasing_shots, model.dark).shots, model.time_fs))


@pytest.mark.slow
def test_a_poor_guess_of_s2_is_mended_by_its_scale_and_not_by_its_exponent(model, deviations):
    response = model.prior.response * torch.tensor([1, 1, 0.2])[:, None]
    guess = replace(model.prior, response=response, reshaping=0 * response, s2_exponent=0.0, learned=False)
    inference = Inference(with_scatter(guess, 2.8, first_scatter(2)), model.inpainter.reference)
    found, _ = updated_profiles([Group(inference, inference(deviations, draw=False))], guess.imprint, None)
    assert found.s2_exponent == 0 and (found.s2_scale > 1.5 * guess.s2_scale).all()


@pytest.mark.slow
def test_one_wild_shot_does_not_rule_the_response(model, deviations):
    inference, wild = Inference(model.prior, model.inpainter.reference), deviations.clone()
    wild[0] = model.inpainter.reference.mean + 30 * (wild[0] - model.inpainter.reference.mean)
    usual, disturbed = (
        updated_profiles([Group(inference, inference(each, draw=False))], model.prior.imprint, None)[0]
        for each in (deviations, wild)
    )
    assert disturbed.sigma_fs.numpy() == pytest.approx(usual.sigma_fs.numpy(), rel=0.03)


@pytest.fixture(scope="module")
def short_run_errors_uj(dark, model):
    """The rms without an earlier model, and with one."""
    change = {"chirp_mev": 30, "length_fs": 136}
    off = shots_of(12, seed=2, lasing=False, **change)[0]
    (shots, energy_uj, _) = shots_of(200, seed=4, **change)
    settings = fp.TrainSettings(min_shots=3)
    alone, helped = (fp.train(off, dark, settings=settings, start=start) for start in (None, model))
    return [rms(errors_of(fp.analyze(shots, each), energy_uj, kept=0.9)) for each in (alone, helped)]


@pytest.mark.slow
def test_a_short_run_gains_a_fifth_from_an_earlier_model(short_run_errors_uj):
    assert short_run_errors_uj[1] < 0.8 * short_run_errors_uj[0]


@pytest.mark.slow
def test_training_goes_on_from_an_earlier_network(model, off_shots, lasing_shots):
    losses = fp.train(off_shots[::-1], None, lasing_shots, QUICK, start=model).info["validation_losses"]
    assert losses[1] < 0.98 * losses[0]


@pytest.fixture(scope="module")
def delay_scan(dark, off_shots):
    """A model of two delays; and for each delay, that model retargeted, its rows and the truth."""
    wide = {"slots_fs": (-16.0, 18.0)}
    model = fp.train(off_shots[:500] + shots_of(500, seed=12, lasing=False, **wide)[0], dark, settings=QUICK)
    steps = []
    for change in ({}, wide):
        aimed = fp.retarget(model, shots_of(120, seed=13, **change)[0])
        shots, energy_uj, time_fs = shots_of(150, seed=14, **change)
        steps.append((aimed, fp.analyze(shots, aimed), energy_uj, time_fs))
    return model, steps


@pytest.mark.slow
def test_one_network_serves_a_delay_scan(delay_scan):
    model, steps = delay_scan
    for aimed, rows, energy_uj, time_fs in steps:
        good = rows[rows["status"] == 0]
        assert aimed.inpainter.network is model.inpainter.network
        assert np.mean(np.abs(errors_of(rows, energy_uj)) < good["pulse_energy_err_uj"]) > 0.6
        assert np.mean(np.abs(rows["delay_fs"] - np.diff(time_fs)[:, 0]) < 2 * rows["delay_err_fs"]) > 0.85


@pytest.mark.slow
@pytest.mark.xfail(strict=True, raises=AssertionError, reason="120 shots do not teach an imprint")
def test_a_short_retarget_of_such_a_model_is_accurate(delay_scan):
    for _, rows, energy_uj, time_fs in delay_scan[1]:
        assert rms(errors_of(rows, energy_uj)) < 3.5
        assert np.nanmedian(rows["delay_fs"]) == pytest.approx(np.median(np.diff(time_fs)), abs=0.3)


@pytest.mark.parametrize(
    ("change", "rms_uj"),
    [(SETUPS["single"], 5), ({"slots_fs": (-24.0, 0.0, 22.0)}, 4), (SETUPS["spiky"], 10)],
    ids=["single", "triple", "spiky"],
)
@pytest.mark.slow
def test_other_set_ups_need_no_option_but_the_pulse_count(dark, change, rms_uj):
    off, lasing = shots_of(400, seed=2, lasing=False, **change)[0], shots_of(120, seed=3, **change)[0]
    shots, energy_uj, _ = shots_of(120, seed=4, **change)
    rows = fp.analyze(shots, fp.train(off, dark, lasing, replace(QUICK, pulses=energy_uj.shape[1])))
    assert rms(errors_of(rows, energy_uj)) < rms_uj
    assert np.isnan(rows["delay_fs"]).all() == (energy_uj.shape[1] == 1)


def test_pulses_too_close_to_tell_apart_are_reported(model):
    close = replace(model.prior, slot_fs=model.prior.slot_fs.new_tensor([-8, -4]))
    shots = shots_of(60, seed=4, slots_fs=(-8.0, -4.0), foil_mev=0.6)[0]
    status = fp.analyze(shots, replace(model, prior=close))["status"]
    assert np.mean(status == fp.Status.PULSES_UNRESOLVED) > 0.6
    assert np.mean(status == fp.Status.OK) < 0.15


def test_overrides_set_the_masks_window_and_axis(dark, off_shots):
    settings = replace(QUICK, mask_fs=12, window_fs=(-20, 25), axis_fs=(-100, 100), step_fs=2)
    model = fp.train(off_shots[:320], dark, settings=settings)
    assert np.array_equal(model.time_fs, np.arange(-100, 101, 2))
    assert (model.prior.mask_bins, model.prior.window_fs) == (6, (-20, 25))


@pytest.mark.slow
def test_a_tight_window_leaves_the_masks_their_width(dark):
    off, (shots, energy_uj, _) = (
        shots_of(n, seed, lasing, **SETUPS["single"]) for n, seed, lasing in ((310, 2, False), (80, 3, True))
    )
    for lasing in (None, shots):
        model = fp.train(off[0], dark, lasing, replace(QUICK, pulses=1, window_fs=(0, 12)))
        assert model.prior.mask_bins > 15
        assert rms(errors_of(fp.analyze(shots, model), energy_uj)) < 7


def test_bad_training_input_names_the_cause(dark, off_shots, lasing_shots):
    few = replace(QUICK, min_shots=50)
    for arguments, message in (
        ((off_shots[:20], dark), "20 usable lasing-off shots, and 300 are needed"),
        ((lasing_shots, dark), "train on a lasing-off run"),
        ((off_shots[:60],), "need a dark"),
        ((off_shots[:300], dark, off_shots[300:400], few), "check that it lases"),
        ((off_shots[:300], dark, off_shots[300:400], replace(few, pulses=1)), "check that it lases"),
        ((off_shots[:60], dark, shots_of(9, seed=3, length_fs=170)[0], few), "runs of one set-up"),
        ((off_shots[:60], dark, [fp.Shot(None)], few), "1 no_frame"),
        ((off_shots[:60], dark, None, replace(few, mask_fs=500)), "cover the whole bunch"),
        ((off_shots[:60], dark, None, replace(few, mask_fs=0.01)), "widen --mask-fs"),
        ((off_shots[:60], dark, None, replace(few, window_fs=(-10, -9))), "widen --mask-fs or --window-fs"),
        ((off_shots[:60], dark, None, replace(few, window_fs=(300, 400))), "must lie on the time axis"),
    ):
        with pytest.raises(fp.InputError, match=message):
            fp.train(*arguments)
    for name, value in (("pulses", 0), ("mask_fs", np.nan), ("window_fs", (5, -5)), ("min_shots", 1)):
        with pytest.raises(fp.InputError, match=name.replace("_", "-")):
            fp.TrainSettings(**{name: value})
