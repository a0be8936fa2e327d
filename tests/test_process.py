"""From runs to an answer in one command."""

import os
from dataclasses import replace

import numpy as np
import pytest
from support import BEAMLINE, command, errors_of, femtopixar, rms, shots_of, tampered, write_frames
from xtc import recorded, written

import femtopixar_psana as fp
from femtopixar_psana.simulation.xtc2 import run_paths

QUICK = "--max-rounds", 0


@pytest.fixture(scope="module")
def runs(off_shots, scored, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    shots = {"dark": list(fp.simulate_dark(BEAMLINE, 30, 1)), "off": off_shots[:330], "on": scored[0][:160]}
    return {name: write_frames(folder / f"{name}.h5", each) for name, each in shots.items()}


def processed(source, runs, folder, capsys, *options):
    command("process", source, "--off", runs["off"], "--dark", runs["dark"], *QUICK, *options, "-o", folder)
    return capsys.readouterr()


@pytest.mark.psana
@pytest.mark.mpi
def test_a_killed_job_is_resumed_under_mpirun_and_ends_with_the_answer(off_shots, scored, tmp_path):
    shots = list(fp.simulate_dark(BEAMLINE, 30, 1)), off_shots[:330], scored[0][:160]
    dark, off, on = (written(tmp_path, recorded(each), run=run) for run, each in enumerate(shots, 1))
    words = "process", on, "--off", off, "--dark", dark, *QUICK, "-o", tmp_path / "my run"
    code = "from femtopixar_psana.files import result; result._describe = lambda *_: os.kill(os.getpid(), 9)"
    assert tampered(code, *words).returncode < 0
    done = femtopixar(*words, ranks=4)
    assert "Keeping" in done.stderr and "Going on from the 160 shots" in done.stderr
    assert sorted(path.name for path in (tmp_path / "my run").iterdir()) == [
        "dark.h5",
        "model.h5",
        "report.html",
        "result.h5",
    ]
    assert rms(errors_of(fp.load(tmp_path / "my run/result.h5"), scored[1][:160], kept=0.95)) < 5
    answer = done.stdout.split("\n\n")[-1].splitlines()
    assert answer[0].startswith("Verdict (green): Two pulses") and len(answer) < 12

    data = run_paths(tmp_path, "tst", 3)[0]
    os.truncate(data, data.stat().st_size * 9 // 10)
    with pytest.raises(fp.InputError, match=r"cut short.*result\.h5\.incomplete"):
        command(*words[:-1], tmp_path / "cut")
    assert "not read to its end" in (tmp_path / "cut/report.html").read_text()


def test_what_is_finished_is_kept_and_what_other_inputs_made_is_not_replaced(runs, tmp_path, capsys):
    said = processed(runs["on"], runs, tmp_path, capsys)
    assert "kind of run: lasing off" in said.err and "Verdict (green)" in said.out
    made = {name: (tmp_path / name).stat().st_mtime_ns for name in ("dark.h5", "model.h5", "result.h5")}
    again = processed(runs["on"], runs, tmp_path, capsys)
    assert again.out.split("Verdict")[1] == said.out.split("Verdict")[1] and again.err.count("Keeping") == 2
    with pytest.raises(fp.InputError, match=r"model\.h5 exists"):
        processed(runs["on"], runs, tmp_path, capsys, "--seed", 1)
    assert made == {name: (tmp_path / name).stat().st_mtime_ns for name in made}
    processed(runs["on"], runs | {"dark": tmp_path / "dark.h5"}, tmp_path, capsys, "--seed", 1, "--overwrite")
    assert fp.load(tmp_path / "result.h5").about["model"]["settings"]["seed"] == 1


@pytest.mark.parametrize(
    ("kind", "verdict"), [("saturated", "(red): No usable shot"), ("off", "(amber): No lasing")]
)
def test_a_run_that_teaches_nothing_still_gets_its_report(kind, verdict, runs, off_shots, tmp_path, capsys):
    shots = off_shots[500:600]
    if kind == "saturated":
        shots = [
            replace(s, image=np.minimum(s.image.astype(int) * 30, 4095).astype(np.uint16)) for s in shots
        ]
    said = processed(write_frames(tmp_path / "run.h5", shots), runs, tmp_path / "out", capsys)
    assert verdict in said.out and verdict.split(": ")[1] in (tmp_path / "out/report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["taper", "twin"])
def test_whole_and_twin_bunches(mode, request, runs, tmp_path, capsys):
    known = request.getfixturevalue(mode)
    off, on = write_frames(tmp_path / "off.h5", known.off), write_frames(tmp_path / "on.h5", known.shots)
    assert "Verdict (green)" in processed(on, runs | {"off": off}, tmp_path / "out", capsys).out
    true_uj = np.array([truth.energy_uj for truth in known.truths])
    assert rms(errors_of(fp.load(tmp_path / "out/result.h5"), true_uj, kept=0.9)) < 0.1 * true_uj.mean()


@pytest.mark.slow
def test_each_step_of_a_scan_is_measured(runs, scored, tmp_path, capsys):
    moved = [replace(s, timestamp=s.timestamp + 10**13) for s in shots_of(200, 5, slots_fs=(-14.0, 16.0))[0]]
    scan = write_frames(tmp_path / "scan.h5", scored[0][:200] + moved, step=[0] * 200 + [1] * 200)
    processed(scan, runs, tmp_path / "out", capsys)
    delays_fs = np.nanmedian(fp.load(tmp_path / "out/result.h5")["delay_fs"].reshape(2, -1), axis=1)
    assert delays_fs == pytest.approx([20, 30], abs=1.5)


def test_the_run_at_fault_is_named(runs, scored, tmp_path, capsys):
    longer = write_frames(tmp_path / "longer.h5", [replace(s, fs_per_px=1.4) for s in scored[0][:60]])
    for source, changes, message in (
        (runs["on"], {"off": runs["on"]}, r"the lasing-off run \S+on.h5: .*train on a lasing-off run"),
        (runs["on"], {"dark": runs["off"]}, r"a dark of \S+off.h5: these frames show a bunch"),
        (longer, {}, r"the lasing run \S+longer.h5, beside \S+off.h5: .*one set-up"),
        ("shmem=tst", {}, "cannot be read twice"),
    ):
        with pytest.raises(fp.InputError, match=message):
            processed(source, runs | changes, tmp_path / "out", capsys)
    assert not (tmp_path / "out/model.h5").exists()


def test_a_camera_that_lags_stops_it(runs, scored, tmp_path, capsys):
    shots = [replace(shot, image=before.image) for before, shot in zip(scored[0], scored[0][1:200])]
    with pytest.raises(fp.InputError, match="--use lag="):
        processed(write_frames(tmp_path / "late.h5", shots), runs, tmp_path / "out", capsys)
