"""`femtopixar check`."""

from __future__ import annotations

import shlex
from argparse import Namespace
from contextlib import suppress

from ..core.errors import InputError
from ..parallel.world import World
from ..sources.source import Source
from ..views.preflight import OK, PROBLEM, VERDICT, WARNING, Finding, inspect_run, is_dark
from .common import SIMULATED_NOTE, choose_dark, resolve_folders, source_from

ENOUGH_FRAMES, FRAMES_TO_TELL_A_DARK = 500, 20


def run(options: Namespace, world: World) -> None:
    world.on_root(lambda: _check(options))


def _check(options: Namespace) -> None:
    problems = 0

    def say(finding: Finding) -> None:
        nonlocal problems
        if finding.topic == VERDICT:  # it sums up the problems before it
            problems = max(problems, finding.level == PROBLEM)
            print(finding.text, flush=True)
        else:
            problems += finding.level == PROBLEM
            print(f"{finding.level:<8} {finding.topic:<17} {finding.text}", flush=True)

    source = _opened(options)
    for quantity, name in source.read_from.items():
        say(Finding(OK, quantity, name))
    if source.fault or source.later_fault:
        say(Finding(PROBLEM, "files", f"{source.fault or source.later_fault}; restore the file"))
    resolve_folders(options, [source])
    model, dark, of_dark = None, None, []
    if options.model:
        from ..files.model import load_model  # it imports torch, which takes seconds

        model = load_model(options.model)
    try:
        dark = choose_dark(options, [source], model.dark if model else None)
    except InputError as error:
        of_dark = [Finding(PROBLEM if model or options.dark else WARNING, "dark", str(error))]
    shots = source.first_shots(options.max_shots or ENOUGH_FRAMES)
    findings = list(inspect_run(shots, dark if source.needs_dark else None, model))
    for finding in [each for each in of_dark if each.level == PROBLEM or not is_dark(findings)] + findings:
        say(finding)
    if source.damage:
        say(Finding(PROBLEM, "files", source.damage))
    if source.simulated:
        print(SIMULATED_NOTE)
    if problems:
        raise InputError(f"{problems} problem(s) stand in the way of analysing {source.name}")
    if is_dark(findings):
        print(f"This is a dark run. Give it to `femtopixar process` as --dark {shlex.quote(options.source)}")
    else:
        print("Ready to analyse." if model else "The data are sound. Pass --model to try a model on them.")


def _opened(options: Namespace) -> Source:
    """Only a dark run may lack the beam data and the calibration."""
    try:
        return source_from(options.source, options, World(), live=True, sound_part=True)
    except InputError:
        with suppress(InputError):
            frames = source_from(options.source, options, World(), sound_part=True, frames_only=True)
            if is_dark(inspect_run(frames.first_shots(FRAMES_TO_TELL_A_DARK), None, None)):
                return frames
        raise
