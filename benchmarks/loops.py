"""Users' own loops and the stages of ours, on full frames and one core, beside psana.xtcav."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from bench import BEAMLINES, TEST, Bench
from psana_xtcav import PsanaXtcav
from timing import CORES, say, scored, truth_uj

import femtopixar_psana as fp
from femtopixar_psana.analysis.whole_run import JudgedRun
from femtopixar_psana.files.parts import in_time_order, read_parts, write_part
from femtopixar_psana.files.result import write_result
from femtopixar_psana.methods.common.sample import chunks, collect
from femtopixar_psana.parallel.world import World
from femtopixar_psana.sources.opening import open_source
from femtopixar_psana.sources.source import Request

SHOTS, THEIR_SHOTS, REPEATS = 640, 128, 3


def loops(bench: Bench) -> None:
    source, model = bench.run("full", TEST), fp.load_model(bench.model("full"))
    dark = fp.load_dark(bench.dark("full"))
    truth, theirs = truth_uj(bench.root / "full", TEST), PsanaXtcav(dark)
    reference = theirs.reference([shot for shot, _ in fp.simulate(BEAMLINES["full"], 100, 1, lasing=False)])
    os.sched_setaffinity(0, CORES[:1])

    def timed(prepare: Callable[[Any], Iterable], count: int = SHOTS) -> tuple[float, list]:
        """`prepare` gets psana's run as a user has it, and gives a value for each event."""
        times = []
        for _ in range(REPEATS):
            values = islice(prepare(open_source(source, World(), Request())._run), count)
            began = time.perf_counter()
            found = list(values)
            times.append((time.perf_counter() - began) / count)
        return min(times), found

    def by_psana(run: Any) -> Iterable:
        shots = map(fp.EventAnalyzer(model, run, dark).read, run.events())
        return (theirs.total_uj(shot, reference) for shot in shots)

    def by_adapter(run: Any) -> Iterable:
        xtcav = fp.LasingOnCharacterization(model, run, dark=dark)
        return (
            xtcav.pulses() if xtcav.processEvent(event) else {"pulse_energy_uj": [np.nan] * 2}
            for event in run.events()
        )

    their_seconds, totals = timed(by_psana, THEIR_SHOTS)
    say("psana.xtcav", f"{1e3 * their_seconds:.1f} ms a shot", f"kept {np.isfinite(totals).mean():.1%}")
    for name, prepare in {
        "`FemtoPixarDetector`": lambda run: map(
            fp.FemtoPixarDetector(model, run, dark=dark).data, run.events()
        ),
        "`LasingOnCharacterization`": by_adapter,
        "`EventAnalyzer.batched`": lambda run: (
            row for _, row in fp.EventAnalyzer(model, run, dark).batched(run.events())
        ),
    }.items():
        seconds, rows = timed(prepare)
        answer = scored(np.array([row["pulse_energy_uj"] for row in rows]), truth, 3)
        say(name, f"{1e3 * seconds:.2f} ms a shot ({their_seconds / seconds:.1f} times psana.xtcav)", answer)
    _stages(bench, source, fp.Analyzer(model, dark))
    os.sched_setaffinity(0, CORES)


def _stages(bench: Bench, source: str, analyzer: fp.Analyzer) -> None:
    def milliseconds(step: Callable[[Iterable[fp.Shot]], object]) -> float:
        times = []
        for _ in range(REPEATS):
            shots, began = fp.read_shots(source, SHOTS), time.perf_counter()
            step(shots)
            times.append(time.perf_counter() - began)
        return 1e3 * min(times) / SHOTS

    def write(_: object) -> None:
        with tempfile.TemporaryDirectory(dir=bench.root) as folder:
            part = write_part(Path(folder), sliced, analyzer.sliced, batches)
            records = in_time_order(read_parts([part], rows.dtype), rows.dtype)
            write_result(JudgedRun(records), records, analyzer.model, {}, Path(folder, "result.h5"))

    def batches(shots: Iterable[fp.Shot]) -> Iterable[np.ndarray]:
        return (batch for batch in chunks(rows, analyzer.batch_shots) if list(islice(shots, len(batch))))

    sliced = list(map(analyzer.sliced, fp.read_shots(source, SHOTS)))
    rows = analyzer.analyze(sliced)
    read, reduce, whole = map(
        milliseconds, (lambda s: sum(1 for _ in s), lambda s: collect(s, analyzer.dark), analyzer.analyze)
    )
    stages = f"reading {read:.2f}, image {reduce - read:.2f}, search, U-Net and fit {whole - reduce:.2f}"
    say("stages of `analyze`", f"{stages}, writing {milliseconds(write):.2f} ms a shot")
