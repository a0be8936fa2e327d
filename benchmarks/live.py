"""The monitor on one core, fed by psana's shared-memory server at 120 Hz with full frames."""

from __future__ import annotations

import json
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import h5py
import numpy as np
from bench import SHOTS, TEST, Bench
from shmem_server import shmem_server
from timing import CORES, command, say, scored, truth_uj

from femtopixar_psana.simulation.runs import files_of

RATE_HZ, POLL_SECONDS = 120, 0.3  # the page polls as often


def monitor(bench: Bench) -> None:
    bench.run("full", TEST)
    data, _, truth = files_of(bench.root / "full", TEST)
    tag, model = f"benchmark{os.getpid()}", ["--model", bench.model("full"), "--dark", bench.dark("full")]
    words, polls = command("monitor", f"shmem={tag}", *model, "--port", 0, cores=1), []
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as job:
        url = job.stdout.readline().split()[2]
        time.sleep(5)
        os.sched_setaffinity(0, CORES[-1:])
        with shmem_server(tag, data, loops=1, rate_hz=RATE_HZ) as server:
            for _ in range(round((SHOTS[TEST] / RATE_HZ + 6) / POLL_SECONDS)):
                polls.append((json.load(urlopen(f"{url}state")), _events_sent(server.pid, data)))
                time.sleep(POLL_SECONDS)
        job.terminate()
    os.sched_setaffinity(0, CORES)

    shown = [
        (state["picture"], sent) for state, sent in polls if "picture" in state and 0 < sent < SHOTS[TEST] - 1
    ]
    with h5py.File(truth) as file:
        numbers = np.searchsorted(file["timestamp"], [int(picture["timestamp"]) for picture, _ in shown])
    ages = (
        np.array([sent for _, sent in shown]) - numbers
    ) / RATE_HZ + POLL_SECONDS  # just before the next poll
    totals_uj = [
        np.array(each["power_gw"], float).sum() * np.diff(each["axis_fs"]).mean() for each, _ in shown
    ]
    say(
        "`monitor`, shared memory at 120 Hz, full frames, one core",
        f"analysed {polls[-1][0]['total']} of {SHOTS[TEST]}; "
        f"the bunch on show is at most {ages.max():.2f} s old",
        scored(np.array(totals_uj), truth_uj(bench.root / "full", TEST)[numbers].sum(1), 6) + " in the total",
    )


def _events_sent(server: int, data: Path) -> float:
    """From how far the server has read its file; 0 before and after."""
    with suppress(OSError):
        for link in Path(f"/proc/{server}/fd").iterdir():
            if link.resolve() == data.resolve():
                position = int(Path(f"/proc/{server}/fdinfo/{link.name}").read_text().split()[1])
                return SHOTS[TEST] * position / data.stat().st_size
    return 0
