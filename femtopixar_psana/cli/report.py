"""`femtopixar report`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from ..core.errors import InputError
from ..core.formatting import format_duration
from ..core.status import Status
from ..files.loading import Result, load
from ..files.output import Output
from ..parallel.world import World
from ..sources.address import SharedMemory, parse_source
from ..sources.lagged import LAG, MOST_LAG
from ..views.report.page import report_page
from ..views.report.run import Run
from ..views.report.shots import Frames
from ..views.shot_picture import Shown
from ..views.verdict import Verdict
from .common import claimed_output
from .finding_shots import as_analysed, opened, shown_rows

SUFFIXES = ".html", ".htm", ""
# A source finds a shot by walking its events, and some must read every frame on the way.
WALKED_EVENTS, READ_FRAMES = 20_000, 2000
FEWEST_FRAMES, MOST_WALKED_EVENTS = 100, 200_000  # where few events have a frame
PICTURE_SECONDS = 30.0  # for a method that is slow


def run(options: Namespace, world: World) -> None:
    result = world.together(lambda: _checked_result(options))
    with claimed_output(options, world, [], more_inputs=[options.result]) as output:

        def finish() -> None:
            verdict = write_report(result, output, options.resolution_fs)
            print(f"Wrote {output.path}.\n{verdict.plain()}")

        world.on_root(finish)


def write_report(result: Result, output: Output, resolution_fs: float | None = None) -> Verdict:
    """On one rank, into a claimed output: `with Output(path, overwrite=True) as output`. Prints nothing."""
    judged, rows = Run(result), _reachable_rows(result)
    page = report_page(judged, Frames(partial(_read_shots, result, rows), rows), resolution_fs)
    with output.draft() as draft:
        draft.write_text(page, "utf-8", "replace")
    return judged.verdict


def _checked_result(options: Namespace) -> Result:
    if options.output.suffix.lower() not in SUFFIXES:
        raise InputError(
            f"the output {options.output} must end in .html, as a report is a web page; "
            "for a PDF, print that from a browser"
        )
    return load(options.result)


def _reachable_rows(result: Result) -> int:
    """How many of the first rows can be read again within seconds."""
    about, status = result.about, result["status"][:MOST_WALKED_EVENTS]
    frames = np.cumsum(status != Status.NO_FRAME)
    rows = min(len(status), max(WALKED_EVENTS, int(frames.searchsorted(FEWEST_FRAMES, "right"))))
    unindexed = LAG in about["settings"]["use"] or about["source"].endswith((".xtc", ".xtc2"))
    return min(rows, int(frames.searchsorted(READ_FRAMES, "right"))) if unindexed else rows


def _read_shots(result: Result, reachable: int, rows: Mapping[str, int]) -> dict[str, Shown]:
    options = Namespace(use=[], dark=None, model=None, max_shots=reachable + MOST_LAG)
    as_analysed(options, result)
    address = parse_source(options.source)
    if isinstance(address, SharedMemory):
        raise InputError("shared memory cannot be read again")
    if not (address if isinstance(address, Path) else address.folder).exists():
        raise InputError(f"the source {options.source} is gone")
    source, analyzer = opened(options)
    if (seconds := analyzer.model.cpu_seconds_per_shot() or 0) * len(rows) > PICTURE_SECONDS:
        raise InputError(f"this model takes {format_duration(seconds)} a shot; use `femtopixar show`")
    return shown_rows(source, analyzer, result, rows)
