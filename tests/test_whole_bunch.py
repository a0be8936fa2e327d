"""A bunch that lases all along: its power, its zero level, and runs that are not like its training."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import assert_same_rows, errors_of, fired, rms, shots_of

import femtopixar_psana as fp
from femtopixar_psana.methods.common.sample import collect, moments_of
from femtopixar_psana.methods.default.whole_bunch.drift import drift_variance
from femtopixar_psana.methods.default.whole_bunch.levels import MONITOR, SCREEN, Level, after_a_change
from femtopixar_psana.simulation.beam import PROFILE_FS

LINEAR = fp.TrainSettings(max_rounds=0)


def energies(truths):
    return np.array([truth.energy_uj for truth in truths])


def assert_honest(rows, truths, most_rms):
    error = errors_of(rows, energies(truths))
    sigmas = np.abs(error) / rows["pulse_energy_err_uj"][rows["status"] == 0]
    assert rms(error) < most_rms * energies(truths).mean()
    assert np.mean(sigmas < 1) > 0.55 and np.mean(sigmas > 3) < 0.02


def changed(shots, **changes):
    return [replace(shot, **{name: change(shot) for name, change in changes.items()}) for shot in shots]


def without(shots, *names):
    return [replace(shot, **dict.fromkeys(names, np.nan)) for shot in shots]


def test_training_finds_the_mode_and_says_why(taper):
    info = taper.model.info
    assert (info["mode"], taper.model.pulses, info["zero_level"]) == ("whole bunch", 1, "beam energy")
    assert "The whole bunch lases" in info["mode_reason"] and "% of the charge" in info["mode_reason"]
    assert 1.8 < info["resolution_limit_fs"] < 6


def test_energy_profile_and_duration_are_right_within_their_errors(taper):
    rows, truths = taper.rows, taper.truths
    assert_honest(rows, truths, 0.04)
    good = rows["status"] == 0
    power_gw = np.array([np.interp(taper.model.time_fs, PROFILE_FS, truth.power_gw) for truth in truths])[
        good
    ]
    lit, miss = power_gw > 0.05 * power_gw.max(), rows["power_gw"][good] - power_gw
    assert rms((miss / power_gw.max(1, keepdims=True))[lit]) < 0.04
    assert 0.55 < np.mean(np.abs(miss[lit]) < rows["power_err_gw"][good][lit]) < 0.85
    miss_fs = (rows["duration_fs"] - [truth.duration_fs for truth in truths])[good]
    assert rms(miss_fs) < 1.2 and 0.5 < np.mean(np.abs(miss_fs) < rows["duration_err_fs"][good]) < 0.9


def test_the_reference_is_unbiased_on_its_own_lasing_off_shots(taper, dark):
    moments = moments_of(collect(taper.off, dark).shots, taper.model.time_fs)
    deviations = taper.model.template.deviations(moments)
    with torch.no_grad():
        loss_gw = taper.model.reference(deviations, torch.full((len(moments), 3), torch.nan)).loss_gw
    assert loss_gw.mean(0).abs().max() < 0.005 * loss_gw.std(0).max()


def test_a_shot_depends_on_neither_its_batch_nor_its_gas_monitor(taper):
    alone = [fp.analyze([replace(shot, gem_uj=5.0)], taper.model) for shot in taper.shots[:3]]
    assert np.concatenate(alone)["power_gw"] == pytest.approx(taper.rows["power_gw"][:3], abs=1e-3)


def test_no_lasing_reads_zero_and_weaker_lasing_is_no_misfit(taper):
    rows = fp.analyze(next(fired("taper", 150, 9, lasing=False)), taper.model, frozen=True)
    assert abs(errors_of(rows, 0).mean()) < 5 and np.mean(rows["pulse_count"] > 0) < 0.03
    shots, truths = fired("taper", 150, 9, pulse_uj=600.0)
    assert_honest(fp.analyze(shots, taper.model, frozen=True), truths, 0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lacking", "source", "most_rms"),
    [
        (["gem_uj"], "beam energy", 0.04),
        (["beam_energy_mev"], "gas monitor's mean", 0.04),
        (["gem_uj", "beam_energy_mev"], "ends", 0.3),
    ],
)
def test_the_zero_level_comes_from_the_best_source_that_there_is(taper, dark, lacking, source, most_rms):
    off, lasing, shots = (without(run, *lacking) for run in (taper.off, taper.lasing, taper.shots))
    model = fp.train(off, dark, lasing, LINEAR)
    assert model.info["zero_level"] == source
    assert_honest(fp.analyze(shots, model), taper.truths, most_rms)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "source"),
    [
        ({"gem_uj": lambda shot: 0.4 * shot.gem_uj}, "beam energy"),
        ({"beam_energy_mev": lambda shot: shot.beam_energy_mev + 60}, "gas monitor's mean"),
        ({"beam_energy_mev": lambda _: 12_000.0}, "gas monitor's mean"),
    ],
    ids=["a monitor behind an attenuator", "a retuned dump", "a stuck reading"],
)
def test_a_source_that_is_wrong_does_not_set_the_level(taper, dark, changes, source):
    model = fp.train(taper.off, dark, changed(taper.lasing, **changes), LINEAR)
    assert model.info["zero_level"] == source
    assert_honest(fp.analyze(changed(taper.shots, **changes), model), taper.truths, 0.04)


def test_a_dump_that_is_retuned_after_training_is_not_taken_for_lasing(taper):
    shots = changed(taper.shots, beam_energy_mev=lambda shot: shot.beam_energy_mev + 1.5)
    assert (fp.analyze(shots, taper.model, frozen=True)["status"] == fp.Status.MODEL_MISFIT).all()
    assert_honest(fp.analyze(shots, taper.model), taper.truths, 0.04)


def test_a_changed_law_is_learned_again(taper):
    shots, truths = fired("taper", 200, 9, heating_mev=11.0)
    assert_honest(fp.analyze(shots, taper.model), truths, 0.04)
    assert fp.retarget(taper.model, shots).info["adapted"] == "law and zero level"


@pytest.mark.slow
def test_a_model_without_a_lasing_run_learns_its_law_from_the_run(taper, dark):
    model = fp.train(taper.off, dark, None, fp.TrainSettings(whole_bunch=True, max_rounds=0))
    rows = fp.analyze(taper.shots, model)
    assert rms(errors_of(rows, energies(taper.truths))) < 0.05 * energies(taper.truths).mean()
    assert (fp.analyze(taper.shots, model, frozen=True)["status"] == fp.Status.MODEL_MISFIT).all()


def test_levels_that_move_together_stay_and_one_that_moves_alone_is_doubted():
    screen, monitor = Level(SCREEN, 130, 1), Level(MONITOR, 131, 1)
    assert after_a_change([screen, monitor], 100) == [screen, monitor]
    first, second = after_a_change([screen, monitor._replace(total_uj=100)], 100)
    assert (first.source, first.error_uj) == (MONITOR, 1) and second.error_uj == pytest.approx(30, abs=0.1)


def test_drift_within_a_run_counts_and_chance_does_not():
    noise = torch.randn(4000, generator=torch.Generator().manual_seed(0)).double()
    assert drift_variance(noise).sqrt() < 0.05
    assert 0.3 < drift_variance(noise + torch.linspace(-0.5, 0.5, 4000)).sqrt() < 0.6


def test_a_run_of_the_other_mode_is_flagged_with_the_remedy(taper, model):
    pair, _ = fired("taper", 160, 9, slots_fs=(-8.0, 12.0), pulse_uj=40.0, frame=(256, 288))
    assert (fp.analyze(pair, taper.model)["status"] == fp.Status.OTHER_MODE).mean() > 0.9
    whole = shots_of(160, 9, slots_fs=(), pulse_uj=300.0)[0]
    assert (fp.analyze(whole, model)["status"] == fp.Status.UNMASKED_LASING).mean() > 0.9
    for earlier, shots in ((taper.model, pair), (model, whole)):
        with pytest.raises(fp.InputError, match="train with this run as --lasing"):
            fp.retarget(earlier, shots)


def test_what_cannot_work_is_refused(taper, dark):
    with pytest.raises(fp.InputError, match="the whole bunch lases; leave out --pulses"):
        fp.train(taper.off, dark, taper.lasing, fp.TrainSettings(pulses=2))
    with pytest.raises(fp.InputError, match="add a lasing-off run"):
        fp.train(None, dark, taper.lasing + taper.shots)
    with pytest.raises(fp.InputError, match="covers the whole bunch"):
        fp.retarget(taper.model, taper.lasing, fp.TrainSettings(pulses=2))


@pytest.mark.slow
@pytest.mark.parametrize("given_lasing", [True, False])
def test_the_classical_methods_error_bars_grow_to_its_bias(taper, dark, given_lasing):
    model = fp.train(
        taper.off,
        dark,
        taper.lasing if given_lasing else None,
        fp.TrainSettings(method="classical", pulses=1),
    )
    rows = fp.analyze(taper.shots, model)
    assert errors_of(rows, energies(taper.truths)).mean() < -0.3 * energies(taper.truths).mean()
    assert_honest(rows, taper.truths, 0.6)


@pytest.mark.parametrize("mode", ["taper", "twin"])
def test_a_model_comes_back_from_its_file_and_follows_the_device(mode, request, tmp_path):
    runs, meta = request.getfixturevalue(mode), torch.device("meta")
    fp.save_model(runs.model, tmp_path / "model.h5")
    model = fp.load_model(tmp_path / "model.h5")
    assert model.info == runs.model.info
    assert_same_rows(fp.analyze(runs.shots[:20], model), runs.rows[:20])
    found = model.worker(meta)(collect(runs.shots[:2], model.dark).shots)
    assert {values.device for values in (found.scores, *found.columns.values())} == {meta}
