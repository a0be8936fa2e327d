"""`femtopixar check`."""

from __future__ import annotations

from argparse import Namespace

from ..core.errors import InputError
from ..files.model import load_model
from ..parallel.world import World
from ..views.preflight import OK, PROBLEM, WARNING, Finding, inspect_run
from .common import SIMULATED_NOTE, choose_dark, resolve_folders, source_from

ENOUGH_FRAMES = 500


def run(options: Namespace, world: World) -> None:
    world.on_root(lambda: _check(options))


def _check(options: Namespace) -> None:
    problems = 0

    def say(finding: Finding) -> None:
        nonlocal problems
        problems += finding.level == PROBLEM
        print(f"{finding.level:<8} {finding.topic:<17} {finding.text}", flush=True)

    source = source_from(options.source, options, World(), live=True, sound_part=True)
    for quantity, name in source.read_from.items():
        say(Finding(OK, quantity, name))
    if source.fault or source.later_fault:
        say(Finding(PROBLEM, "files", f"{source.fault or source.later_fault}; restore the file"))
    resolve_folders(options, [source])
    model = load_model(options.model) if options.model else None
    try:
        dark = choose_dark(options, [source], model.dark if model else None)
    except InputError as error:
        dark = None
        say(Finding(PROBLEM if model or options.dark else WARNING, "dark", str(error)))
    for finding in inspect_run(
        source.first_shots(options.max_shots or ENOUGH_FRAMES), dark if source.needs_dark else None, model
    ):
        say(finding)
    if source.damage:
        say(Finding(PROBLEM, "files", source.damage))
    if source.simulated:
        print(SIMULATED_NOTE)
    if problems:
        raise InputError(f"{problems} problem(s) stand in the way of analysing {source.name}")
    print("Ready to analyse." if model else "The data are sound. Pass --model to try a model on them.")
