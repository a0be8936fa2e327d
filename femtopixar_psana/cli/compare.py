"""`femtopixar compare`."""

from __future__ import annotations

import csv
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from ..analysis.analyzer import Analyzer
from ..core.errors import InputError
from ..core.formatting import format_duration
from ..core.job import Job
from ..core.shot import Shot
from ..files.model import load_model
from ..files.output import Output
from ..methods.common.interface import Model
from ..methods.common.sample import collect
from ..methods.common.settings import TEST_SHOTS, TrainSettings
from ..methods.dispatch import bunches_to_find, train_model
from ..parallel.devices import choose_device
from ..parallel.world import World
from ..sources.source import Source
from ..views.comparison import figures
from ..views.comparison.lasing import LasingRun, measure_lasing
from ..views.comparison.residuals import Residuals, measure_residuals
from ..views.comparison.table import HEADER, table_lines
from .common import SIMULATED_NOTE, choose_dark, resolve_folders, source_from
from .console import note, show_progress
from .learning import given_settings, training_device

PICTURES = "gas_monitor.png", "pulses.png", "arrival_times.png", "residuals.png", "mask_sizes.png"
TEST_SHARE = 0.1


def run(options: Namespace, world: World) -> None:
    world.on_root(lambda: _compare(options))


def _compare(options: Namespace) -> None:
    def opened(text: str) -> Source:
        return source_from(text, options, World())

    off, lasing, test = opened(options.source), opened(options.lasing), options.test and opened(options.test)
    sources = [off, lasing, *filter(None, [test])]
    resolve_folders(options, sources)
    models = _given_models(options, off)
    kinds = [kind for kind in dict.fromkeys(options.methods) if kind not in models]
    settings = {
        kind: TrainSettings.for_kind(kind, **given_settings(options))
        for kind in (*kinds, options.mask_method)
    }
    dark = choose_dark(options, sources, next((model.dark for model in models.values()), None))
    device = choose_device(options.device, node_rank=0)
    inputs = [
        *options.models,
        *filter(None, [options.dark]),
        *(path for source in sources for path in source.files),
    ]
    with Output(options.output / "table.csv", options.overwrite, inputs) as table:
        for name in PICTURES:
            table.check(options.output / name)
        stream = _shots(off)
        squares = "paper" in kinds or bool(options.mask_px and options.mask_method == "paper")
        held = options.test_shots or (
            TEST_SHOTS if test or not off.count else min(TEST_SHOTS, int(TEST_SHARE * off.count))
        )
        unseen = list(islice(test.all_shots() if test else stream, held))
        off_sample = collect(stream, dark, squares, options.bunches)
        lasing_sample = collect(
            _shots(lasing), dark, squares, bunches_to_find(settings[options.mask_method], off_sample)
        )

        def trained(chosen: TrainSettings) -> Model:
            note(f"Training a {chosen.kind} model.")
            job = Job(show_progress, note, device=training_device(options.device, chosen.kind))
            return replace(train_model(off_sample, lasing_sample, chosen, None, job), dark=dark)

        def on_lasing(model: Model) -> LasingRun:
            if device.type == "cpu" and (seconds := model.cpu_seconds_per_shot()):
                note(f"On this CPU the {model.method} model takes about {format_duration(seconds)} a shot.")
            return measure_lasing(
                Analyzer(model, dark, device, running_test=False), _shots(opened(options.lasing)), lasing.head
            )

        models |= {kind: trained(settings[kind]) for kind in kinds}
        runs = {name: on_lasing(model) for name, model in models.items()}
        residuals = {
            name: measure_residuals(
                Analyzer(model, dark, device, running_test=False),
                show_progress(unseen, f"{name}, lasing off", "shot", len(unseen)),
                options.seed or 0,
            )
            for name, model in models.items()
        }
        by_mask, scales = {}, [shot.slices.fs_per_px for shot in off_sample.shots]
        for px in options.mask_px if scales else ():
            try:
                model = trained(replace(settings[options.mask_method], mask_fs=px * float(np.median(scales))))
                by_mask[f"{options.mask_method}, {px} px"] = on_lasing(model)
            except InputError as error:
                note(f"Left out masks of {px} px: {error}")

        _write(table, runs, residuals, by_mask, any(source.simulated for source in sources))


def _shots(source: Source) -> Iterator[Shot]:
    return iter(show_progress(source.all_shots(), f"reading {source.name}", "shot", source.count))


def _write(
    table: Output,
    runs: dict[str, LasingRun],
    residuals: dict[str, Residuals],
    by_mask: dict[str, LasingRun],
    simulated: bool,
) -> None:
    drawn = [
        *(draw(runs) for draw in (figures.gas_monitor_figure, figures.pulses_figure, figures.arrival_figure)),
        figures.residuals_figure(residuals),
        *([figures.mask_size_figure(by_mask)] if by_mask else []),
    ]
    for name, figure in zip(PICTURES, drawn):
        if simulated:
            figure.suptitle(SIMULATED_NOTE)
        with table.draft(table.path.with_name(name)) as draft:
            figure.savefig(draft, format="png", dpi=100)
    lines = [("data", "all", "simulated", float(simulated), "1"), *table_lines(runs, residuals, by_mask)]
    with table.draft() as draft, draft.open("w", newline="") as file:
        csv.writer(file).writerows([HEADER, *lines])
    print(f"Wrote {len(drawn)} figures and {table.path}. Against the gas monitor:")
    for benchmark, name, quantity, value, _ in lines:
        if (benchmark, quantity) == ("gas_monitor", "r"):
            print(f"{name:>14}  r = {value:.3f}")
    if simulated:
        print(SIMULATED_NOTE)


def _given_models(options: Namespace, off: Source) -> dict[str, Model]:
    models: dict[str, Model] = {}
    for path in options.models:
        model = load_model(path)
        if not options.test and {file.name for file in off.files} & set(model.info.get("source_files", ())):
            raise InputError(
                f"{path} was trained on {off.name}; name lasing-off shots that it has not seen with --test"
            )
        models[f"{model.method} {len(models) + 1}" if model.method in models else model.method] = model
    return models
