"""The live page."""

import http.client
import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from urllib.request import urlopen

import numpy as np
import pytest
from numpy.lib.recfunctions import repack_fields
from shmem_server import shmem_server
from support import refusal, write_frames
from xtc import PVS, recorded, written

import femtopixar_psana as fp
from femtopixar_psana.simulation.xtc2 import run_paths
from femtopixar_psana.views.monitor.feed import SCALARS, Batch
from femtopixar_psana.views.monitor.server import make_server
from femtopixar_psana.views.monitor.state import KEPT_SHOTS, MonitorState, dropped_share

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
    raise AssertionError(state["alarm"])


def test_the_state_is_bounded_and_raises_its_alarms(rows):
    now = [0.0]
    shown, good = MonitorState("run", lambda: now[0]), repack_fields(rows[SCALARS][:120])
    stale, gaps = good.copy(), good.copy()
    stale["status"], gaps["status"][::2] = fp.Status.UNFAMILIAR_BUNCH, fp.Status.NO_FRAME

    def after(seconds, batch=None):
        for _ in range(seconds):
            now[0] += 1
            if batch is not None:
                shown.post(Batch(batch, None))
        return json.loads(shown.as_json())

    assert after(1)["alarm"] == "No data yet."
    state = after(30, good)
    assert (state["alarm"], state["total"], state["rate_hz"], len(state["shot"])) == (
        "",
        3600,
        120,
        KEPT_SHOTS,
    )
    assert after(3, gaps)["alarm"] == ""
    assert "train again" in after(1, stale)["alarm"]
    assert after(2, good)["alarm"] == "" and after(4)["alarm"] == "No data for 4 s."


def test_dropped_shots_show_in_the_timestamps(rows):
    times = rows["timestamp"]
    assert dropped_share(np.r_[times, times]) == 0
    assert dropped_share(np.delete(times, np.r_[50:70, 200:220])) == pytest.approx(0.1, abs=0.002)


def test_the_server_is_read_only_on_loopback_and_minds_no_stalled_browser():
    with make_server(MonitorState("run"), "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()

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
        ] == [501, 404, 403]
        with pytest.raises(fp.InputError, match="--port"):
            make_server(MonitorState("run"), *server.server_address)
        server.shutdown()


@pytest.mark.browser
def test_a_replay_in_the_browser(page, model_file, scored, rows, tmp_path):
    from playwright.sync_api import expect

    with monitor(write_frames(tmp_path / f"{MARKUP}.h5", scored[0][:300]), model_file) as url:
        assert url.startswith("http://127.0.0.1:")
        page.goto(url)
        expect(page.locator("#banner")).to_contain_text("The run has ended", timeout=90_000)
        assert (
            page.inner_text("#total") == "300"
            and MARKUP in page.inner_text("#title")
            and page.title() == "ALARM: XTCAV monitor"
        )
        assert page.inner_text("#energies") == "{:.1f} + {:.1f}".format(
            *np.nanmean(rows["pulse_energy_uj"][:300], 0)
        )
        assert (
            page.locator("#image image").count() == 1
            and page.locator("#power .scatterlayer .trace").count() == 3
        )
        assert all(each.startswith((url, "data:", "blob:")) for each in page.asked) and not page.errors
    expect(page.locator("#banner")).to_contain_text("does not answer", timeout=20_000)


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
            state_once(url, lambda state: state["total"] > 130 and not state["alarm"] and state["simulated"])
        total = state_once(url, lambda state: state["alarm"].startswith("No data for"))["total"]
        with shmem_server(tag, path, loops=999):
            state_once(url, lambda state: state["total"] > total and not state["alarm"])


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
        state_once(url, lambda state: state["total"] == 80 and "has ended" in state["alarm"])
