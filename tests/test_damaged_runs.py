"""xtc2 runs that are damaged within, and a shared-memory server that dies."""

import os
import struct
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from shmem_server import shmem_server
from support import command, execute, succeeded
from xtc import PVS, recorded, written

import femtopixar_psana as fp
from femtopixar_psana.simulation.xtc2 import run_paths
from femtopixar_psana.sources.address import parse_source
from femtopixar_psana.sources.datagrams import sound_bytes, walk
from femtopixar_psana.sources.psana2.run_files import survey_run
from femtopixar_psana.sources.source import Request

pytestmark = pytest.mark.psana
EVENT = 12


@pytest.fixture
def run(scored, tmp_path):
    return written(tmp_path, recorded(scored[0][:20])), *run_paths(tmp_path, "tst", 7)


def events_of(path):
    return [header for header in walk(path) if header.kind == EVENT]


def overwrite(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def assert_incomplete(source, model_file, folder, words, least):
    with pytest.raises(fp.InputError, match=words):
        command("analyze", source, "--model", model_file, "-o", folder / "r.h5")
    assert not (folder / "r.h5").exists() and fp.load(folder / "r.h5.incomplete").good.sum() >= least
    with pytest.raises(fp.InputError, match="problem"):
        command("check", source)


@pytest.mark.parametrize(("skipped", "length"), [(0, 400_000), (70_000, 100_000), (24, 100)])
def test_a_zeroed_stretch(run, model_file, tmp_path, skipped, length):
    source, data, _ = run
    overwrite(data, events_of(data)[10].offset + skipped, bytes(length))
    assert_incomplete(source, model_file, tmp_path, "is damaged at byte", 15)


@pytest.mark.parametrize("change", [1 << 50, -(1 << 40)])
def test_a_garbled_timestamp_in_the_index(run, model_file, tmp_path, change):
    source, _, index = run
    header = events_of(index)[10]
    overwrite(index, header.offset, struct.pack("<Q", header.timestamp + change))
    assert_incomplete(source, model_file, tmp_path, "out of order after event 10 ", 9)


@pytest.mark.parametrize(("fault", "sound"), [(None, 20), ("cut", 9), ("missing", 6)])
def test_a_middle_chunk_that_is_cut_or_missing(run, fault, sound):
    source, data, _ = run
    content, events = data.read_bytes(), events_of(data)
    edges = [0, events[6].offset, events[12].offset, len(content)]
    for number, (start, stop) in enumerate(zip(edges, edges[1:])):
        if number != 1 or fault != "missing":
            stop = events[9].offset + 99 if number == 1 and fault else stop
            data.with_name(data.name.replace("c000", f"c00{number}")).write_bytes(content[start:stop])
    found = survey_run(parse_source(source), Request(sound_part=True), list)
    assert found.count == sound and ("chunk after it is missing" in found.fault if fault else not found.fault)


def test_an_index_with_any_byte_flipped_or_cut_is_surveyed_or_refused(run):
    source, data, index = run
    content, rng = index.read_bytes(), np.random.default_rng(0)
    first = events_of(index)[0].offset
    for place in rng.integers(first, len(content), 300):
        index.write_bytes(content[:place] + bytes([content[place] ^ 0x81]) + content[place + 1 :])
        # A flip that makes an event another kind of datagram loses only that event.
        assert _surveyed(source) in (None, 19, 20)
        index.write_bytes(content[:place])
        assert _surveyed(source) is None
    chunk = data.read_bytes()[events_of(data)[0].offset : events_of(data)[2].offset]
    assert sound_bytes(memoryview(chunk)) == len(chunk)
    assert {sound_bytes(memoryview(chunk[:place])) for place in rng.integers(len(chunk), size=50)} == {
        0,
        len(chunk) // 2,
    }


def _surveyed(source):
    try:
        return survey_run(parse_source(source), Request(), list).count
    except fp.InputError:
        return None


@pytest.mark.slow
def test_the_rows_so_far_are_kept_when_the_server_dies(model_file, scored, tmp_path):
    written(tmp_path, [replace(event, pvs=PVS) for event in recorded(scored[0][:60])])
    tag, output = f"dies{os.getpid()}", tmp_path / "r.h5"
    words = [
        sys.executable,
        "-m",
        "femtopixar_psana",
        "analyze",
        f"shmem={tag}",
        "--model",
        model_file,
        "-o",
        output,
    ]
    # One run that is long enough to outlast the test.
    data = run_paths(tmp_path, "tst", 7)[0]
    content, headers = data.read_bytes(), list(walk(data))
    events, end = content[events_of(data)[0].offset : headers[-3].offset], content[headers[-3].offset :]
    data.write_bytes(content[: headers[-3].offset] + 25 * events + end)
    with shmem_server(tag, data, loops=1, rate_hz=40):
        job = subprocess.Popen(words, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)
        while job.poll() is None and not any(p.stat().st_size for p in tmp_path.glob("r.h5.partial/rows-*")):
            time.sleep(0.1)
    try:
        _, said = job.communicate(timeout=60)
    finally:
        job.kill()
    assert job.returncode == 1 and "has gone" in said and "Traceback" not in said, said
    assert fp.load(f"{output}.incomplete").good.sum() > 30


@pytest.mark.mpi
@pytest.mark.slow
def test_reading_leaves_the_callers_psana_as_it_was(run):
    program = f"""
import femtopixar_psana as fp
shots = fp.read_shots({run[0]!r})
next(shots)
import psana
assert psana.mode == "mpi" and psana.psexp.event_manager.EventManager._read.__name__ == "_read"
assert len(list(shots)) == 19
"""
    succeeded(execute("mpirun", "-n", 2, sys.executable, "-c", program))
