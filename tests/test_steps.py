"""Scan steps, and reading a source more than once."""

import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from support import (
    BEAMLINE,
    ROOT,
    assert_same_rows,
    command,
    execute,
    femtopixar,
    stepped,
    succeeded,
    write_frames,
)
from test_faults import killed
from test_psana1 import STAND_IN, events_of
from test_psana1 import written as written_for_psana1
from xtc import EPICS, PVS, recorded, written

import femtopixar_psana as fp
from femtopixar_psana.parallel.world import World
from femtopixar_psana.simulation import daq
from femtopixar_psana.simulation.xtc2 import run_paths, scan_detector
from femtopixar_psana.sources.opening import open_source
from femtopixar_psana.sources.source import Request

STARTS = 0, 37, 38, 70  # a step of one event is one that most ranks never see
STEPS = np.repeat(range(4), np.diff([*STARTS, 100]))
VARIABLES = [{"foil_mm": 0.5 * step, "step_docstring": f"at {step}"} for step in range(4)]
READ_AGAIN = """
import json, sys
from femtopixar_psana.parallel.world import World
from femtopixar_psana.sources.opening import open_source
from femtopixar_psana.sources.source import Request
world = World.launched()
source = open_source(sys.argv[1], world, Request(max_shots=int(sys.argv[2])))
events = sum(world.share([(shot.step, shot.timestamp, shot.serial) for shot in source.shots()]), [])
steps, _, serials = zip(*sorted(events))
assert all(other == source.steps for other in world.share(source.steps))
sample = set(serials[3::17])
for wanted in (lambda serial, _: serial in sample, lambda *_: False, None):
    found = sum(world.share([(shot.serial, shot.step) for shot in source.shots(wanted)]), [])
    assert sorted(found) == sorted(pair for pair in zip(serials, steps) if not wanted or wanted(pair[0], 0))
if world.is_root:
    print(json.dumps([steps, len(source.steps)]))
"""


def variables_of(result):
    steps = result.about["steps"]
    assert [each["step"] for each in steps] == list(range(len(steps)))
    return [each["variables"] for each in steps]


def assert_read_again(source, steps, ranks, **options):
    launcher = ["mpirun", "-n", ranks] if ranks else []
    done = succeeded(execute(*launcher, sys.executable, "-c", READ_AGAIN, source, len(steps), **options))
    assert json.loads(done.stdout) == [list(steps), max(steps) + 1]


@pytest.fixture(scope="module")
def folder(scored, tmp_path_factory):
    """Run 7 is a scan in two streams, run 8 is no scan, and run 9 is run 7 in one stream."""
    folder, scan = tmp_path_factory.mktemp("scan"), scan_detector(VARIABLES[0])
    events = [replace(event, pvs=PVS) for event in recorded(scored[0][:100])]
    for first, variables in zip(STARTS, VARIABLES):
        events[first] = replace(events[first], scan=variables)
    written(folder, events, [[daq.CAMERA, daq.EBEAM, daq.GAS_DETECTOR, EPICS], [scan]])
    written(folder, recorded(scored[0][100:110]), run=8)
    written(folder, events, [[*daq.streams(BEAMLINE)[0], scan]], run=9)
    return folder


@pytest.mark.psana
def test_psana_sees_the_steps_that_we_write_and_a_plugin_follows_them(folder, model):
    def run():
        return open_source(f"exp=tst,run=7,dir={folder}", World(), Request())._run

    scan = run()
    found = [
        ({name: scan.Detector(name)(step) for name, _ in scan.scaninfo}, len(list(step.events())))
        for step in scan.steps()
    ]
    assert found == list(zip(VARIABLES, np.bincount(STEPS)))
    scan = run()
    assert [row["step"] for _, row in fp.EventAnalyzer(model, scan).batched(scan.events())] == list(STEPS)


@pytest.mark.psana
@pytest.mark.mpi
@pytest.mark.parametrize(("before", "after"), [(0, 4), (4, 2)])
def test_steps_hold_on_any_ranks_after_a_kill_and_across_runs(
    before, after, folder, model_file, rows, tmp_path
):
    words = "analyze", f"exp=tst,run=7-8,dir={folder}", "--model", model_file, "-o", tmp_path / "r.h5"
    killed(words, ranks=before)
    femtopixar(*words, ranks=after)
    result = fp.load(tmp_path / "r.h5")
    assert_same_rows(result, stepped(rows, [*STEPS, *[4] * 10]))
    assert variables_of(result) == [*VARIABLES, {}]


@pytest.mark.psana
@pytest.mark.mpi
@pytest.mark.parametrize(
    ("runs", "count", "ranks"), [("7-8", 105, 5), ("7", 60, 4), ("7", 60, 2), ("file", 60, 2)]
)
def test_a_psana2_source_can_be_read_again(runs, count, ranks, folder):
    source = run_paths(folder, "tst", 9)[0] if runs == "file" else f"exp=tst,run={runs},dir={folder}"
    assert_read_again(source, [*STEPS.tolist(), *[4] * 10][:count], ranks)


@pytest.mark.psana
def test_a_run_that_is_being_written_tells_the_steps_that_it_met(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "xtc")
    for path in run_paths(copy, "tst", 9):
        path.rename(f"{path}.inprogress")
    source = open_source(f"exp=tst,run=9,dir={copy}", World(), Request(max_shots=50, live=True))
    assert [shot.step for shot in source.shots()] == list(STEPS[:50])
    assert source.steps == dict(enumerate(VARIABLES[:3]))


@pytest.mark.parametrize("ranks", [0, pytest.param(2, marks=pytest.mark.mpi)])
def test_psana1_gives_its_steps_and_control_data(ranks, model_file, scored, rows, tmp_path):
    events, steps = events_of(scored[0][:30]), [0] * 9 + [1] * 11 + [2] * 10
    events[0]["scan"], events[9]["scan"] = {"foil": 1.5}, {"foil": np.nan}
    written_for_psana1(tmp_path, 1, events[:20])
    source = written_for_psana1(tmp_path, 2, events[20:]).replace("run=2", "run=1-2")
    femtopixar("analyze", source, "--model", model_file, "-o", tmp_path / "r.h5", ranks=ranks, **STAND_IN)
    result = fp.load(tmp_path / "r.h5")
    assert_same_rows(result, stepped(rows, steps))
    assert variables_of(result) == [{"foil": 1.5}, {"foil": None}, {}]
    assert_read_again(source, steps[:25], ranks, **STAND_IN)


def test_a_frame_file_gives_its_steps_in_order_of_time(model_file, scored, rows, tmp_path):
    path = write_frames(tmp_path / "on.h5", scored[0][:6][::-1], step=[2.0, 1, 1, 0, 0, 0])
    command("analyze", path, "--model", model_file, "-o", tmp_path / "r.h5")
    result = fp.load(tmp_path / "r.h5")
    assert_same_rows(result, stepped(rows, [0, 0, 0, 1, 1, 2]))
    assert variables_of(result) == [{}] * 3 and result.about["format_version"] == 2
    assert_read_again(path, [0, 0, 0, 1, 1, 2], ranks=0)
    for bad in (-1, 0.5, np.nan):
        with pytest.raises(fp.InputError, match=r"/step .* whole numbers from 0"):
            fp.read_shots(write_frames(path, scored[0][:2], step=[0, bad]))


def test_a_result_of_format_1_is_one_step():
    path = ROOT / "tests/format1/simulated-fast-result.h5"
    result = fp.load(path)
    assert dict(result)["step"].tolist() == result.joined(path)["step"].tolist() == [0, 0, 0]
    assert variables_of(result) == [{}] and result.units["step"] == "1"
