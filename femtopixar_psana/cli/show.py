"""`femtopixar show`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

import numpy as np

from ..analysis.whole_run import judge_in_memory
from ..core.errors import InputError
from ..core.status import Status
from ..files.hdf5 import kind_of
from ..files.loading import Result, load
from ..parallel.world import World
from ..sources.address import parse_source
from ..views.shot_picture import Shown, draw_shots
from .common import SIMULATED_NOTE, claimed_output
from .console import show_progress
from .finding_shots import as_analysed, by_index, by_timestamp, opened, shown_rows

MOST_SHOTS, USUAL_SHOTS, SEARCHED_SHOTS = 12, 3, 1000
FORMATS = "png", "pdf", "svg"


def run(options: Namespace, world: World) -> None:
    world.on_root(lambda: _show(options))


def _show(options: Namespace) -> None:
    if options.output.suffix[1:].lower() not in FORMATS:
        raise InputError(f"the output {options.output} must end in .{' or .'.join(FORMATS)}")
    if (
        max(len(options.index or options.timestamp or ()), options.strongest or 0, options.flagged or 0)
        > MOST_SHOTS
    ):
        raise InputError(f"one picture holds at most {MOST_SHOTS} shots")
    address = parse_source(options.source)
    result = load(address) if isinstance(address, Path) and kind_of(address) == "result" else None
    own_model = options.model is None
    if result:
        as_analysed(options, result)
    elif options.model is None:
        raise InputError("pass --model, or give a RESULT in place of the SOURCE")

    source, analyzer = opened(options)
    with claimed_output(options, World(), [source], more_inputs=[result.path] if result else []) as output:
        if result:
            shots = shown_rows(source, analyzer, result, _chosen_rows(options, result), own_model)
        elif options.index or options.timestamp:
            wanted = {f"timestamp {time}": (time, 0) for time in options.timestamp or ()}
            found = by_timestamp(source, wanted) if wanted else by_index(source, options.index)
            shots = {title: Shown(shot, analyzer) for title, shot in found.items()}
        else:
            most = options.max_shots or SEARCHED_SHOTS
            searched = show_progress(
                islice(source.shots(), most), "searching", "shot", min(most, source.count or most)
            )
            rows = judge_in_memory(analyzer, analyzer.records(searched), frozen=True).rows()
            ranked = _ranked(options, {name: rows[name] for name in ("status", "total_energy_uj")})
            shots = {
                title: Shown(shot, analyzer, Status(rows["status"][row]))
                for row, (title, shot) in zip(ranked, by_index(source, ranked).items())
            }
        figure = draw_shots(shots, source.head)
        if source.simulated:
            figure.suptitle(SIMULATED_NOTE)
        with output.draft() as draft:
            figure.savefig(draft, format=options.output.suffix[1:].lower(), dpi=90)
        print(f"Wrote {output.path}: {', '.join(shots)}.")


def _ranked(options: Namespace, columns: Mapping[str, np.ndarray]) -> list[int]:
    good = columns["status"] == 0
    strongest = np.argsort(-columns["total_energy_uj"])[
        : min(options.strongest or USUAL_SHOTS, int(good.sum()))
    ]
    # With no good shot, the flagged ones are what there is to see.
    rows = (
        np.flatnonzero(~good)[: options.flagged or USUAL_SHOTS]
        if options.flagged or not good.any()
        else strongest
    )
    if not len(rows):
        raise InputError(f"none of the {len(good)} events is flagged")
    return rows.tolist()


def _chosen_rows(options: Namespace, result: Result) -> dict[str, int]:
    """By their titles."""
    timestamps = result["timestamp"]
    if options.timestamp:
        if missing := [time for time in options.timestamp if time not in timestamps]:
            raise InputError(f"{result.path} has no event with the timestamp {missing[0]}")
        return {f"timestamp {time}": int(timestamps.searchsorted(time)) for time in options.timestamp}
    rows = options.index or _ranked(options, result)
    if max(rows) >= len(timestamps):
        raise InputError(
            f"--index is {max(rows)}, but {result.path} has {len(timestamps)} rows, counted from 0"
        )
    return {f"row {row}": row for row in rows}
