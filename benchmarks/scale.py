"""Long runs: memory must stay flat. It needs 25 GB of disk."""

from __future__ import annotations

import shutil
import sys
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from bench import BEAMLINES, LASING, TEST, Bench
from commands import FEW, per_shot
from timing import cost_of, femtopixar, say, scored_file, truth_uj

import femtopixar_psana as fp
from femtopixar_psana.analysis.whole_run import JudgedRun
from femtopixar_psana.core.columns import row_dtype
from femtopixar_psana.files.parts import append_rows, in_time_order, read_parts
from femtopixar_psana.files.result import write_result
from femtopixar_psana.simulation import daq
from femtopixar_psana.simulation.runs import write_simulated_run
from femtopixar_psana.simulation.xtc2 import write_run

LONG_SHOTS, GATHERED_ROWS, RANKS, TRAINING_SHOTS = 150_000, 1_500_000, 30, 30_000


def long_runs(bench: Bench) -> None:
    shots, folder = list(fp.read_shots(bench.run("small", TEST))), bench.root / "long"
    repeated = (
        replace(shot, timestamp=_timestamp(n)) for n, shot in enumerate(islice(cycle(shots), LONG_SHOTS))
    )
    write_run(
        folder, daq.EXPERIMENT, 1, daq.streams(BEAMLINES["small"]), daq.record(BEAMLINES["small"], repeated)
    )
    words, one = (f"exp=simulated,run=1,dir={folder}", "--model", bench.model("small")), None
    for count, ranks in ((LONG_SHOTS // 10, 1), (LONG_SHOTS // 10, 2), (LONG_SHOTS, 2)):
        label, repeats = f"{count:,} small frames, {ranks} rank(s)", 2 if count < LONG_SHOTS else 1
        seconds = per_shot(
            bench, "small", label, words, (FEW, count), None, repeats, one, ranks=ranks, cores=ranks
        )
        one = one or seconds
    shutil.rmtree(folder)


def gather(bench: Bench) -> None:
    folder, model, result = bench.root / "parts", bench.model("small"), bench.root / "gathered.h5"
    folder.mkdir()
    rows = np.resize(
        fp.analyze(fp.read_shots(bench.run("small", TEST)), fp.load_model(model)), GATHERED_ROWS // RANKS
    )
    for rank in range(RANKS):
        rows["timestamp"] = rows["serial"] = _timestamp(rank + RANKS * np.arange(len(rows)))
        append_rows(folder / f"rows-{rank}", rows)
    femtopixar("analyze", bench.run("small", TEST), "--model", model, "--max-shots", 1, "-o", result)
    cost = cost_of([sys.executable, __file__, str(folder), str(model), str(result)])
    truth = np.resize(truth_uj(bench.root / "small", TEST), (len(rows), 2)).repeat(RANKS, axis=0)
    say(f"the gather of {GATHERED_ROWS:,} rows from {RANKS} ranks", cost, scored_file(result, truth, 3))
    shutil.rmtree(folder)
    say(f"`report`, {GATHERED_ROWS:,} rows", femtopixar("report", result, "-o", bench.root / "report.html"))
    result.unlink()


def long_training(bench: Bench) -> None:
    folder, result = bench.root / "long", bench.root / "result.h5"
    source = write_simulated_run(folder, 2, "off", BEAMLINES["small"], TRAINING_SHOTS, seed=6)
    for method, most_uj in (("unet", 3), ("classical", 100)):
        options = "--lasing", bench.run("small", LASING), "--dark", bench.dark("small"), "--method", method
        cost = femtopixar("train", source, *options, "-o", folder / "model.h5")
        femtopixar("analyze", bench.run("small", TEST), "--model", folder / "model.h5", "-o", result)
        say(
            f"`train --method {method}`, {TRAINING_SHOTS:,} shots",
            cost,
            scored_file(result, truth_uj(bench.root / "small", TEST), most_uj),
        )
    shutil.rmtree(folder)


def _timestamp(number: int | np.ndarray) -> int | np.ndarray:
    return (1_150_000_000 + number // 120) << 32 | 100 + number % 120 * 8_333_333


if __name__ == "__main__":  # the gather alone, in a process that holds what the root rank holds
    work, model_path, target = map(Path, sys.argv[1:])
    loaded = fp.load_model(model_path)
    dtype, about = row_dtype(loaded.pulses, len(loaded.time_fs)), fp.load(target).about
    records = in_time_order(read_parts(work.glob("rows-*"), dtype), dtype)
    write_result(JudgedRun(records), records, loaded, about, target)
