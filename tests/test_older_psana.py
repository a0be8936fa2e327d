"""A psana that lacks one of the private names that we use. Each is renamed as psana's source is imported."""

import json
import os
import re
import sys
from dataclasses import replace

import pytest
from shmem_server import shmem_server
from support import ROOT, execute, succeeded
from xtc import EPICS, PVS, recorded, written

import femtopixar_psana as fp
from femtopixar_psana.simulation import daq
from femtopixar_psana.simulation.xtc2 import run_paths, scan_detector

pytestmark = pytest.mark.psana
STREAK = "XTCAV_strength_par_S"
IN_FILES = (
    "_get_file_info_from_db",
    "_get_file_info_from_db_with_retry",
    "skip_calib_load",
    "_registry",
    "_timestamps",
    "env_managers",
    "esm",
    "_read",
    "bd_size_array",
    "run_by_id",
)
IN_SHARED_MEMORY = "_last_disable_ts", "_shmem_cond", "_transitions", "_connect_shmem_cli", "env_managers"
READ_WITHOUT = """
import importlib.machinery, json, os, re, sys
loader, (name, source, most) = importlib.machinery.SourceFileLoader, sys.argv[1:]
usual, renamed = loader.get_code, []
def get_code(self, module):
    if module.split(".")[0] != "psana" or name not in (text := self.get_source(module)):
        return usual(self, module)
    renamed.append(module)
    return compile(re.sub(rf"\\b{name}\\b", f"{name}_gone", text), self.path, "exec")
loader.get_code, os.environ["PS_PARALLEL"] = get_code, "none"
import femtopixar_psana as fp
shots = [(s.timestamp, s.status, s.fs_per_px, s.step) for s in fp.read_shots(source, int(most))]
print(json.dumps([renamed, shots]), flush=True)
os._exit(0)
"""


def read_without(name, source, most):
    """The watch on the network ends the process if psana looks up a host."""
    watch = (ROOT / "tests" / "offline_site" / "sitecustomize.py").read_text().partition("def _watch")[1:]
    program = "import os, sys\n" + "".join(watch).replace("requests.get = _loopback_get", "") + READ_WITHOUT
    done = succeeded(execute(sys.executable, "-W", "ignore", "-c", program, name, source, most))
    renamed, shots = json.loads(done.stdout.splitlines()[-1])
    assert renamed, f"psana no longer has {name}"
    return shots


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A scan of two steps, whose streak changes within the second."""
    events = recorded([shot for shot, _ in fp.simulate(fp.Beamline(), 12, 1)])
    events[0], events[4] = (replace(events[n], scan={"foil": float(n)}) for n in (0, 4))
    events[8] = replace(events[8], pvs={STREAK: 2 * PVS[STREAK]})
    folder = tmp_path_factory.mktemp("scan")
    written(folder, events, [[daq.CAMERA, daq.EBEAM, daq.GAS_DETECTOR, EPICS, scan_detector({"foil": 0.0})]])
    return folder


@pytest.mark.parametrize("name", IN_FILES)
def test_a_run_reads_the_same_without_it(name, folder):
    source = f"exp=tst,run=7,dir={folder}"
    expected = [[s.timestamp, s.status, s.fs_per_px, s.step] for s in fp.read_shots(source)]
    assert [step for *_, step in expected] == [0] * 4 + [1] * 8 and expected[7][2] > 1.9 * expected[8][2]
    assert read_without(name, source, 12) == expected


@pytest.mark.parametrize("name", IN_SHARED_MEMORY)
def test_shared_memory_is_read_without_it(name, folder):
    tag = f"older{os.getpid()}"
    with shmem_server(tag, run_paths(folder, "tst", 7)[0], loops=200, rate_hz=30):
        shots = read_without(name, f"shmem={tag}", 3)
    assert len(shots) == 3 and {status for _, status, *_ in shots} == {fp.Status.OK}


def test_no_other_module_leans_on_a_private_name():
    for path in (ROOT / "femtopixar_psana").rglob("*.py"):
        if path.name != "compat.py":
            assert not re.search(
                r"\b(psana|run|event|evt|data_source)\.(_[a-z]|esm\b|dm\b)", path.read_text()
            )
