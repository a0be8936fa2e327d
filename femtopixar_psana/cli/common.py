"""Steps that the commands share."""

from __future__ import annotations

import hashlib
import json
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import __version__
from ..core.errors import InputError
from ..core.shot import Shot
from ..files.by_run import file_for_runs
from ..files.dark import load_dark
from ..files.output import Output
from ..imaging.dark import Dark
from ..parallel.world import World
from ..sources.opening import open_source
from ..sources.source import Request, Source
from .console import note, show_progress

SIMULATED_NOTE = "These data are simulated."


def source_from(text: str, options: Namespace, world: World, **changes: Any) -> Source:
    return open_source(text, world, replace(Request(options.max_shots, use=dict(options.use)), **changes))


def first_shots(source: Source, options: Namespace, frames: int) -> Iterator[Shot]:
    """For a lone rank: the events up to so many frames, unless --max-shots says how many."""
    return show_progress(
        source.all_shots(None if options.max_shots else frames), f"reading {source.name}", "shot", None
    )


def resolve_folders(options: Namespace, sources: Iterable[Source]) -> None:
    """Replace a folder of models or darks by the file for these runs."""
    runs = [run for source in sources for run in source.runs]
    for name in ("model", "dark"):
        if isinstance(getattr(options, name, None), Path):
            setattr(options, name, file_for_runs(getattr(options, name), runs, name))


def choose_dark(options: Namespace, sources: Sequence[Source], models_own: Dark | None) -> Dark | None:
    """--dark, else the model's, else the one from `xtcavDark`. None if the sources need none."""
    dark = load_dark(options.dark) if options.dark else models_own
    needy = next((source for source in sources if source.needs_dark), None)
    if needy and not (dark := dark or needy.facility_dark()):
        raise InputError(
            f"{needy.name} needs a dark: make one with `femtopixar dark`, and pass it with --dark"
        )
    return dark


def file_digest(path: Path | None) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path else ""


def job_name(options: Namespace, sources: Sequence[Source], dark: Dark | None, *more: object) -> str | None:
    """All that an output depends on, so that only the same job takes up its work; None if none can."""
    if not all(source.files for source in sources):
        return None
    files = [
        [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in source.files]
        for source in sources
    ]
    reading = options.max_shots, sorted(dict(options.use).items()), dark and (dark.sha256, dark.origin_px)
    cameras = [source.read_from.get("camera") for source in sources]  # one file may hold several runs
    return json.dumps([options.command, __version__, files, cameras, reading, *more])


def job_mark(job: str | None) -> dict[str, str]:
    """For an output to hold, so that `is_done` knows it."""
    return {"job_sha256": hashlib.sha256(job.encode()).hexdigest()} if job else {}


def is_done(path: Path, job: str | None, about: Callable[[Path], Mapping[str, Any]]) -> bool:
    """Whether this very job has made the file. If so, it says that."""
    with suppress(InputError):
        if job and job_mark(job).items() <= about(path).items():
            note(f"Keeping {path}, which an earlier job has made of the same inputs.")
            return True
    return False


@contextmanager
def claimed_output(
    options: Namespace,
    world: World,
    sources: Iterable[Source],
    job: str | None = None,
    more_inputs: Iterable[Path] = (),
) -> Iterator[Any]:
    """The claim on `-o`, taken before the work starts. Only the root holds it; the others get None."""
    named = [getattr(options, name, None) for name in ("model", "dark", "start")]
    inputs = [*filter(None, named), *more_inputs, *(path for source in sources for path in source.files)]
    output = world.on_root(lambda: Output(options.output, options.overwrite, inputs, job))
    with output or nullcontext():
        yield output
