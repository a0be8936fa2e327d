"""`femtopixar analyze`."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..analysis.analyzer import Analyzer
from ..analysis.records import Records, record_dtype, rows_dtype
from ..analysis.segments import summarise
from ..analysis.whole_run import JudgedRun, judge_run
from ..analysis.workspace import Deal
from ..core.errors import InputError
from ..core.formatting import format_duration
from ..core.head import HEAD
from ..core.shot import Shot
from ..core.status import ADVICE, WITHOUT_BUNCH, Status
from ..files.adaptations import FolderWorkspace
from ..files.loading import load
from ..files.model import load_model
from ..files.output import Output, work_folder
from ..files.parts import Part, earlier_parts, in_time_order, read_parts, write_part
from ..files.result import Tally, describe_steps, write_result
from ..imaging.dark import Dark
from ..methods.common.interface import Model
from ..parallel.devices import choose_device, claim
from ..parallel.loop import over_shots
from ..parallel.world import AgreedError, World
from ..sources.layout import BEAM_REMEDY
from ..sources.source import Source
from ..views.verdict import judge
from .common import (
    SIMULATED_NOTE,
    choose_dark,
    claimed_output,
    file_digest,
    is_done,
    job_mark,
    job_name,
    resolve_folders,
    source_from,
)
from .console import note
from .counters import Counters

ADVICE_FROM_SHARE = 0.02
LISTED_SEGMENTS = 12
OF_READING = "source", "working_folder", "dark_path", "dark_source", "dark_sha256"


class Incomplete(AgreedError):
    """The run was not read to its end. What could be read is at `path`."""

    def __init__(self, fault: str, path: Path) -> None:
        super().__init__(f"{fault}. The events that could be read are in {path}")
        self.path = path


def run(options: Namespace, world: World) -> None:
    analyze(options, world)


def analyze(options: Namespace, world: World, as_step: bool = False) -> None:
    """`as_step` of `process`, it keeps a result that the same job has made, and leaves out the verdict."""
    device = world.together(lambda: choose_device(options.device, world.node_rank))
    source = source_from(options.source, options, world, sound_part=True, without_pixels=True)
    if options.dark and source.earlier:
        raise AgreedError(f"{source.name} is a result, whose dark was subtracted; --dark needs the run")
    world.together(lambda: resolve_folders(options, [source]))
    model = world.together(lambda: load_model(options.model))
    dark = world.from_root(lambda: choose_dark(options, [source], model.dark))
    about = (
        world.on_root(lambda: _provenance(options, source, model, dark if source.needs_dark else None)) or {}
    )
    job = world.on_root(lambda: job_name(options, [source], dark, about["model_sha256"]))
    is_kept = partial(is_done, job=job, about=lambda path: load(path).about)
    if as_step and world.from_root(lambda: is_kept(options.output)):
        return
    about |= job_mark(job if as_step else None)
    if as_step and source.fault and world.from_root(lambda: is_kept(_incomplete(options.output))):
        raise Incomplete(source.fault, _incomplete(options.output))
    # A stream's ranks each keep a running test. Any other source is judged once it has been read.
    dtype = rows_dtype(model) if source.live else record_dtype(model)
    counters, earlier = Counters(options.counters), []

    def take_up(output: Output) -> np.ndarray:
        if source.fault:
            output.check(_incomplete(output.path))
        earlier.extend(earlier_parts(output.folder, dtype, source.repeated))
        done = np.sort(np.concatenate([np.empty(0, np.int64), *(part.serials for part in earlier)]))
        if len(done):
            note(f"Going on from the {len(done)} shots of an earlier job.")
        if device.type == "cpu" and not source.earlier and (seconds := model.cpu_seconds_per_shot()):
            whole = (
                f"the job about {format_duration(seconds * (source.count - len(done)) / source.workers)}"
                if source.count
                else ""
            )
            note(f"On this CPU a shot takes about {format_duration(seconds)}{whole and ', and '}{whole}.")
        return done

    def work(shots: Iterator[Shot]) -> tuple[Path, str]:
        claim(device)  # only here, so that ranks without events take no GPU memory
        analyzer = Analyzer(model, dark, device)
        analysed = analyzer.batches if source.live else analyzer.records
        return write_part(work_folder(options.output), shots, analyzer.sliced, analysed), device.type

    with claimed_output(options, world, [source], job) as output:
        done = world.from_root(lambda: take_up(output))
        began = time.perf_counter()
        outcomes, fault = over_shots(source, world, work, "analysing", counters, done)
        steps = max(world.share(source.steps), key=len)  # a stream's ranks may stop at different steps

        def judged(records: Records, deal: Deal) -> JudgedRun:
            if source.live:
                return JudgedRun(records)
            return judge_run(records, model, options.frozen, FolderWorkspace(output.folder), deal)

        def finish(deal: Deal) -> None:
            parts = earlier + read_parts((path for path, _ in outcomes), dtype)
            _require_rows(parts, source, fault)
            whole = judged(read := in_time_order(parts, dtype), deal)
            about["steps"] = describe_steps(steps, whole.segments)
            about.update(ranks=world.size, devices=sorted({kind for _, kind in outcomes}), fault=fault or "")
            path = _incomplete(output.path) if fault else output.path
            with output.draft(path) as draft:
                tally = write_result(whole, read, model, about, draft, source.psana1)
                if problem := None if source.earlier else _never_fits(tally, source, dark):
                    output.discard()
                    raise InputError(problem)
            total = sum(tally.statuses.values())
            rate = (total - len(done)) / (time.perf_counter() - began)
            print(_summary(tally, whole, path, rate, source.simulated, model.info))
            if not as_step:
                print(judge(load(path)).plain())
            counters.post({"shots": total, "shots kept": tally.statuses[Status.OK]})

        world.led(finish, counters)
    if fault:
        raise Incomplete(fault, _incomplete(options.output))


def _incomplete(path: Path) -> Path:
    return path.with_name(f"{path.name}.incomplete")


def _require_rows(parts: list[Part], source: Source, fault: str | None) -> None:
    rows = sum(len(part.places) for part in parts)
    if not fault and rows < (source.count or 0):
        raise InputError(
            f"{rows} rows reached the disk for {source.count} events; run the same command again"
        )


def _never_fits(tally: Tally, source: Source, dark: Dark | None) -> str | None:
    """Faults of the whole run that show only shot by shot. Shots are checked in the order of `Status`."""
    furthest = None if Status.OK in tally.statuses else max(tally.statuses, default=None)
    if dark and furthest == Status.DARK_MISMATCH:
        return (
            f"the dark ({dark.counts.shape[0]} x {dark.counts.shape[1]} pixels) covers no frame of "
            f"{source.name}; make one for this camera region, and pass it with --dark"
        )
    if furthest == Status.TRANSPOSED and len(tally.statuses.keys() - WITHOUT_BUNCH) == 1:
        return f"in {source.name}, {ADVICE[Status.TRANSPOSED]}"
    if source.psana1 and furthest == Status.NO_BEAM_DATA:  # psana1 cannot tell this up front
        return f"no event of {source.name} that has a frame has EBeam data; {BEAM_REMEDY}"
    return None


def _provenance(options: Namespace, source: Source, model: Model, dark: Dark | None) -> dict[str, Any]:
    about: dict[str, Any] = {
        "source": source.name,
        "working_folder": str(Path.cwd()),
        "runs": list(source.runs),
        "simulated": int(source.simulated),
        "calibration": source.read_from,
        HEAD: source.head,
        "settings": {"max_shots": options.max_shots, "use": dict(options.use), "frozen": options.frozen},
        "method": model.method,
        "scaled_to_gas_monitor": int(model.info["settings"]["scale_to_gem"]),
        "model_path": str(options.model.resolve()),
        "model_sha256": file_digest(options.model),
        "model": model.info,
        "dark_path": str(options.dark.resolve()) if options.dark else "",
        "dark_source": dark.source if dark else "",
        "dark_sha256": dark.sha256 if dark else "",
    }
    if earlier := source.earlier:  # the frames are still those of the first source, as they were read then
        about |= {name: earlier[name] for name in OF_READING} | {
            "slices_from": str(source.files[0].resolve())
        }
        about["settings"] = about["settings"] | {"use": earlier["settings"]["use"] | dict(options.use)}
    return about


def _summary(
    tally: Tally, whole: JudgedRun, path: Path, rate: float, simulated: bool, model_info: dict[str, Any]
) -> str:
    total = sum(tally.statuses.values())
    lines = [
        f"Wrote {path}: kept {tally.statuses[Status.OK]} of {total} shots, "
        f"at {rate:.{0 if rate > 10 else 2}f} shots/s."
    ]
    for status, count in tally.statuses.most_common():
        if status != Status.OK:
            advice = f": {ADVICE[status]}" if count >= ADVICE_FROM_SHARE * total else ""
            lines.append(f"{count:>9} {status.label}{advice}")
    lines += summarise(whole.segments, LISTED_SEGMENTS)
    if tally.repeated_timestamps:
        lines.append(f"{tally.repeated_timestamps} rows repeat an earlier row's timestamp.")
    if simulated:
        lines.append(SIMULATED_NOTE)
    elif model_info.get("simulated"):
        lines.append("The model was trained on simulated data.")
    return "\n".join(lines)
