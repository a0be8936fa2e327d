"""Killed jobs, damaged runs and failing ranks."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import (
    assert_same_rows,
    command,
    femtopixar,
    read_result,
    refusal,
    succeeded,
    tampered,
    write_frames,
)
from xtc import recorded, written

import femtopixar_psana as fp
from femtopixar_psana.files import parts
from femtopixar_psana.methods.default.model import FastWorker
from femtopixar_psana.simulation.xtc2 import run_paths

on_psana = pytest.mark.psana
under_mpirun = pytest.mark.mpi
AFTER_TWO_BATCHES = """
    from femtopixar_psana.analysis.analyzer import Analyzer
    batches = Analyzer.records
    def failing(self, shots):
        for number, rows in enumerate(batches(self, shots, 10)):
            if number == 2 and rank == {rank}:
                {fault}
            yield rows
    Analyzer.records = failing
"""


def killed(words, name="SIGKILL", ranks=0):
    code = AFTER_TWO_BATCHES.format(rank=max(ranks - 1, 0), fault=f"os.kill(os.getpid(), signal.{name})")
    assert tampered(code, *words, ranks=ranks).returncode != 0 and not words[-1].exists()


@pytest.fixture(scope="module")
def run(scored, tmp_path_factory):
    return written(tmp_path_factory.mktemp("run"), recorded(scored[0][:150]))


@pytest.fixture(scope="module")
def interrupted(model_file, scored, tmp_path_factory):
    """Frames that all have one timestamp, and the work of a job that was killed after 20 of them."""
    folder = tmp_path_factory.mktemp("interrupted")
    frames = write_frames(folder / "on.h5", [replace(shot, timestamp=5) for shot in scored[0][:50]])
    killed(("analyze", frames, "--model", model_file, "-o", folder / "r.h5"), "SIGTERM")
    return frames, folder / "r.h5.partial"


@on_psana
@under_mpirun
@pytest.mark.parametrize(("name", "before", "after"), [("SIGKILL", 2, 4), ("SIGTERM", 4, 0)])
def test_analyze_resumes_with_another_rank_count(name, before, after, run, model_file, rows, tmp_path):
    words = "analyze", run, "--model", model_file, "-o", tmp_path / "r.h5"
    killed(words, name, before)
    done = femtopixar(*words, ranks=after)
    earlier = int(done.stderr.split("Going on from the ")[1].split()[0])
    assert earlier >= 20 and f"/{150 - earlier} shots" in done.stderr
    assert_same_rows(read_result(tmp_path / "r.h5"), rows[:150])
    assert list(tmp_path.iterdir()) == [tmp_path / "r.h5"]


@on_psana
@under_mpirun
def test_a_job_killed_while_it_merges_has_nothing_left_to_analyse(run, model_file, rows, tmp_path):
    words = "analyze", run, "--model", model_file, "-o", tmp_path / "r.h5"
    code = "from femtopixar_psana.files import result; result._describe = lambda *_: os.kill(os.getpid(), 9)"
    assert tampered(code, *words).returncode < 0 and not (tmp_path / "r.h5").exists()
    assert "from the 150 shots" in femtopixar(*words, ranks=4).stderr
    assert_same_rows(read_result(tmp_path / "r.h5"), rows[:150])


def test_torn_and_doubled_rows_are_not_taken_up(interrupted, model_file, rows, tmp_path, capsys):
    frames, work = interrupted
    (part,) = shutil.copytree(work, tmp_path / "r.h5.partial").glob("rows-*")
    content = part.read_bytes()
    part.write_bytes(content[: len(content) // 2] + bytes(len(content) // 4 + 7))
    shutil.copy(part.with_name(f"slices-of-{part.name}"), part.with_name("slices-of-rows-again.work"))
    part.with_name("rows-again.work").write_bytes(content[: len(content) * 3 // 5 + 9])
    command("analyze", frames, "--model", model_file, "-o", tmp_path / "r.h5")
    assert "from the 12 shots" in capsys.readouterr().err
    assert_same_rows(read_result(tmp_path / "r.h5") | {"timestamp": rows["timestamp"][:50]}, rows[:50])


@pytest.mark.parametrize("changed", ["model", "dark", "source", "use"])
def test_the_work_of_another_job_is_never_mixed_in(changed, interrupted, model, model_file, tmp_path, capsys):
    frames, work = interrupted
    shutil.copytree(work, tmp_path / "r.h5.partial")
    fp.save_model(replace(model, prior=replace(model.prior, typical_uj=9.0)), tmp_path / "model")
    fp.save_dark(replace(model.dark, counts=model.dark.counts + 1), tmp_path / "dark")
    options = {"source": [], "use": ["--use", "charge_pc=250"]}.get(
        changed, [f"--{changed}", tmp_path / changed]
    )
    frames = shutil.copy(frames, tmp_path) if changed == "source" else frames
    command("analyze", frames, "--model", model_file, *options, "-o", tmp_path / "r.h5")
    said = capsys.readouterr().err
    assert "Going on" not in said and "50/50 shots" in said


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
@pytest.mark.slow
def test_train_resumes_to_the_very_same_model(name, dark, off_shots, tmp_path, monkeypatch):
    fp.save_dark(dark, tmp_path / "dark.h5")
    words = (
        "train",
        write_frames(tmp_path / "off.h5", off_shots[:45]),
        "--dark",
        tmp_path / "dark.h5",
        "--min-shots",
        9,
        "--max-rounds",
        3,
        "-o",
    )
    code = """
        from femtopixar_psana.methods.common import training_loop as rounds
        rounds.ROUND_STEPS, step, numbers = 8, rounds._step, iter(range(99))
        rounds._step = lambda *given: os.kill(os.getpid(), signal.{}) if next(numbers) == {} else step(*given)
    """
    assert tampered(code.format(name, 20), *words, tmp_path / "resumed.h5").returncode < 0
    assert (
        "Going on from round 2"
        in succeeded(tampered(code.format(name, 8), *words, tmp_path / "resumed.h5")).stderr
    )
    succeeded(tampered(code.format(name, -1), *words, tmp_path / "whole.h5"))
    resumed, whole = (fp.load_model(tmp_path / each) for each in ("resumed.h5", "whole.h5"))
    assert resumed.info == whole.info and len(set(whole.info["validation_losses"])) == 4
    assert all(map(torch.equal, resumed.inpainter.network.parameters(), whole.inpainter.network.parameters()))


@on_psana
@under_mpirun
@pytest.mark.parametrize(("which", "ranks"), [(0, 0), (0, 4), (1, 2)], ids=["data", "data, engine", "index"])
def test_what_a_cut_run_gave_is_kept_under_another_name(which, ranks, model_file, scored, rows, tmp_path):
    source = written(tmp_path, recorded(scored[0][:100]))
    victim = run_paths(tmp_path, "tst", 7)[which]
    os.truncate(victim, victim.stat().st_size - (5_000_001, 3001)[which])
    message = refusal("analyze", source, "--model", model_file, "-o", tmp_path / "r.h5", ranks=ranks)
    kept = fp.load(tmp_path / "r.h5.incomplete")
    count = len(kept.good)
    assert (
        message.count(f"{victim} is cut short after event {count} (timestamp {rows['timestamp'][count - 1]})")
        == 1
    )
    assert 20 < count < 80 and "cut short" in kept.about["fault"] and not (tmp_path / "r.h5").exists()
    assert_same_rows(kept, rows[:count])
    with pytest.raises(fp.InputError, match="incomplete exists"):
        command("analyze", source, "--model", model_file, "-o", tmp_path / "r.h5")


@on_psana
def test_events_that_share_a_timestamp_each_get_a_row_even_after_a_kill(model_file, scored, rows, tmp_path):
    events = recorded(scored[0][:50])
    for first in (4, 19):
        events[first + 1] = replace(events[first + 1], timestamp=events[first].timestamp)
    words = "analyze", written(tmp_path, events), "--model", model_file, "-o", tmp_path / "r.h5"
    killed(words)
    assert "2 rows repeat" in femtopixar(*words).stdout
    assert_same_rows(read_result(tmp_path / "r.h5") | {"timestamp": rows["timestamp"][:50]}, rows[:50])


@on_psana
@under_mpirun
@pytest.mark.parametrize(
    ("code", "ranks", "message"),
    [
        (AFTER_TWO_BATCHES.format(rank=3, fault="1 / 0"), 4, "rank 3 failed with ZeroDivisionError"),
        (
            "import resource; from mpi4py import MPI; resource.setrlimit(resource.RLIMIT_FSIZE, "
            "(50_000,) * 2)",
            2,
            "File too large",
        ),
    ],
    ids=["exception", "full disk"],
)
def test_a_failing_rank_ends_the_job_with_one_message(code, ranks, message, run, model_file, tmp_path):
    done = tampered(code, "analyze", run, "--model", model_file, "-o", tmp_path / "r.h5", ranks=ranks)
    assert done.returncode != 0 and not (tmp_path / "r.h5").exists()
    assert message in done.stderr and done.stderr.count("femtopixar analyze:") == 1


def test_a_disk_that_fills_during_the_merge_loses_no_work(interrupted, model_file, tmp_path):
    words = "analyze", interrupted[0], "--model", model_file, "-o", tmp_path / "r.h5"
    code = """
        import resource
        from femtopixar_psana.files import result
        create = result._create_columns
        fill_disk = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000,) * 2)
        result._create_columns = lambda *given: fill_disk() or create(*given)
    """
    done = tampered(code, *words)
    assert done.returncode == 1 and "cannot write" in done.stderr and "Traceback" not in done.stderr
    assert "from the 50 shots" in femtopixar(*words).stderr


def test_a_device_short_of_memory_gets_smaller_batches_and_then_a_clear_error(
    model, scored, rows, monkeypatch
):
    room, work = [5], FastWorker.__call__

    def cramped(self, batch, masks_fs):
        if len(batch) > room[0]:
            raise torch.cuda.OutOfMemoryError
        return work(self, batch, masks_fs)

    monkeypatch.setattr(FastWorker, "__call__", cramped)
    assert_same_rows(fp.analyze(scored[0][:70], model), rows[:70])
    room[0] = 0
    with pytest.raises(fp.InputError, match="no memory for even one shot"):
        fp.analyze(scored[0][:3], model)


def test_a_gpu_too_small_for_training_is_a_plain_error(interrupted, dark, tmp_path):
    code = """
        import torch
        from femtopixar_psana.cli import train
        def too_large(*_):
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        train.train_model = too_large
    """
    fp.save_dark(dark, tmp_path / "dark.h5")
    done = tampered(code, "train", interrupted[0], "--dark", tmp_path / "dark.h5", "-o", tmp_path / "m.h5")
    assert done.returncode == 1 and "smaller --width" in done.stderr and "Traceback" not in done.stderr


def test_an_unwritable_output_fails_before_any_shot_is_read(interrupted, model_file, capsys):
    with pytest.raises(fp.InputError, match="cannot write"):
        command("analyze", interrupted[0], "--model", model_file, "-o", interrupted[0] / "r.h5")
    assert "analysing" not in capsys.readouterr().err


def test_a_run_without_events_gives_every_key(model_file, rows, tmp_path):
    scales = dict.fromkeys(("fs_per_px", "mev_per_px", "charge_pc"), 1.0)
    frames = write_frames(
        tmp_path / "none.h5", [], image=np.empty((0, 256, 288)), gem_uj=None, timestamp=None, **scales
    )
    command("analyze", frames, "--model", model_file, "-o", tmp_path / "r.h5")
    command("report", tmp_path / "r.h5", "-o", tmp_path / "r.html")
    assert fp.load(tmp_path / "r.h5")["power_gw"].shape == (0, rows["power_gw"].shape[1])


def test_parts_hold_what_was_written(rows, tmp_path):
    for batch in (rows[:9], rows[9:20]):
        parts.append_rows(tmp_path / "part", batch)
    part = parts.read_part(tmp_path / "part", rows.dtype)
    assert (
        parts.in_time_order([part], rows.dtype)[np.array([19, 2])].read().tobytes() == rows[[19, 2]].tobytes()
    )
