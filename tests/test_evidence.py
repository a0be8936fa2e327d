"""The evidence from a user's own data: it holds on sound models, and fails on spoiled ones."""

import json
import sys
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from support import ROOT, command, execute, fired, rms, shots_of, succeeded, write_frames

import femtopixar_psana as fp
from femtopixar_psana.methods.common.injection import as_shot, lased
from femtopixar_psana.methods.common.sample import collect, moments_of
from femtopixar_psana.methods.common.template import LASING
from femtopixar_psana.methods.default.evidence import with_evidence
from femtopixar_psana.views.evidence import evidence_of
from femtopixar_psana.views.evidence_checks import checks_of, failures_of
from femtopixar_psana.views.self_tests import injection_check, null_check, summary_line

LINEAR = fp.TrainSettings(max_rounds=0, min_shots=20)


def analysed(folder, shots, model, **changes):
    fp.save_model(model, folder / "model.h5")
    frames = write_frames(folder / "frames.h5", shots, **changes)
    command("analyze", frames, "--model", folder / "model.h5", "-o", folder / "result.h5")
    return fp.load(folder / "result.h5")


def outcomes(model):
    return [test(model.info["evidence"]).holds for test in (null_check, injection_check)]


def words(check):
    return " ".join(check.sentences)


def rewritten(result, name, change):
    with h5py.File(result.path, "r+") as file:
        file["femtopixar"][name][...] = change(file["femtopixar"][name][()])
    return fp.load(result.path)


@pytest.fixture(scope="module")
def retest(dark, lasing_shots):
    """Tests a model of the pair again, on lasing-off shots that it has not seen."""
    off, lasing = (collect(shots, dark).shots for shots in (shots_of(100, 21, False)[0], lasing_shots))
    return lambda model: with_evidence(model, [off], [lasing])


@pytest.fixture(scope="module")
def retest_taper(dark, taper):
    off, lasing = (collect(shots, dark).shots for shots in (taper.off[:40], taper.lasing))
    return lambda **changes: with_evidence(
        replace(taper.model, law=replace(taper.model.law, **changes)), [off], [lasing]
    )


def test_an_injected_pulse_takes_its_energy_and_adds_its_spread(dark, off_shots):
    (shot,) = collect(off_shots[:1], dark).shots
    time_fs = shot.slices.time_fs
    loss_mev = 2 * np.exp(-(((time_fs - 10) / 4) ** 2) / 2)
    made = lased(shot, time_fs, loss_mev, 3 * loss_mev, 0.0)
    before, after = moments_of([shot, made], time_fs).numpy()
    np.testing.assert_allclose(after - before, [0 * loss_mev, -loss_mev, 3 * loss_mev], atol=1e-3)
    lost_uj = shot.slices.sums[0] @ loss_mev
    assert shot.slices.screen_mev - made.slices.screen_mev == pytest.approx(lost_uj / off_shots[0].charge_pc)

    # Shear moves charge earlier, and neither makes nor loses charge or energy.
    sheared = lased(shot, time_fs, loss_mev, 3 * loss_mev, 0.2).slices
    np.testing.assert_allclose(sheared.sums.sum(1), made.slices.sums.sum(1), rtol=1e-9)
    assert (sheared.sums[0] - shot.slices.sums[0]) @ time_fs == pytest.approx(-0.2 * lost_uj, rel=1e-3)
    assert sheared.sums[0] @ sheared.time_fs == pytest.approx(0, abs=0.01)

    again = as_shot(after, time_fs, np.zeros(3))
    np.testing.assert_allclose(moments_of([again], time_fs)[0], after, atol=1e-6)


def test_injection_tells_the_true_error_of_a_pair(model, rows, scored):
    assert outcomes(model) == [True, True]
    good = rows["status"] == 0
    for number, pulse in enumerate(model.info["evidence"]["injection"]["pulses"]):
        energy_uj, time_fs = (truth[good, number] for truth in scored[1:])
        clear = energy_uj > 5 * rows["pulse_energy_err_uj"][good, number]
        assert pulse["kept"] >= 0.97 * pulse["tried"]
        assert pulse["slope"] == pytest.approx(1, abs=0.05)
        assert pulse["range_uj"][0] < 5 and pulse["range_uj"][1] > np.quantile(energy_uj, 0.97)
        true_rms_uj = rms(rows["pulse_energy_uj"][good, number] - energy_uj)
        assert pulse["energy_uj"]["rms"] == pytest.approx(true_rms_uj, rel=0.3)
        true_rms_fs = rms((rows["pulse_time_fs"][good, number] - time_fs)[clear])
        assert pulse["time_fs"]["rms"] == pytest.approx(true_rms_fs, rel=0.35)


@pytest.mark.parametrize("mode", ["taper", "twin"])
def test_injection_tells_the_true_error_of_whole_bunches(mode, request, tmp_path):
    runs = request.getfixturevalue(mode)
    good = runs.rows["status"] == 0
    errors_uj = (runs.rows["pulse_energy_uj"] - [truth.energy_uj for truth in runs.truths])[good]
    pulses = runs.model.info["evidence"]["injection"]["pulses"]
    assert len(pulses) == runs.model.pulses
    # The zero level is taken as given, so only the scatter is compared.
    assert rms([pulse["energy_uj"]["rms"] for pulse in pulses]) == pytest.approx(
        rms(errors_uj.std(0)), rel=0.35
    )
    assert all(pulse["duration_fs"]["rms"] < 1.5 for pulse in pulses)
    found = evidence_of(analysed(tmp_path, runs.shots[:60], runs.model))
    assert [(each.holds, each.figure is None) for each in found] == [(True, False)] * 3
    assert "only their mean is a test" in words(found[1]) and "does not test that level" in words(found[2])


def test_the_null_test_is_of_the_shots_that_give_the_noise_floor(model):
    pulses = model.info["evidence"]["null"]["pulses"]
    assert [pulse["tried"] for pulse in pulses] == [model.info["validation_shots"]] * 2
    rms_uj = [pulse["energy_uj"]["rms"] for pulse in pulses]
    assert rms_uj == pytest.approx(model.info["noise_floor_uj"], rel=0.05)
    assert all(sum(pulse["histogram"]) == pulse["kept"] for pulse in pulses)
    assert len(json.dumps(model.info["evidence"], allow_nan=False)) < 6000


def test_testing_is_repeatable_and_draws_on_no_random_state(model, retest):
    state = torch.get_rng_state()
    first = retest(model)
    assert torch.equal(torch.get_rng_state(), state)
    assert first.info == retest(model).info and outcomes(first) == [True, True]


@pytest.mark.parametrize(("factor", "side"), [(0.85, "too high"), (1.2, "too low")])
def test_a_spoiled_scale_is_caught(model, retest, factor, side):
    response = model.prior.response * factor
    evidence = retest(replace(model, prior=replace(model.prior, response=response))).info["evidence"]
    assert null_check(evidence).holds and injection_check(evidence).holds is False
    assert side in injection_check(evidence).sentences[0]
    assert summary_line(evidence).startswith("Self-test FAILED. Known energies")


def test_a_spoiled_zero_level_is_caught(model, retest, scored, tmp_path):
    imprint = model.prior.imprint.clone()
    imprint[1, LASING] += 3 * model.prior.response[1, LASING]
    spoiled = retest(replace(model, prior=replace(model.prior, imprint=imprint)))
    assert failures_of(analysed(tmp_path, scored[0][:30], spoiled))[0].startswith(
        "Without lasing, pulse 2 reads -"
    )


def test_error_bars_that_are_too_small_are_caught(model, retest):
    spoiled = retest(replace(model, uncertainty=replace(model.uncertainty, error_scale=0.15)))
    assert "too small" in null_check(spoiled.info["evidence"]).sentences[0]


def test_a_whole_bunchs_spoiled_law_is_caught(taper, retest_taper):
    law = taper.model.law
    assert outcomes(retest_taper()) == [True, True]
    scaled = retest_taper(coefficients_mev=1.1 * law.coefficients_mev, remainder_mev=1.1 * law.remainder_mev)
    lifted = retest_taper(remainder_mev=law.remainder_mev + 0.7)
    assert outcomes(scaled) == outcomes(lifted) == [True, False]


def test_a_run_is_compared_with_plain_s1(model, scored, tmp_path):
    result = analysed(tmp_path, scored[0][:100], model)
    found = evidence_of(result)
    assert [each.holds for each in found] == [True] * 3 and not failures_of(result)
    assert all(len(each.figure.axes) == 1 for each in found)
    assert f"{np.nanmean(result['pulse_s1_energy_uj'][:, 0]):.1f} and" in words(found[0])
    (failure,) = failures_of(rewritten(result, "pulse_energy_uj", lambda energy_uj: energy_uj * [1, 1.4]))
    assert failure.startswith("For pulse 2, our estimate and plain S1 differ")


def test_a_whole_bunchs_shape_is_compared_with_plain_s1(taper, tmp_path):
    result = analysed(tmp_path, taper.shots[:40], taper.model)
    (failure,) = failures_of(rewritten(result, "power_gw", lambda power_gw: np.roll(power_gw, 15, axis=1)))
    assert "differ in shape" in failure


def test_lasing_off_runs_raise_no_alarm(model, off_shots, taper, tmp_path_factory):
    for shots, own, s1 in ((off_shots, model, True), (taper.off, taper.model, None)):
        result = analysed(tmp_path_factory.mktemp("off"), shots[:100], own)
        assert [each.holds for each in evidence_of(result)] == [s1, True, True]


def test_a_run_without_a_usable_shot_has_only_the_models_evidence(model, scored, tmp_path):
    s1, *others = evidence_of(analysed(tmp_path, scored[0][:5], model, charge_pc=np.nan))
    assert (s1.holds, s1.figure) == (None, None) and "the run has none" in words(s1)
    assert all("of the model alone" in words(each) for each in others)


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/format*/*result*.h5")), ids=str)
def test_earlier_releases_say_that_they_have_none(path):
    for each in evidence_of(fp.load(path))[1:]:
        assert (each.holds, each.figure) == (None, None) and "earlier release" in words(each)


def test_a_model_says_why_it_lacks_evidence(dark, off_shots):
    few, unlit = (fp.train(off_shots[:count], dark, settings=LINEAR) for count in (60, 250))
    assert outcomes(few) == [None, None] and "fewer than 20" in summary_line(few.info["evidence"])
    assert "from lasing shots" in summary_line(with_evidence(few, [], []).info["evidence"])
    assert outcomes(unlit) == [True, None] and "has seen no lasing" in summary_line(unlit.info["evidence"])


def test_a_baseline_is_tested_with_its_own_estimator(dark, taper, tmp_path):
    model = fp.train(taper.off, dark, taper.lasing, fp.TrainSettings(method="classical", groups=20))
    (pulse,) = model.info["evidence"]["injection"]["pulses"]
    known_uj = np.array([truth.energy_uj[0] for truth in taper.truths[:60]])
    result = analysed(tmp_path, taper.shots[:60], model)
    # It takes the ends to be dark, and under a taper they are not.
    assert pulse["slope"] < 0.9
    assert pulse["slope"] == pytest.approx(np.nanmean(result["total_energy_uj"] / known_uj), abs=0.05)
    assert [check.holds for check in checks_of(result)] == [None, True, False]


def test_a_retargeted_whole_bunch_is_tested_again(taper):
    shots, _ = fired("taper", 160, 22, pulse_uj=1100.0)
    model = fp.retarget(taper.model, shots)
    assert outcomes(model) == [True, True]
    assert model.info["evidence"]["injection"]["pulses"][0]["rms_uj"] == pytest.approx(1100, rel=0.07)


@pytest.mark.slow
def test_each_model_of_a_scan_speaks_for_its_own_rows(model, scored, tmp_path):
    moved = shots_of(220, 23, slots_fs=(2.0, 22.0))[0]
    shots = scored[0][:100] + moved
    result = analysed(tmp_path, shots, model, step=[0] * 100 + [1] * 220, timestamp=np.arange(320))
    assert [segment["outcome"] for segment in result.segments] == ["fits", "adapted"]
    for check in checks_of(result)[1:]:
        assert f"the {result.good[:100].sum()} of {result.good.sum()} usable shots" in words(check)
        assert check.holds and "could not be made for 1" in words(check)
    assert outcomes(result.adapted_model(result.segments[1]["model"])) == [None, None]


@pytest.mark.slow
def test_a_model_retargeted_to_other_pulses_in_place_is_tested_again(model):
    retargeted = fp.retarget(model, shots_of(200, 24, pulse_uj=60.0, heating_mev=2.0)[0])
    assert retargeted.info["adapted"] == "pulses" and outcomes(retargeted) == [True, True]
    assert retargeted.info["evidence"]["injection"]["pulses"][0]["rms_uj"] > 60


def test_train_prints_a_line(dark, taper, tmp_path, capsys):
    off, lasing = (write_frames(tmp_path / f"{name}.h5", getattr(taper, name)) for name in ("off", "lasing"))
    fp.save_dark(dark, tmp_path / "dark.h5")
    command(
        "train",
        off,
        "--lasing",
        lasing,
        "--dark",
        tmp_path / "dark.h5",
        "--max-rounds",
        0,
        "-o",
        tmp_path / "m.h5",
    )
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "Self-test" in line)
    assert line.startswith("Self-test passed") and "slope of" in line and line.isascii()


def test_the_verdicts_part_loads_no_large_library():
    code = "import sys, femtopixar_psana.views.evidence_checks\n"
    code += "print({'torch', 'matplotlib'} & set(sys.modules))"
    assert succeeded(execute(sys.executable, "-c", code)).stdout.strip() == "set()"
