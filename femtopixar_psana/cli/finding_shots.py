"""Finds given shots in a source, to draw them."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

from ..analysis.analyzer import Analyzer
from ..analysis.segments import FITS, explain
from ..core.errors import InputError
from ..core.shot import Shot
from ..core.status import Status
from ..files.loading import Result
from ..files.model import load_model
from ..parallel.world import World
from ..sources.address import anchored
from ..sources.source import Source
from ..views.shot_picture import Shown
from .common import choose_dark, file_digest, resolve_folders, source_from


def as_analysed(options: Namespace, result: Result) -> None:
    """Fill in the source, model, dark and `--use` that made the result."""
    about = result.about
    options.source = anchored(about["source"], Path(about["working_folder"]))
    options.use = [*about["settings"]["use"].items(), *options.use]
    options.dark = options.dark or (Path(about["dark_path"]) if about["dark_path"] else None)
    if options.model is None:
        options.model = Path(about["model_path"])
        if not options.model.is_file() or file_digest(options.model) != about["model_sha256"]:
            raise InputError(
                f"{options.model} is no longer the model that made {result.path}; give `show` a --model"
            )


def opened(options: Namespace) -> tuple[Source, Analyzer]:
    source = source_from(options.source, options, World(), sound_part=True)
    resolve_folders(options, [source])
    model = load_model(options.model)
    return source, Analyzer(model, choose_dark(options, [source], model.dark))


def shown_rows(
    source: Source, analyzer: Analyzer, result: Result, rows: Mapping[str, int], own_model: bool = True
) -> dict[str, Shown]:
    """By their titles. With `own_model`, each comes with the model that made its row."""
    shots = _by_row(source, result, rows)
    for title, shot in shots.items():
        if result["frame_checksum"][rows[title]] not in (-1, shot.frame_checksum):
            raise InputError(
                f"{source.name} no longer has the frame that made row {rows[title]} of {result.path}"
            )
    return {
        title: _in_result(shot, analyzer, result, rows[title]) if own_model else Shown(shot, analyzer)
        for title, shot in shots.items()
    }


def by_index(source: Source, indexes: list[int]) -> dict[str, Shot]:
    numbers, ordered = count(), sorted(set(indexes))
    found = dict(zip(ordered, islice(source.shots(lambda *_: next(numbers) in ordered), len(ordered))))
    if len(found) < len(ordered):
        raise InputError(f"--index is {ordered[-1]}, but {source.name} has no such event; they count from 0")
    return {f"event {index}": found[index] for index in indexes}


def by_timestamp(source: Source, wanted: dict[str, tuple[int, int]]) -> dict[str, Shot]:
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


def _by_row(source: Source, result: Result, rows: Mapping[str, int]) -> dict[str, Shot]:
    times = result["timestamp"]
    return by_timestamp(
        source,
        {title: (int(times[row]), row - int(times.searchsorted(times[row]))) for title, row in rows.items()},
    )


def _in_result(shot: Shot, analyzer: Analyzer, result: Result, row: int) -> Shown:
    """With the model that made this row."""
    segment = result.segment_of(row)
    if segment is None or segment["outcome"] == FITS:
        return Shown(shot, analyzer, Status(result["status"][row]))
    if "model" in segment:
        analyzer = Analyzer(result.adapted_model(segment["model"]), analyzer.dark)
    return Shown(shot, analyzer, Status(result["status"][row]), f"{segment['outcome']}: {explain(segment)}")
