"""`femtopixar process`: the other commands in turn. What an earlier call has finished is kept."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from ..core.errors import InputError
from ..files.hdf5 import kind_of
from ..files.loading import load
from ..files.output import Output
from ..files.xtcav_dark import is_xtcav_dark
from ..parallel.world import World
from ..sources.address import SharedMemory, parse_source
from ..views.preflight import KIND, OK, PROBLEM, SAME_SHOT, inspect_run
from .analyze import Incomplete, analyze
from .common import SIMULATED_NOTE, choose_dark, resolve_folders, source_from
from .console import note
from .dark import make_dark_file
from .report import write_report
from .train import train

DARK, MODEL, RESULT, REPORT = "dark.h5", "model.h5", "result.h5", "report.html"
CHECKED_FRAMES = 200


def run(options: Namespace, world: World) -> None:
    folder: Path = options.output

    def step(name: str, **changes: object) -> Namespace:
        return Namespace(**vars(options) | {"output": folder / name} | changes)

    world.on_root(lambda: _check_arguments(options))
    # On all ranks, as they must import psana together. What a run lacks shows here, before any work.
    for text in (options.source, *options.off):
        source_from(text, options, world, without_pixels=True, sound_part=text == options.source)
    if world.from_root(lambda: _is_run(options.dark)):
        make_dark_file(step(DARK, source=options.dark, max_shots=None), world, as_step=True)
        options.dark = folder / DARK
    elif options.dark:
        options.dark = parse_source(options.dark)
    world.on_root(lambda: _check_runs(options))
    train(step(MODEL, source=options.off, lasing=options.source, start=None), world, as_step=True)
    result, problem = folder / RESULT, None
    try:
        analyze(step(RESULT, model=folder / MODEL, dark=None, frozen=False), world, as_step=True)
    except Incomplete as error:
        result, problem = error.path, error
    world.on_root(lambda: _report(result, folder / REPORT))
    if problem:
        raise problem


def _check_arguments(options: Namespace) -> None:
    folder = options.output
    if folder.exists() and not folder.is_dir():
        raise InputError(f"the output {folder} is a file; name a folder")
    if (folder / REPORT).exists() and not (options.overwrite or (folder / MODEL).exists()):
        raise InputError(f"{folder / REPORT} exists; name another folder, or pass --overwrite")
    for text in filter(None, (options.source, *options.off, options.dark)):
        if isinstance(parse_source(text), SharedMemory):
            raise InputError(f"{text} cannot be read twice; give a recorded run, or use `femtopixar monitor`")


def _is_run(dark: str | None) -> bool:
    """Or else it is a dark, a folder of darks, or nothing."""
    if dark is None:
        return False
    path = parse_source(dark)
    return not (isinstance(path, Path) and (path.is_dir() or kind_of(path) == "dark" or is_xtcav_dark(path)))


def _check_runs(options: Namespace) -> None:
    """It says what is amiss, and stops only where rows would be wrong: the verdict has the rest."""
    for text in (options.source, *options.off):
        source, chosen = (
            source_from(text, options, World(), without_pixels=True, sound_part=True),
            Namespace(**vars(options)),
        )
        if source.earlier:
            continue
        resolve_folders(chosen, [source])
        dark = choose_dark(chosen, [source], None) if source.needs_dark else None
        for finding in inspect_run(source.first_shots(CHECKED_FRAMES), dark, None):
            if finding.topic == SAME_SHOT and finding.level == PROBLEM:
                raise InputError(f"in {source.name}, {finding.text}")
            if finding.topic == KIND or (finding.level != OK and finding.topic != SAME_SHOT):
                note(f"{source.name}: {finding.topic}: {finding.text}")


def _report(path: Path, report: Path) -> None:
    with Output(report, overwrite=True) as output:
        verdict = write_report(result := load(path), output)
    lines = ["", verdict.plain(), *[SIMULATED_NOTE] * result.about["simulated"], f"Report: {report}"]
    print("\n".join([*lines, f"Each shot: {path}"]), flush=True)
