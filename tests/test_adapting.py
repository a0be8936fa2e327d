"""Runs that the model does not fit: `analyze`, streams, `check`, `show` and `report`."""

import inspect
from dataclasses import replace

import numpy as np
import pytest
from support import (
    assert_same_rows,
    command,
    errors_of,
    femtopixar,
    rms,
    shots_of,
    succeeded,
    tampered,
    write_frames,
)
from xtc import recorded, written

import femtopixar_psana as fp
from femtopixar_psana.cli import show
from femtopixar_psana.methods.default import adaptation
from femtopixar_psana.parallel.world import World
from femtopixar_psana.sources.frames import FrameFile
from femtopixar_psana.sources.opening import open_source
from femtopixar_psana.sources.source import Request
from femtopixar_psana.views.shot_picture import draw_shots

MOVED = {"slots_fs": (2.0, 22.0)}
MISFIT = fp.Status.MODEL_MISFIT


def moved_slots(model, *_):
    """Stands in for `adapt`, and is right for the foil of MOVED."""
    window_fs = tuple(time + 10 for time in model.prior.window_fs)
    prior = replace(model.prior, slot_fs=model.prior.slot_fs + 10, window_fs=window_fs)
    return replace(model, prior=prior, info=model.info | {"adapted": "pulses"})


QUICKLY = f"""
from dataclasses import replace
from femtopixar_psana.methods.default import adaptation
{inspect.getsource(moved_slots)}
adaptation.adapt = moved_slots
"""


@pytest.fixture
def samples(monkeypatch):
    """The size of each sample that the stand-in has been given."""
    sizes = []
    monkeypatch.setattr(
        adaptation, "adapt", lambda *given: sizes.append(len(given[1])) or moved_slots(*given)
    )
    return sizes


@pytest.fixture(scope="module")
def moved():
    return shots_of(400, seed=5, **MOVED)


def in_steps(*steps):
    shots = [replace(shot, step=step) for step, each in enumerate(steps) for shot in each]
    return [replace(shot, timestamp=number) for number, shot in enumerate(shots)]


def as_file(path, shots):
    return write_frames(path, shots, step=[shot.step for shot in shots])


@pytest.fixture(scope="module")
def scan(scored, moved, tmp_path_factory):
    """A step that fits, two that do not, and one that is too short to adapt to."""
    shots = in_steps(scored[0][:100], moved[0][:170], moved[0][170:340], moved[0][340:])
    return as_file(tmp_path_factory.mktemp("scan") / "scan.h5", shots)


@pytest.fixture(scope="module")
def scan_result(scan, model_file):
    done = succeeded(tampered(QUICKLY, "analyze", scan, "--model", model_file, "-o", scan.with_name("r.h5")))
    return fp.load(scan.with_name("r.h5")), done


def assert_honest(rows, energy_uj, rms_uj):
    errors = errors_of(rows, energy_uj, kept=0.95)
    pulls = errors / rows["pulse_energy_err_uj"][rows["status"] == 0]
    assert rms(errors) < rms_uj and np.mean(np.abs(pulls) > 3) < 0.04


def assert_flagged(rows):
    assert (rows["status"] != 0).all() and (rows["pulse_count"] == -1).all()
    assert np.isnan(rows["power_gw"]).all() and np.isnan(rows["asymmetry"]).all()
    assert np.isfinite(rows["gem_uj"]).all()


@pytest.mark.slow
def test_a_changed_beam_is_adapted_to_and_honest(model, moved):
    assert_honest(fp.analyze(moved[0], model), moved[1], rms_uj=3.5)


def test_a_frozen_model_flags_the_rows(model, model_file, moved, samples, tmp_path, capsys):
    rows = fp.analyze(moved[0][:200], model, frozen=True)
    assert_flagged(rows)
    assert MISFIT in rows["status"] and not samples
    frames = write_frames(tmp_path / "on.h5", moved[0][:200])
    command("analyze", frames, "--model", model_file, "--frozen", "-o", tmp_path / "r.h5")
    assert_same_rows(fp.load(tmp_path / "r.h5"), rows)
    assert "it is frozen" in capsys.readouterr().out


def test_each_step_of_a_scan_is_judged_and_recorded(scan_result, rows, moved):
    result, done = scan_result
    assert [(each["step"], each["rows"], each["outcome"]) for each in result.segments] == [
        (0, [0, 100], "fits"),
        (1, [100, 270], "adapted"),
        (2, [270, 440], "adapted"),
        (3, [440, 500], "flagged"),
    ]
    np.testing.assert_allclose(result["power_gw"][:100], rows["power_gw"][:100], atol=2e-3)
    assert_honest({name: result[name][100:440] for name in result}, moved[1][:340], rms_uj=3.5)
    assert_flagged({name: result[name][440:] for name in result})
    segment = result.segment_of(300)
    assert segment["pulse_time_fs"] == pytest.approx(moved[2].mean(0), abs=0.7)
    assert (segment["learned"], segment["zero_from_gas_monitor"]) == ("pulses", False)
    assert result.adapted_model(segment["model"]).dark is None
    with pytest.raises(fp.InputError, match="no adapted model"):
        result.adapted_model("other")
    assert "Step 1, rows 100 to 269, adapted: learned the pulses" in done.stdout
    assert "takes 150 bunches, not 60" in done.stdout and "adapting the model: 2/2" in done.stderr


def test_python_gives_the_commands_rows_in_the_order_given(scan, scan_result, model, samples):
    assert_same_rows(fp.analyze(list(fp.read_shots(scan))[::-1], model)[::-1], scan_result[0])
    assert samples == [170, 170]


def test_a_change_within_a_run_comes_out_right_or_flagged(model, scored, moved, rows, samples, monkeypatch):
    monkeypatch.setattr("femtopixar_psana.methods.adapting.MOST_TO_ADAPT", 160)
    found = fp.analyze(scored[0][:190] + moved[0][:250] + scored[0][190:], model)  # their timestamps repeat
    assert found[:140].tobytes() == rows[:140].tobytes() and samples == [160]
    assert_flagged(found[[*range(185, 195), *range(435, 445)]])
    assert_honest(found[220:420], moved[1][30:230], rms_uj=3.5)
    assert_same_rows(found[480:], rows[230:])


def test_events_without_a_bunch_keep_their_reason_and_do_not_count(model, moved, samples):
    shots = [each for shot in moved[0][:160] for each in (shot, replace(shot, image=None))]
    found = fp.analyze(shots, model)
    assert samples == [160] and (found["status"][1::2] == fp.Status.NO_FRAME).all()
    assert_honest(found[::2], moved[1][:160], rms_uj=3.5)


def test_rows_that_the_adapted_model_does_not_fit_are_flagged(model, samples):
    assert_flagged(fp.analyze(shots_of(160, seed=6, slots_fs=(-18.0, 2.0))[0], model))
    assert samples == [160]


@pytest.mark.parametrize("heating_mev", [1.8, 4.5])
def test_a_scale_of_s2_that_biases_energies_by_their_error_is_a_misfit(heating_mev, model):
    assert_flagged(fp.analyze(shots_of(300, seed=6, heating_mev=heating_mev)[0], model, frozen=True))


@pytest.mark.parametrize(
    "change", [{"pulse_uj": 90}, {"pulse_uj": 6}, {"lasing": False}, {"peak_counts": 1600}]
)
def test_another_pulse_energy_or_gain_is_left_alone(change, model, samples):
    shots = shots_of(400, seed=6, **change)[0]
    alone = fp.Analyzer(model, running_test=False).analyze(shots)
    assert fp.analyze(shots, model).tobytes() == alone.tobytes() and not samples
    assert fp.Analyzer(model).analyze(shots).tobytes() == alone.tobytes()
    assert (alone["status"] == 0).mean() > 0.95


def test_another_method_is_flagged_by_run(dark, off_shots, scored):
    model = fp.train(off_shots[:320], dark, settings=fp.TrainSettings(method="classical", groups=20))
    # The scores of these methods say only that bunches are unfamiliar, so it takes many.
    odd = [replace(shot, charge_pc=400 if n % 20 else shot.charge_pc) for n, shot in enumerate(scored[0])]
    found = fp.analyze(in_steps(scored[0][:40], odd * 3), model)
    assert (found["status"][:40] == 0).all() and (found["status"][40::20] == MISFIT).all()


@pytest.mark.mpi
@pytest.mark.parametrize("ranks", [2, 3])
def test_adapted_rows_are_the_same_on_any_ranks(ranks, scan, scan_result, model_file, tmp_path):
    succeeded(tampered(QUICKLY, "analyze", scan, "--model", model_file, "-o", tmp_path / "r.h5", ranks=ranks))
    assert_same_rows(fp.load(tmp_path / "r.h5"), scan_result[0])
    assert fp.load(tmp_path / "r.h5").segments == scan_result[0].segments


@pytest.mark.mpi
def test_a_rank_that_cannot_keep_its_model_ends_the_job_with_one_message(scan, model_file, tmp_path):
    code = QUICKLY + "if rank: adaptation.adapt = lambda *_: open('no/such/folder')"
    done = tampered(code, "analyze", scan, "--model", model_file, "-o", tmp_path / "r.h5", ranks=2)
    assert (
        done.returncode != 0 and done.stderr.count("no/such/folder") == 1 and "Traceback" not in done.stderr
    )


def test_what_was_adapted_before_a_kill_is_not_done_again(scan, scan_result, model_file, samples, tmp_path):
    words = "analyze", scan, "--model", model_file, "-o", tmp_path / "r.h5"
    kill = "from femtopixar_psana.files import result; result._describe = lambda *_: os.kill(os.getpid(), 9)"
    assert tampered(QUICKLY + kill, *words).returncode < 0
    torn, _ = (tmp_path / "r.h5.partial").glob("again-*")
    torn.write_bytes(torn.read_bytes()[:-9])
    with pytest.MonkeyPatch.context() as patch:
        again, measure = [], fp.Analyzer.measure_again
        patch.setattr(fp.Analyzer, "measure_again", lambda *given: again.append(1) or measure(*given))
        command(*words)
    assert not samples and len(again) == 1 and not (tmp_path / "r.h5.partial").exists()
    assert_same_rows(fp.load(tmp_path / "r.h5"), scan_result[0])


def test_a_stream_is_flagged_soon_and_recovers_in_any_batches(model, scored, moved, rows):
    shots = scored[0][:64] + moved[0][:100] + scored[0][64:]
    found = fp.Analyzer(model).analyze(shots)
    assert found[:64].tobytes() == rows[:64].tobytes() and MISFIT in found["status"]
    assert_flagged(found[100:164])
    assert_same_rows(found[364:], rows[264:])
    analyzer = fp.Analyzer(model)
    assert_same_rows(np.concatenate([analyzer.analyze(shots[n : n + 5]) for n in range(0, 500, 5)]), found)


def test_looking_at_a_shot_again_and_again_condemns_no_model(model, scored):
    analyzer = fp.Analyzer(model)
    assert not any(analyzer.inspect(scored[0][0]).row["status"] for _ in range(40))


def test_analyze_keeps_a_running_test_on_a_live_source(model, model_file, moved, tmp_path, monkeypatch):
    monkeypatch.setattr(FrameFile, "live", True)
    frames = write_frames(tmp_path / "on.h5", moved[0][:160])
    command("analyze", frames, "--model", model_file, "-o", tmp_path / "r.h5")
    result = fp.load(tmp_path / "r.h5")
    assert_same_rows(result, fp.Analyzer(model).analyze(moved[0][:160]))
    assert MISFIT in result["status"] and not result.segments


@pytest.mark.psana
def test_the_plugins_keep_the_running_test(model, moved, tmp_path):
    source = written(tmp_path, recorded(moved[0][:60]))
    expected = fp.Analyzer(model).analyze(fp.read_shots(source))["status"].tolist()
    run = open_source(source, World(), Request())._run
    detector, adapter = fp.FemtoPixarDetector(model, run), fp.LasingOnCharacterization(model, run)
    found = [
        (detector.data(event)["status"], adapter.processEvent(event), adapter.status)
        for event in run.events()
    ]
    assert found == [(status, status == 0, status) for status in expected] and MISFIT in expected


def test_check_has_three_answers(model, model_file, scored, moved, samples, tmp_path, capsys, monkeypatch):
    fitting, changed = (
        write_frames(tmp_path / f"{n}.h5", each[0][:160]) for n, each in enumerate((scored, moved))
    )
    command("check", fitting, "--model", model_file)
    assert " fits 1" in capsys.readouterr().out and not samples
    command("check", changed, "--model", model_file)
    assert "would be adapted" in capsys.readouterr().out and samples == [160]

    def refuse(*_):
        raise adaptation.CannotAdapt("it lases all along", fp.Status.UNMASKED_LASING)

    monkeypatch.setattr(adaptation, "adapt", refuse)
    with pytest.raises(fp.InputError, match="1 problem"):
        command("check", changed, "--model", model_file)
    said = capsys.readouterr().out
    assert "cannot serve" in said and "it lases all along" in said
    command("analyze", changed, "--model", model_file, "-o", tmp_path / "r.h5")
    result = fp.load(tmp_path / "r.h5")
    assert_flagged(result)
    assert MISFIT not in result["status"] and result.segments[0]["status"] == "unmasked_lasing"


def test_show_draws_each_row_with_the_model_that_made_it(scan_result, tmp_path, monkeypatch):
    result, drawn = scan_result[0], []
    monkeypatch.setattr(show, "draw_shots", lambda *given: drawn.append(draw_shots(*given)) or drawn[-1])
    rows = [0, 300, int(np.argmax(result["status"] == MISFIT))]
    command("show", result.path, "--index", *rows, "-o", tmp_path / "shots.png")
    titles = [ax.get_title() for ax in drawn[0].axes[:12]]
    assert titles[0] == "row 0" and "adapted" in titles[1] and "FLAGGED model_misfit" in titles[2]
    for title, row in zip(titles[9:], rows[:2]):
        assert title.startswith(f"{result['pulse_energy_uj'][row, 0]:.1f} ± ")
    assert titles[11].startswith("not to be trusted")


@pytest.mark.browser
def test_the_report_says_what_was_adapted(scan_result, page, tmp_path):
    command("report", scan_result[0].path, "-o", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    assert "adapted to 340 bunches, in 2 of 4 steps" in page.inner_text("#verdict")
    table = page.inner_text("#segments")
    assert table.count("adapted: learned the pulses") == 2 and "flagged: the model does not fit" in table


def test_training_says_what_it_lacks(dark, scored, tmp_path):
    frames = write_frames(tmp_path / "on.h5", scored[0][:9], gem_uj=None)
    fp.save_dark(dark, tmp_path / "dark.h5")
    for words, message in (
        ((), "give a lasing-off SOURCE"),
        (("--lasing", frames, "--method", "classical"), "needs lasing-off shots"),
        (("--lasing", frames), "gas monitor"),
    ):
        with pytest.raises(fp.InputError, match=message):
            command("train", *words, "--dark", tmp_path / "dark.h5", "-o", tmp_path / "m.h5")
    with pytest.raises(fp.InputError, match="gas monitor"):
        fp.train(None, dark, fp.read_shots(frames))


@pytest.mark.slow
def test_a_lasing_run_alone_trains_a_model(dark, scored, tmp_path):
    fp.save_dark(dark, tmp_path / "dark.h5")
    frames = write_frames(tmp_path / "on.h5", shots_of(1000, seed=7)[0])
    said = femtopixar(
        "train", "--lasing", frames, "--dark", tmp_path / "dark.h5", "-o", tmp_path / "m.h5"
    ).stdout
    assert "lasing shots" in said and "Zero level: from the gas monitor" in said and "Too few" not in said
    assert_honest(fp.analyze(scored[0], fp.load_model(tmp_path / "m.h5"), frozen=True), scored[1], rms_uj=5)
