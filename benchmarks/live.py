"""The monitor on one core, fed by psana's shared-memory server at 120 Hz with full frames."""

from __future__ import annotations

import json
import os
import subprocess
import time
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
    tag, model = f"benchmark{os.getpid()}", ["--model", bench.model("full"), "--dark", bench.dark("full")]
    with subprocess.Popen(
        command("monitor", f"shmem={tag}", *model, "--port", 0, cores=1), stdout=subprocess.PIPE
    ) as job:
        url = job.stdout.readline().split()[2].decode()
        time.sleep(5)
        os.sched_setaffinity(0, CORES[-1:])
        with shmem_server(tag, files_of(bench.root / "full", TEST)[0], loops=1, rate_hz=RATE_HZ):
            began, states = time.monotonic(), []
            while time.monotonic() - began < SHOTS[TEST] / RATE_HZ + 5:
                states.append((time.monotonic() - began, json.load(urlopen(f"{url}state"))))
                time.sleep(POLL_SECONDS)
        job.terminate()
    os.sched_setaffinity(0, CORES)
    last = states[-1][1]
    # Counted from the server's launch, so that its start-up and any slowness of its own count against us.
    pictured = [
        (at, state["picture"]) for at, state in states if state["picture"] and state["total"] < last["total"]
    ]
    ages = [at + POLL_SECONDS - _number(picture["timestamp"], bench) / RATE_HZ for at, picture in pictured]
    energy_uj = np.array(last["energy_uj"], float).T[-200:]
    say(
        "`monitor`, shared memory at 120 Hz, full frames, one core",
        f"analysed {last['total']} of {SHOTS[TEST]}; the shot on show is {np.median(ages):.2f} s old, "
        f"at most {max(ages):.2f}",
        scored(energy_uj, truth_uj(bench.root / "full", TEST)[-200:], 3),
    )


def _number(timestamp: str, bench: Bench) -> int:
    with h5py.File(files_of(bench.root / "full", TEST)[2]) as truth:
        return int(np.searchsorted(truth["timestamp"], int(timestamp)))
