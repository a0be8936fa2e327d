"""`femtopixar show`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import numpy as np

from ..analysis.analyzer import Analyzer
from ..analysis.segments import FITS, explain
from ..analysis.whole_run import judge_in_memory
from ..core.errors import InputError
from ..core.shot import Shot
from ..core.status import Status
from ..files.hdf5 import kind_of
from ..files.loading import Result, load
from ..files.model import load_model
from ..parallel.world import World
from ..sources.address import anchored, parse_source
from ..sources.source import Source
from ..views.shot_picture import Shown, draw_shots
from .common import SIMULATED_NOTE, choose_dark, claimed_output, file_digest, resolve_folders, source_from
from .console import show_progress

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
    as_analysed = options.model is None
    if result:
        _as_analysed(options, result)
    elif options.model is None:
        raise InputError("pass --model, or give a RESULT in place of the SOURCE")

    source = source_from(options.source, options, World(), sound_part=True)
    resolve_folders(options, [source])
    model = load_model(options.model)
    analyzer = Analyzer(model, choose_dark(options, [source], model.dark))
    with claimed_output(options, World(), [source], more_inputs=[result.path] if result else []) as output:
        if result:
            chosen = _chosen_rows(options, result)
            shots = {
                title: _in_result(shot, analyzer, result, chosen[title])
                if as_analysed
                else Shown(shot, analyzer)
                for title, shot in _by_row(source, result, chosen).items()
            }
            for title, shown in shots.items():
                if result["frame_checksum"][chosen[title]] not in (-1, shown.shot.frame_checksum):
                    raise InputError(
                        f"{source.name} no longer has the frame that made {title} of {result.path}"
                    )
        elif options.index or options.timestamp:
            wanted = {f"timestamp {time}": (time, 0) for time in options.timestamp or ()}
            found = _by_timestamp(source, wanted) if wanted else _by_index(source, options.index)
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
                for row, (title, shot) in zip(ranked, _by_index(source, ranked).items())
            }
        figure = draw_shots(shots)
        if source.simulated:
            figure.suptitle(SIMULATED_NOTE)
        with output.draft() as draft:
            figure.savefig(draft, format=options.output.suffix[1:].lower(), dpi=90)
        print(f"Wrote {output.path}: {', '.join(shots)}.")


def _as_analysed(options: Namespace, result: Result) -> None:
    about = result.about
    options.source = anchored(about["source"], Path(about["working_folder"]))
    options.use = [*about["settings"]["use"].items(), *options.use]
    options.dark = options.dark or (Path(about["dark_path"]) if about["dark_path"] else None)
    if options.model is None:
        options.model = Path(about["model_path"])
        if not options.model.is_file() or file_digest(options.model) != about["model_sha256"]:
            raise InputError(f"{options.model} is no longer the model that made {result.path}; pass --model")


def _in_result(shot: Shot, analyzer: Analyzer, result: Result, row: int) -> Shown:
    """With the model that made this row."""
    segment = result.segment_of(row)
    if segment is None or segment["outcome"] == FITS:
        return Shown(shot, analyzer, Status(result["status"][row]))
    if "model" in segment:
        analyzer = Analyzer(result.adapted_model(segment["model"]), analyzer.dark)
    return Shown(shot, analyzer, Status(result["status"][row]), f"{segment['outcome']}: {explain(segment)}")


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


def _by_row(source: Source, result: Result, rows: dict[str, int]) -> dict[str, Shot]:
    times = result["timestamp"]
    return _by_timestamp(
        source,
        {title: (int(times[row]), row - int(times.searchsorted(times[row]))) for title, row in rows.items()},
    )


def _by_index(source: Source, indexes: list[int]) -> dict[str, Shot]:
    numbers, ordered = count(), sorted(set(indexes))
    found = dict(zip(ordered, islice(source.shots(lambda *_: next(numbers) in ordered), len(ordered))))
    if len(found) < len(ordered):
        raise InputError(f"--index is {ordered[-1]}, but {source.name} has no such event; they count from 0")
    return {f"event {index}": found[index] for index in indexes}


def _by_timestamp(source: Source, wanted: dict[str, tuple[int, int]]) -> dict[str, Shot]:
    """Each is a timestamp, and which of the events that have it."""
    times = {time for time, _ in wanted.values()}
    found: dict[tuple[int, int], Shot] = {}
    for shot in source.shots(lambda _, time: time in times):
        key = shot.timestamp, sum(time == shot.timestamp for time, _ in found)
        found[key] = shot if key in wanted.values() else replace(shot, image=None)
        if found.keys() >= set(wanted.values()):
            return {title: found[key] for title, key in wanted.items()}
    missing = next(time for time, which in wanted.values() if (time, which) not in found)
    raise InputError(f"{source.name} has no event with the timestamp {missing}")
