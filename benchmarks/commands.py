"""Whole commands, from the files in the page cache to the finished output."""

from __future__ import annotations

import shutil
from pathlib import Path

import h5py
from bench import DARK, LASING, OFF, SHOTS, TEST, Bench
from timing import command, cost_of, femtopixar, say, scored_file, truth_uj

import femtopixar_psana as fp

FEW, REPEATS = 100, 3
MOST_UJ = {"small": 3, "full": 3, "triple": 7}


def training(bench: Bench) -> None:
    say("`--help`", min(cost_of(command("--help")) for _ in range(REPEATS)))
    for setup in ("small", "full"):
        say(
            f"`dark`, 200 {setup} frames",
            femtopixar("dark", bench.run(setup, DARK), "-o", bench.root / setup / "dark.h5"),
        )
    model, cost = bench.train("small", "fast")
    say("`train`, 4,000 and 1,000 shots", cost)
    say(
        "`retarget`, 1,000 shots",
        femtopixar("retarget", bench.run("small", LASING), "--model", model, "-o", bench.root / "aimed.h5"),
    )


def process(bench: Bench) -> None:
    runs = bench.run("small", LASING), "--off", bench.run("small", OFF), "--dark", bench.run("small", DARK)
    shutil.rmtree(folder := bench.root / "processed", ignore_errors=True)
    cost = femtopixar("process", *runs, "-o", folder, ranks=2)
    answer = scored_file(folder / "result.h5", truth_uj(bench.root / "small", LASING), MOST_UJ["small"])
    say("`process`, 4,000 and 1,000 shots, 2 ranks", cost, answer)


def analysis(bench: Bench) -> None:
    for setup in MOST_UJ:
        words = bench.run(setup, TEST), "--model", bench.model(setup), "--dark", bench.dark(setup)
        one = per_shot(bench, setup, f"xtc2, {setup} frames, one core", words, cores=1)
        if setup != "triple":
            per_shot(bench, setup, f"xtc2, {setup} frames, 2 ranks", words, ranks=2, against=one)
            frames = _exported(words[0], bench.root / setup / "frames.h5")
            per_shot(bench, setup, f"frame file, {setup} frames, one core", (frames, *words[1:]), cores=1)
            frames.unlink()
        if setup == "full":
            first = _analysed(bench, words).rename(bench.root / "first.h5")
            per_shot(
                bench, setup, "a result, again, one core", (first, "--model", bench.model(setup)), cores=1
            )
            with h5py.File(first) as file:
                kept = sum(dataset.nbytes for dataset in file["slices"].values())
            say(
                "a shot's bytes in a result",
                f"{first.stat().st_size / SHOTS[TEST]:.0f}; slices {kept / SHOTS[TEST]:.0f}",
            )
            say("`check`, 500 full frames, no model", cost_of(command("check", words[0])))
            say("`check`, 500 full frames", cost_of(command("check", *words)))
            say(
                "`show`, 3 shots of a result",
                femtopixar("show", _analysed(bench, words), "-o", bench.root / "shots.png"),
            )


def methods(bench: Bench) -> None:
    for name, options, count, most_uj in (
        ("classical", ["--method", "classical"], SHOTS[TEST], 100),
        ("polynomial", ["--method", "polynomial"], SHOTS[TEST], 25),
        # Hardly trained, so that only its time means anything.
        ("paper, width 4", ["--preset", "paper", "--width", 4, "--max-minutes", 0.1], 60, 200),
    ):
        model, cost = bench.train("small", name, *options)
        say(f"`train`, {name}", cost)
        words = bench.run("small", TEST), "--model", model
        per_shot(
            bench,
            "small",
            f"{name}, one core",
            words,
            cores=1,
            shots=(count // 20, count),
            most_uj=most_uj,
            repeats=1,
        )


def per_shot(
    bench: Bench,
    setup: str,
    label: str,
    words: tuple,
    shots: tuple[int, int] = (FEW, SHOTS[TEST]),
    most_uj: float | None = None,
    repeats: int = REPEATS,
    against: float | None = None,
    **launch: int,
) -> float:
    """The difference between a long and a short run, each at its best."""
    result = bench.root / "result.h5"
    short, long = (
        min(
            femtopixar("analyze", *words, "--max-shots", count, "-o", result, **launch)
            for _ in range(repeats)
        )
        for count in shots
    )
    seconds = (long.seconds - short.seconds) / (shots[1] - shots[0])
    gain = f" ({against / seconds:.2f} times one core)" if against else ""
    say(
        f"`analyze`, {label}",
        f"{1e3 * seconds:.2f} ms a shot{gain}; start-up {short.seconds - shots[0] * seconds:.1f} s; "
        f"{long.peak_mb:.0f} MB",
        scored_file(result, truth_uj(bench.root / setup, TEST), most_uj or MOST_UJ[setup]),
    )
    return seconds


def _analysed(bench: Bench, words: tuple) -> Path:
    femtopixar("analyze", *words, "-o", bench.root / "result.h5")
    return bench.root / "result.h5"


def _exported(source: str, path: Path) -> Path:
    with h5py.File(path, "w") as file:
        for row, shot in enumerate(fp.read_shots(source)):
            for name in ("image", "fs_per_px", "mev_per_px", "charge_pc"):
                shape, dtype = (shot.image.shape, shot.image.dtype) if name == "image" else ((), float)
                file.require_dataset(name, (SHOTS[TEST], *shape), dtype)[row] = getattr(shot, name)
    return path
