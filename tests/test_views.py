"""`check` and `show`, and the verdict on analysed frames."""

import hashlib
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from support import BEAMLINE, command, shots_of, succeeded, tampered, write_frames
from xtc import recorded, with_readings, written

import femtopixar_psana as fp
from femtopixar_psana.cli import finding_shots, show
from femtopixar_psana.views.preflight import inspect_run, lag_finding
from femtopixar_psana.views.report import run
from femtopixar_psana.views.shot_picture import Shown, draw_shots
from femtopixar_psana.views.verdict import judge


def problems(shots, dark, model=None):
    return {
        finding.topic: finding.text
        for finding in inspect_run(shots, dark, model)
        if finding.level == "PROBLEM"
    }


def analysed(shots, model_file, folder, name="on.h5"):
    command(
        "analyze",
        write_frames(folder / name, shots),
        "--model",
        model_file,
        "-o",
        folder / "r.h5",
        "--overwrite",
    )
    return folder / "r.h5"


@pytest.mark.psana
def test_check_lists_what_it_found_and_passes_a_sound_run(model_file, scored, tmp_path, capsys):
    events = recorded(scored[0][:120])
    events[1::2] = [with_readings(event, xtcav=None) for event in events[1::2]]
    source = written(tmp_path, events)
    command("check", source, "--model", model_file)
    said = capsys.readouterr().out
    for words in (
        "gasdet",
        "XTCAV_strength_par_S",
        "on 60 of 120 events",
        "0.5 MeV a pixel",
        "its own event",
        "fits 60 of 60",
        "Ready",
    ):
        assert words in said
    with pytest.raises(fp.InputError, match="1 problem"):
        command("check", source, "--model", model_file, "--use", "streak=70")
    assert "take a lasing-off run and train again" in capsys.readouterr().out


@pytest.mark.parametrize("lag", [-2, 1])
def test_check_finds_frames_that_are_off_by_some_events(lag, dark, scored):
    shots = [replace(scored[0][n], image=scored[0][n + lag].image) for n in range(2, 90)]
    for given in (dark, None):
        assert (
            f"{abs(lag)} event(s) {'later' if lag > 0 else 'earlier'}" in problems(shots, given)["same shot"]
        )


def test_the_lag_test_does_not_guess():
    rng = np.random.default_rng(0)
    drift = np.linspace(0, 30, 400)
    assert {lag_finding(*(drift + rng.normal(size=(2, 400)))).level for _ in range(30)} == {"WARNING"}
    assert lag_finding(rng.normal(size=99), np.full(99, 250.1)).level == "WARNING"


def test_check_names_each_problem_with_its_remedy(model, dark, scored):
    shots = scored[0][:12]
    for change, topic, remedy in (
        (lambda shot: {"image": None}, "frames", "triggered"),
        (lambda shot: {"image": np.minimum(shot.image * 8, 4095)}, "saturated", "lower its gain"),
        (lambda shot: {"origin_px": (9, 9)}, "dark_mismatch", "--dark"),
        (lambda shot: {"image": dark.counts}, "no_bunch", "no beam"),
    ):
        assert remedy in problems([replace(shot, **change(shot)) for shot in shots], dark, model)[topic]
    assert problems([], dark).keys() == {"events"} and not problems(shots, dark, model)


def kind_of(shots, dark=None, model=None):
    (finding,) = (each for each in inspect_run(shots, dark, model) if each.topic == "kind of run")
    return finding.text.split(":")[0]


def test_check_tells_dark_lasing_off_and_lasing_apart(dark, model, off_shots, scored):
    off, on, empty = off_shots[:100], scored[0][:100], list(fp.simulate_dark(BEAMLINE, 20, 5))

    def read(shots, reading):
        return [replace(shot, gem_uj=reading(shot.gem_uj)) for shot in shots]

    for shots, alone, with_model in (
        (empty, "dark", "dark"),
        ([replace(shot, image=frame.image) for shot, frame in zip(on, empty)], "dark", "dark"),
        (off, "lasing off", "lasing off"),
        (read(off, lambda uj: 10 * uj), "lasing off", None),
        (read(off[:1], lambda uj: 1e4) + off[1:], "lasing off", None),
        (read(off, lambda uj: uj + 20), "cannot tell", "lasing off"),
        (on, "lasing", "lasing"),
        (off[:94] + on[:6], "lasing", None),
        (read(on, lambda uj: uj / 1000), "lasing", None),
        (read(on, lambda uj: np.nan), "cannot tell", "lasing"),
        (read(on, lambda uj: 0.0), "cannot tell", None),
    ):
        assert kind_of(shots) == alone
        assert with_model is None or kind_of(shots, dark, model) == with_model


def test_a_dark_run_is_a_problem_only_where_beam_is_expected(model_file, scored, tmp_path, capsys):
    empty = list(fp.simulate_dark(BEAMLINE, 20, 5))
    source = write_frames(tmp_path / "dark run.h5", empty)
    command("check", source)
    said = capsys.readouterr().out
    assert f"--dark '{source}'" in said and "needs a dark" not in said and "bad_c" not in said
    with pytest.raises(fp.InputError, match="1 problem"):
        command("check", source, "--model", model_file)
    command("check", write_frames(tmp_path / "bare.h5", empty, fs_per_px=None, charge_pc=None))
    assert "This is a dark run" in capsys.readouterr().out
    with pytest.raises(fp.InputError, match="has no fs_per_px"):
        command("check", write_frames(tmp_path / "bare.h5", scored[0][:3], fs_per_px=None))
    assert "no_bunch" in problems([replace(scored[0][0], image=frame.image) for frame in empty], None)


def test_check_is_right_when_few_events_have_a_frame(model, dark, scored):
    shots = [each for shot in scored[0][:40] for each in [shot] + [replace(shot, image=None)] * 249]
    found = {each.topic: each for each in inspect_run(shots, dark, model)}
    assert "on 40 of 10000 events (0.4%)" in found["frames"].text and "fits 40 of 40" in found["model"].text
    assert found["verdict"].level == "ok" and not problems(shots, None)
    empty = [replace(shot, image=None if shot.image is None else dark.counts) for shot in shots]
    assert kind_of(empty, dark) == "dark"


def test_check_gives_the_verdict_that_the_result_gets(model, model_file, dark, scored, tmp_path):
    shots = scored[0][:60]
    shots[::3] = [replace(shot, image=np.minimum(shot.image * 8, 4095)) for shot in shots[::3]]
    *_, said = inspect_run(shots, dark, model)
    assert said.level == "WARNING" and "33% of the bunches are flagged" in said.text
    assert said.text == judge(fp.load(analysed(shots, model_file, tmp_path))).plain()


def test_several_reasons_add_up_to_a_problem(dark, scored):
    changes = {}, {"charge_pc": 0}, {"fs_per_px": 0}
    shots = [replace(shot, **changes[n % 3]) for n, shot in enumerate(scored[0][:30])]
    assert "67% of the bunches" in problems(shots, dark)["flagged"]


def test_check_without_a_model_imports_no_torch(scored, tmp_path):
    source = write_frames(tmp_path / "on.h5", scored[0][:12])
    code = "import atexit; atexit.register(lambda: print({'torch', 'matplotlib'} & set(sys.modules)))"
    assert succeeded(tampered(code, "check", source)).stdout.endswith("a model on them.\nset()\n")


def test_show_picks_shots_in_each_way(model_file, scored, rows, tmp_path, monkeypatch):
    shots, drawn = [*scored[0][:30]], []
    shots[4] = replace(shots[4], charge_pc=400)
    monkeypatch.chdir(tmp_path)
    command("analyze", write_frames("on.h5", shots), "--model", model_file, "-o", "r.h5")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    monkeypatch.setattr(
        show,
        "draw_shots",
        lambda s, head: (
            drawn.append([each.shot.serial for each in s.values()])
            or draw_shots({"": Shown(fp.Shot(None), *next(iter(s.values()))[1:])})
        ),
    )
    strongest = [row for row in np.argsort(-rows["total_energy_uj"][:30]) if row != 4]
    for source in (["../r.h5"], ["../on.h5", "--model", model_file]):
        for choice, expected in (
            ([], strongest[:3]),
            (["--index", 7, 2], [7, 2]),
            (["--timestamp", shots[9].timestamp], [9]),
            (["--flagged", 1], [4]),
        ):
            command("show", *source, *choice, "-o", "shots.svg", "--overwrite")
            assert drawn[-1] == expected
        for choice, message in (
            (["--index", 30], "--index is 30"),
            (["--timestamp", 1], "no event with the timestamp 1"),
        ):
            with pytest.raises(fp.InputError, match=message):
                command("show", *source, *choice, "-o", "other.png")


def test_show_draws_flagged_shots_too(model, scored):
    good = scored[0][0]
    shots = {
        "good": good,
        "long": shots_of(1, 8, length_fs=170)[0][0],
        "cut": replace(good, image=good.image[:, :180]),
    }
    figure = draw_shots({title: Shown(shot, fp.Analyzer(model)) for title, shot in shots.items()}, "positive")
    assert [ax.get_xlabel() for ax in figure.axes[:12:3]] == ["time (fs), head on the right"] * 4
    titles, labels = [ax.get_title() for ax in figure.axes[:12]], {ax.get_ylabel() for ax in figure.axes}
    assert titles[0] == "good" and "unfamiliar_bunch" in titles[1] and "clipped" in titles[2]
    assert "µJ" in titles[9] and titles[10].startswith("not to be trusted")
    assert {"electron energy (MeV)", "X-ray power (GW)", "lasing-off reference", "camera row"} <= labels


def test_the_verdict_follows_the_run(model_file, scored, off_shots, tmp_path):
    shots = scored[0][:80]
    for changed, level, words in (
        (shots, "good", "Two pulses"),
        (
            [replace(shot, image=0 * shot.image + 40) if n % 2 else shot for n, shot in enumerate(shots)],
            "good",
            "Two pulses",
        ),
        (
            [replace(shot, charge_pc=400) if n % 4 == 0 else shot for n, shot in enumerate(shots)],
            "doubtful",
            "% of the bunches are flagged",
        ),
        (
            [replace(shot, gem_uj=other.gem_uj) for shot, other in zip(shots, shots[1:])],
            "doubtful",
            "gas monitor disagrees",
        ),
        ([replace(shot, gem_uj=2 * shot.gem_uj) for shot in shots], "doubtful", "gas monitor disagrees"),
        (off_shots[:80], "doubtful", "No lasing"),
        ([replace(shot, charge_pc=0) for shot in shots[:3]], "bad", "No usable shot"),
    ):
        verdict = judge(fp.load(analysed(changed, model_file, tmp_path)))
        assert verdict.level == level and words in verdict.headline


def test_the_gas_monitors_own_noise_is_no_disagreement(model_file, scored, tmp_path):
    shots = scored[0][:200]
    noise_uj = np.random.default_rng(0).normal(0, 0.7 * np.std([shot.gem_uj for shot in shots]), len(shots))
    noisy = [replace(shot, gem_uj=shot.gem_uj + noise) for shot, noise in zip(shots, noise_uj)]
    verdict = judge(fp.load(analysed(noisy, model_file, tmp_path)))
    assert verdict.level == "good" and verdict.gas_monitor.r < 0.85


def test_commands_do_their_costly_steps_once(model_file, scored, tmp_path, monkeypatch):
    calls = Counter()

    def count(holder, name, key=lambda *_: True):
        function = getattr(holder, name)
        monkeypatch.setattr(holder, name, lambda *a, **k: calls.update([name] * key(*a)) or function(*a, **k))

    pixels = fp.load_model(model_file).dark.counts.tobytes()
    count(hashlib, "sha256", lambda data=b"": data == pixels)
    result = analysed(scored[0][:9], model_file, tmp_path)
    assert calls["sha256"] == 1
    count(finding_shots, "source_from")
    count(run, "judge")
    command("show", tmp_path / "on.h5", "--model", model_file, "--strongest", 1, "-o", tmp_path / "shot.png")
    command("report", result, "-o", tmp_path / "report.html")
    assert (calls["source_from"], calls["judge"]) == (2, 1)  # each command opens the source once
