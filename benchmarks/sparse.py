"""LCLS-II's rates: a million events, with a frame on one in 250."""

from __future__ import annotations

import shutil
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle

from bench import BEAMLINES, TEST, Bench
from timing import femtopixar, say, scored, truth_uj

import femtopixar_psana as fp
from femtopixar_psana.files.frameless import divert_frameless
from femtopixar_psana.parallel.world import World
from femtopixar_psana.simulation import daq
from femtopixar_psana.simulation.xtc2 import Event, write_run
from femtopixar_psana.sources.opening import open_source
from femtopixar_psana.sources.source import Request

EVENTS, EVERY, RATE_HZ, SAMPLED = 1_000_000, 250, 30_000, 50_000


def sparse_camera(bench: Bench) -> None:
    folder, model, result = bench.root / "sparse", bench.model("small"), bench.root / "sparse.h5"
    recorded = list(daq.record(BEAMLINES["small"], fp.read_shots(bench.run("small", TEST))))

    def events() -> Iterator[Event]:
        for number, other in zip(range(EVENTS), cycle(recorded)):
            framed = recorded[number // EVERY % len(recorded)]
            readings = {name: each for name, each in other.readings.items() if name != daq.CAMERA.name}
            timestamp = (1_150_000_000 + number // RATE_HZ) << 32 | 100 + number % RATE_HZ * 10**9 // RATE_HZ
            pvs = {} if number % RATE_HZ else recorded[0].pvs
            yield replace(
                other, timestamp=timestamp, pvs=pvs, readings=readings if number % EVERY else framed.readings
            )

    write_run(folder, daq.EXPERIMENT, 1, daq.streams(BEAMLINES["small"]), events())
    source = f"exp={daq.EXPERIMENT},run=1,dir={folder}"
    opened, began = open_source(source, World(), Request()), time.perf_counter()
    deque(opened._run.events(), 0)
    their_us = 1e6 * (time.perf_counter() - began) / EVENTS
    cost = femtopixar("analyze", source, "--model", model, "-o", result)
    dense = femtopixar("analyze", bench.run("small", TEST), "--model", model, "-o", folder / "dense.h5")
    start = femtopixar(
        "analyze", bench.run("small", TEST), "--model", model, "--max-shots", 1, "-o", folder / "dense.h5"
    )
    of_frames = start.seconds + (dense.seconds - start.seconds) * EVENTS / EVERY / len(recorded)
    our_us = 1e6 * (cost.seconds - of_frames) / EVENTS
    answer = scored(fp.load(result)["pulse_energy_uj"][::EVERY], truth_uj(bench.root / "small", TEST), 3)
    say(f"`analyze`, {EVENTS:,} events", cost, answer)
    say("an event without a frame", f"{our_us:.0f} µs, of which psana's own loop takes {their_us:.0f}")
    framed = sum(1 for _ in divert_frameless(fp.read_shots(source, SAMPLED), folder / "scratch"))
    scratch = (folder / "scratch").stat().st_size / (SAMPLED - framed)
    say(
        "its bytes", f"{scratch:.0f} of scratch; the result has {result.stat().st_size / EVENTS:.0f} an event"
    )
    shutil.rmtree(folder)
