"""LCLS-II: beam data on every event, and a frame on few."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import BEAMLINE, assert_same_rows, command, femtopixar, read_result, tampered
from xtc import recorded, with_readings, written

import femtopixar_psana as fp
from femtopixar_psana.core.status import Status
from femtopixar_psana.files import frameless
from femtopixar_psana.parallel.world import World

EVERY, FIRST = 50, 9


def thinned(folder, shots, every=EVERY):
    def events():
        for number, event in enumerate(copy for each in recorded(shots) for copy in [each] * every):
            event = replace(
                event, timestamp=(10**9 << 32) + 30_000 * (number + 1), pvs={} if number else event.pvs
            )
            yield event if number % every == FIRST else with_readings(event, xtcav=None)

    return written(folder, events())


@pytest.fixture(scope="module")
def sparse(scored, tmp_path_factory):
    return thinned(tmp_path_factory.mktemp("sparse"), scored[0][:100])


def assert_whole(path, rows):
    result = read_result(path)
    framed = {name: values[FIRST::EVERY] for name, values in result.items()}
    assert_same_rows(framed | {"timestamp": rows["timestamp"][:100]}, rows[:100])
    others = np.arange(100 * EVERY) % EVERY != FIRST
    assert (result["status"][others] == Status.NO_FRAME).all() and np.isnan(result["power_gw"][others]).all()
    assert (np.diff(result["timestamp"]) == 30_000).all()
    for name in ("gem_uj", "charge_pc"):
        assert result[name] == pytest.approx(rows[name][:100].repeat(EVERY), rel=1e-6)


@pytest.mark.psana
@pytest.mark.mpi
@pytest.mark.parametrize("ranks", [0, 2, 4])
def test_every_event_gets_its_row(ranks, sparse, model_file, rows, tmp_path):
    femtopixar("analyze", sparse, "--model", model_file, "-o", tmp_path / "r.h5", ranks=ranks)
    assert_whole(tmp_path / "r.h5", rows)
    command("analyze", tmp_path / "r.h5", "--model", model_file, "-o", tmp_path / "again.h5")
    assert_whole(tmp_path / "again.h5", rows)


@pytest.mark.psana
def test_frameless_events_take_a_few_bytes_and_outlive_a_kill(sparse, model_file, rows, tmp_path, capsys):
    words = "analyze", sparse, "--model", model_file, "-o", tmp_path / "r.h5"
    code = "from femtopixar_psana.files import result; result._describe = lambda *_: os.kill(os.getpid(), 9)"
    assert tampered(code, *words).returncode < 0
    (kept,) = (tmp_path / "r.h5.partial").glob("frameless-*")
    assert kept.stat().st_size < 12 * 100 * EVERY
    kept.write_bytes(shutil.copy(kept, tmp_path / "whole").read_bytes()[:-1])
    command(*words)
    assert f"from the {100 + frameless.BLOCK_EVENTS} shots" in capsys.readouterr().err
    assert_whole(tmp_path / "r.h5", rows)


@pytest.mark.psana
def test_dark_and_check_count_frames(sparse, dark, model_file, tmp_path, capsys):
    command(
        "dark", thinned(tmp_path, list(fp.simulate_dark(BEAMLINE, 60, seed=1))), "-o", tmp_path / "dark.h5"
    )
    assert np.array_equal(fp.load_dark(tmp_path / "dark.h5").counts, dark.counts)
    command("check", sparse, "--model", model_file)
    assert "100 of 5000 events" in capsys.readouterr().out.replace("5,000", "5000")


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("every", [1, 2, 3, 12, 250])
def test_the_ranks_share_a_slow_cameras_frames_evenly(size, every):
    worlds = [World() for _ in range(size)]
    for rank, world in enumerate(worlds):
        world.rank, world.size = rank, size
    owned = np.array([[world.owns(number) for number in range(0, 600 * every, every)] for world in worlds])
    assert (owned.sum(0) == 1).all() and np.ptp(owned.sum(1)) <= 20
