"""Steps that the commands share."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files.dark import load_dark
from ..files.output import Output
from ..imaging.dark import Dark
from ..parallel.world import World
from ..sources.source import Source

SIMULATED_NOTE = "These data are simulated."


@contextmanager
def claimed_output(options: Namespace, world: World, sources: Iterable[Source]) -> Iterator[Any]:
    """The claim on `-o`, taken before the work starts. Only the root holds it; the others get None."""
    named = [getattr(options, name, None) for name in ("model", "dark", "start")]
    inputs: list[Path] = [*filter(None, named), *(path for source in sources for path in source.files)]
    output = world.on_root(lambda: Output(options.output, options.overwrite, inputs))
    with output or nullcontext():
        yield output


def dark_for(options: Namespace, sources: Iterable[Source], fallback: Dark | None) -> Dark | None:
    dark = load_dark(options.dark) if options.dark else fallback
    for source in sources:
        if dark is None and source.needs_dark:
            raise InputError(
                f"{source.name} needs a dark: make one with `femtopixar dark`, and pass it with --dark"
            )
    return dark
