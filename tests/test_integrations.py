"""The call for programs without psana events; the AMI2 node on it, against a stand-in; and the real LUTE."""

import os
import pickle
import runpy
import shutil
import sqlite3
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import BIN, ROOT, assert_same_rows, execute, read_result, succeeded
from xtc import PVS, recorded, written

import femtopixar_psana as fp
from femtopixar_psana.parallel import devices
from femtopixar_psana.sources.calibration import CALIBRATION_NAMES

BY_KEY = {key: PVS[aliases[0]] for key, (aliases, _) in CALIBRATION_NAMES.items()}


def beam_of(event):
    return [
        event.readings["ebeam"][name] for name in ("ebeamXTCAVAmpl", "ebeamXTCAVPhase", "ebeamDumpCharge")
    ]


@pytest.mark.parametrize("pvs", [PVS, BY_KEY], ids=["aliases", "keys"])
def test_a_frame_with_its_numbers_gives_the_row_of_analyze(pvs, model_file, scored, rows):
    analyzer, shots = fp.FrameAnalyzer(model_file), scored[0][:5]
    found = []
    for shot, event in zip(shots, recorded(shots)):
        amplitude_mv, phase_deg, _ = beam_of(event)
        found.append(analyzer(shot.image, amplitude_mv, phase_deg, shot.charge_pc, pvs, shot.gem_uj))
    columns = {name: np.array([row[name] for row in found]) for name in found[0]}
    assert_same_rows(columns | {"timestamp": rows["timestamp"][:5], "step": rows["step"][:5]}, rows[:5])
    assert len(pickle.dumps(analyzer)) < 1000
    assert np.array_equal(pickle.loads(pickle.dumps(analyzer)).time_fs, analyzer.time_fs)


def test_what_a_frames_event_lacks_is_its_status_and_what_the_caller_lacks_an_error(
    model_file, scored, tmp_path
):
    analyzer, image = fp.FrameAnalyzer(model_file), scored[0][0].image
    assert analyzer(None, 40, -90, 180, PVS)["status"] == fp.Status.NO_FRAME
    assert analyzer(image, None, -90, 180, PVS)["status"] == fp.Status.NO_BEAM_DATA
    assert analyzer(image, 40, -90, 180, BY_KEY | {"streak": None})["status"] == fp.Status.BAD_CALIBRATION
    assert (
        analyzer(scored[0][1].image.ravel(), 40, -90, scored[0][1].charge_pc, PVS)["status"] == fp.Status.OK
    )
    with pytest.raises(fp.InputError, match="no calibration PV for um_per_px"):
        analyzer(image, 40, -90, 180, {})
    unloaded = fp.FrameAnalyzer(tmp_path / "none.h5")
    with pytest.raises(fp.InputError, match="there is no model"):
        unloaded(image, 40, -90, 180, PVS)


def test_a_plugins_cuda_is_the_gpu_of_its_rank(monkeypatch):
    chosen = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_RANK", "6")
    assert [devices.claimed_device(name).index for name in ("cuda", "cuda:1", "cpu")] == [2, 1, None]
    assert [device.index for device in chosen] == [2, 1]


def test_the_ami_node_maps_its_terminals_to_that_call(model_file, scored, rows, monkeypatch):
    class CtrlNode:
        def __init__(self, name, terminals):
            self.name, self.terminals, self.values = (
                lambda: name,
                terminals,
                {"model": model_file, "dark": ""},
            )

    graph_nodes = SimpleNamespace(Map=SimpleNamespace)
    for name, module in {
        "ami": SimpleNamespace(graph_nodes=graph_nodes),
        "ami.graph_nodes": graph_nodes,
        "ami.flowchart.library.common": SimpleNamespace(CtrlNode=CtrlNode),
        "amitypes": SimpleNamespace(Array1d=np.ndarray, Array2d=np.ndarray),
    }.items():
        monkeypatch.setitem(sys.modules, name, module)
    node = runpy.run_path(str(ROOT / "integrations/ami/femtopixar_node.py"))["FemtoPixar"]("xtcav")
    inputs, outputs = ([k for k, t in node.terminals.items() if t["io"] == io] for io in ("in", "out"))
    operation = node.to_operation(inputs={key: f"source.{key}" for key in inputs[::-1]}, outputs=outputs)
    (event,) = recorded(scored[0][:1])
    given = BY_KEY | dict(
        zip(("frame", "amplitude_mv", "phase_deg", "charge"), [scored[0][0].image, *beam_of(event)])
    )
    found = dict(zip(outputs, operation.func(*(given[key] for key in operation.inputs))))
    assert found["status"] == 0 and found["time_fs"].shape == found["power_gw"].shape
    assert found["pulse_energy_uj"] == pytest.approx(rows["pulse_energy_uj"][0], abs=2e-3)


@pytest.mark.psana
@pytest.mark.mpi
def test_lute_runs_analyze_and_report(model_file, scored, rows, tmp_path):
    """On a copy of the LUTE that `scripts/setup` installs. Only the venv's `enter` has our command."""
    lute = shutil.copytree(BIN.parent / "lute", tmp_path / "lute")
    written(tmp_path / "data/tst/tst/xtc", recorded(scored[0][:30]), run=8)
    (tmp_path / "enter").write_text(f"export PATH='{BIN}':$PATH SIT_PSDM_DATA='{tmp_path}/data'\n")
    for _ in range(2):
        succeeded(execute(ROOT / "integrations/lute/install", lute, tmp_path))
    assert (lute / "lute/managed_tasks.py").read_text().count("femtopixar") == 1
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/python").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    (tmp_path / "tools/python").chmod(0o755)
    env = {"PATH": f"{tmp_path}/tools:{os.defpath}", "PYTHONPATH": str(lute), "PYTHONWARNINGS": ""}

    def run(task, **parameters):
        header = {"experiment": "tst", "run": 8, "work_dir": str(tmp_path)}
        (tmp_path / "config.yaml").write_text(f"{header}\n---\n{parameters}\n")
        words = sys.executable, lute / "run_task.py", "-c", tmp_path / "config.yaml", "-t", task
        return execute(*words, env=env, cwd=tmp_path, errors="replace")  # LUTE also prints pickles

    parameters = {
        "model": str(model_file),
        "ranks": 2,
        "max_shots": 25,
        "use": {"head": "negative", "tilt_deg": 0},
    }
    succeeded(run("XTCAVAnalyzer", AnalyzeXTCAV=parameters))
    result = tmp_path / "femtopixar/tst_Run0008.h5"
    assert_same_rows(read_result(result), rows[:25])
    assert (fp.load(result).about["ranks"], fp.load(result).head) == (2, "negative")
    succeeded(run("XTCAVReporter", ReportXTCAV={}))
    assert "exp=tst,run=8" in result.with_suffix(".html").read_text()
    assert str(result) in "".join(sqlite3.connect(tmp_path / "lute.db").iterdump())
    done = run("XTCAVAnalyzer", AnalyzeXTCAV=parameters | {"model": "my model.h5"})
    assert done.returncode and "at its spaces" in done.stdout + done.stderr
