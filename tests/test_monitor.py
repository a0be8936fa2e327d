"""The `monitor` command, its feed and its server."""

import gzip
import http.client
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from importlib.resources import files
from types import SimpleNamespace
from urllib.request import urlopen

import numpy as np
import pytest
from live_support import serving
from shmem_server import shmem_server
from support import BEAMLINE, command, refusal, write_frames
from xtc import PVS, recorded, written

import femtopixar_psana as fp
from femtopixar_psana.simulation.xtc2 import run_paths
from femtopixar_psana.views.monitor import feed
from femtopixar_psana.views.monitor.server import make_server
from femtopixar_psana.views.monitor.state import MonitorState
from femtopixar_psana.views.verdict import judge

MARKUP = "<img src=x onerror=document.title=1>"


@contextmanager
def monitor(source, model_file, *options, code=""):
    program = f"import sys\n{code}\nfrom femtopixar_psana.cli.main import main\nsys.exit(main())"
    words = [sys.executable, "-c", program, "monitor", source, "--model", model_file, "--port", 0, *options]
    with subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, text=True) as job:
        try:
            yield job.stdout.readline().split()[2]
        finally:
            job.terminate()
        assert job.wait() == 0


def state_once(url, holds):
    for _ in range(900):
        state = json.load(urlopen(f"{url}state"))
        if holds(state):
            return state
        time.sleep(0.1)
    raise AssertionError(state["banner"])


def test_events_without_a_frame_are_not_analysed_or_paced(model, scored, rows, monkeypatch):
    nothing, analyzer, analysed = fp.Shot(None, status=fp.Status.NO_FRAME), fp.Analyzer(model), []
    events = [event for shot in scored[0][:40] for event in (shot, *[nothing] * 249)]
    analyze, sleeps = analyzer.analyze, []
    monkeypatch.setattr(analyzer, "analyze", lambda shots: analysed.extend(shots) or analyze(shots))
    monkeypatch.setattr(feed.time, "sleep", sleeps.append)
    sent = list(feed.batches(analyzer, feed.paced(events, 120), 16))
    assert analysed == scored[0][:40] and len(sleeps) == 40 and max(sleeps) < 40 / 120
    assert sum(len(batch.timestamps) for batch in sent) == 10_000
    energy_uj = np.concatenate([batch.rows["pulse_energy_uj"] for batch in sent])
    np.testing.assert_allclose(energy_uj, rows["pulse_energy_uj"][:40], atol=2e-3)


def test_the_picture_follows_the_camera_through_saturation_and_lost_beam(model, scored, monkeypatch):
    good, empty = scored[0][:3], fp.simulate_dark(BEAMLINE, 5, seed=9)
    empty = [replace(good[0], image=each.image) for each in empty]
    saturated = replace(good[1], image=np.minimum(good[1].image * 20.0, 4095).astype(np.uint16))
    now = [0.0]
    monkeypatch.setattr(feed, "time", SimpleNamespace(monotonic=lambda: now[0]))

    def one_a_second():
        for shot in (good[0], saturated, good[2], *empty):
            now[0] += 1
            yield shot

    pictures = [batch.picture for batch in feed.batches(fp.Analyzer(model), one_a_second(), 1)]
    assert [each and (each["status"], each["raw"]) for each in pictures] == [
        *[("ok", False), ("saturated", True), ("ok", False)],
        *[None] * 3,  # dropped shots
        *[("no_bunch", True)] * 2,
    ]
    assert pictures[1]["image"].max() > 90 and np.isnan(pictures[1]["power_gw"]).all()


def test_the_script_is_packed_and_cached_and_arrives_whole_on_a_slow_link(monkeypatch):
    monkeypatch.setattr("femtopixar_psana.views.monitor.server.STALLED_SECONDS", 2)
    script = (files("plotly") / "package_data/plotly.min.js").read_bytes()
    with serving(MonitorState("run")) as server:
        server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 14)

        def get(**headers):
            connection = http.client.HTTPConnection(*server.server_address)
            connection.request("GET", "/plotly.js", headers=headers)
            return connection.getresponse()

        answer, packed = get(**{"Accept-Encoding": "gzip, br"}), b""
        while piece := answer.read(1 << 14):  # in all, for longer than the server's patience
            packed += piece
            time.sleep(0.04)
        assert gzip.decompress(packed) == script and len(packed) < len(script) / 3
        again = get(**{"If-None-Match": answer.headers["ETag"]})
        assert (again.status, again.read(), get().read()) == (304, b"", script)


def test_the_server_is_read_only_on_loopback_and_minds_no_stalled_browser():
    with serving(MonitorState("run")) as server:

        def status(method, path, **headers):
            connection = http.client.HTTPConnection(*server.server_address, timeout=5)
            connection.request(method, path, headers=headers)
            return connection.getresponse().status

        with socket.create_connection(server.server_address) as stalled:
            stalled.sendall(b"GET /plotly.js HTTP/1.0\r\nHost: localhost\r\n\r\n")
            assert status("GET", "/state") == 200
        assert [
            status("POST", "/state"),
            status("GET", "/state.py"),
            status("GET", "/state", Host="other.example"),
            status("GET", "/state?window=1e9"),
            status("GET", "/state?window=30&since=%00-x"),
        ] == [501, 404, 403, 400, 200]
        with pytest.raises(fp.InputError, match="--port"):
            make_server(MonitorState("run"), *server.server_address)


@pytest.mark.browser
def test_a_replay_in_the_browser(page, model_file, scored, rows, tmp_path):
    from playwright.sync_api import expect

    with monitor(write_frames(tmp_path / f"{MARKUP}.h5", scored[0][:300]), model_file) as url:
        assert url.startswith("http://127.0.0.1:")
        page.goto(url)
        expect(page.locator("#banner")).to_contain_text("The run has ended", timeout=90_000)
        assert MARKUP in page.inner_text("#title") and "replay" in page.inner_text("#kind")
        assert "the last 300 frames" in page.inner_text("#covers")
        assert all(f"{each} µJ" in page.inner_text("#detail") for each in judge(rows[:300]).numbers.energy_uj)
        expect(page.locator("#image image")).to_have_count(1, timeout=60_000)
        expect(page.locator("#power .scatterlayer .trace")).to_have_count(3)
        assert all(each.startswith((url, "data:", "blob:")) for each in page.asked) and not page.errors
    expect(page.locator("#banner")).to_contain_text("does not answer", timeout=20_000)


def test_a_window_beyond_the_limits_is_refused(model_file):
    with pytest.raises(fp.InputError, match="from 30 to 36000"):
        command("monitor", "shmem=none", "--model", model_file, "--window", 36001)


def test_a_source_that_is_not_there_ends_the_command(model_file, tmp_path):
    assert "there is no frame file" in refusal(
        "monitor", tmp_path / "none.h5", "--model", model_file, "--port", 0
    )


@pytest.mark.psana
def test_it_follows_shared_memory_through_the_end_of_a_run_and_of_the_server(model_file, scored, tmp_path):
    written(tmp_path, [replace(event, pvs=PVS) for event in recorded(scored[0][:60])])
    tag, path = f"monitor{os.getpid()}", run_paths(tmp_path, "tst", 7)[0]
    impatient = "from femtopixar_psana.cli import monitor; monitor.STALL_SECONDS = 10"
    with monitor(f"shmem={tag}", model_file, code=impatient) as url:
        with shmem_server(tag, path, loops=999):
            state_once(
                url, lambda state: state["total"] > 130 and state["live"] and "simulated" in state["kind"]
            )
        total = state_once(url, lambda state: not state["live"])["total"]
        with shmem_server(tag, path, loops=999):
            state_once(url, lambda state: state["total"] > total and state["live"])


@pytest.mark.psana
def test_it_follows_a_run_that_is_being_written(model_file, scored, tmp_path):
    source = written(tmp_path, recorded(scored[0][:80]))
    _, index = (path.rename(f"{path}.inprogress") for path in run_paths(tmp_path, "tst", 7))
    content = index.read_bytes()
    index.write_bytes(content[:-3001])
    with monitor(source, model_file) as url:
        assert state_once(url, lambda state: state["total"] > 0)["total"] < 60
        with index.open("ab") as file:
            file.write(content[-3001:])
        state_once(url, lambda state: state["total"] == 80 and "has ended" in state["banner"]["headline"])
