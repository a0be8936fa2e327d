"""`femtopixar analyze`."""

from __future__ import annotations

import hashlib
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..analyzer import Analyzer
from ..columns import row_dtype
from ..errors import InputError
from ..files.model import load_model
from ..files.output import work_folder
from ..files.result import Tally, merge_parts, write_part
from ..imaging.dark import Dark
from ..method.model import Model
from ..parallel.devices import choose_device, claim
from ..parallel.loop import over_shots
from ..parallel.world import World
from ..shot import Shot
from ..sources.opening import open_source
from ..sources.source import Request, Source
from ..status import ADVICE, Status
from .common import SIMULATED_NOTE, claimed_output, dark_for
from .console import show_progress

ADVICE_FROM_SHARE = 0.02


def run(options: Namespace, world: World) -> None:
    model = world.together(lambda: load_model(options.model))
    device = world.together(lambda: choose_device(options.device, world.node_rank))
    source = open_source(options.source, world, Request(options.max_shots, use=dict(options.use)))
    dark = world.together(lambda: dark_for(options, [source], model.dark))

    def work(shots: Iterator[Shot]) -> tuple[Path, str]:
        claim(device)  # only here, so that ranks without events take no GPU memory
        part = work_folder(options.output) / f"rank{world.rank}.work"
        return write_part(part, Analyzer(model, dark, device).batches(shots)), device.type

    with claimed_output(options, world, [source]) as output:
        began = time.perf_counter()
        outcomes = over_shots(source, world, work, "analysing", show_progress)

        def finish() -> None:
            about = _provenance(options, source, model, dark if source.needs_dark else None)
            about |= {"ranks": world.size, "devices": sorted({kind for _, kind in outcomes})}
            dtype = row_dtype(model.prior.pulses, len(model.time_fs))
            tally = merge_parts([part for part, _ in outcomes], dtype, model.time_fs, about, output.draft)
            if dark and _dark_never_fits(tally):
                raise InputError(
                    f"the dark ({dark.counts.shape[0]} x {dark.counts.shape[1]} pixels) covers no frame of "
                    f"{source.name}; make one for this camera region, and pass it with --dark"
                )
            output.finish()
            print(_summary(tally, output.path, time.perf_counter() - began, source.simulated, about["model"]))

        world.on_root(finish)


def _dark_never_fits(tally: Tally) -> bool:
    """The dark is tried after the checks that come before it in `Status`, and before all others."""
    return max(tally.statuses, default=None) == Status.DARK_MISMATCH and Status.OK not in tally.statuses


def _provenance(options: Namespace, source: Source, model: Model, dark: Dark | None) -> dict[str, Any]:
    return {
        "source": source.name,
        "simulated": int(source.simulated),
        "calibration": source.read_from,
        "settings": {"max_shots": options.max_shots, "use": dict(options.use)},
        "model_path": str(options.model.resolve()),
        "model_sha256": hashlib.sha256(options.model.read_bytes()).hexdigest(),
        "model": model.info,
        "dark_source": dark.source if dark else "",
        "dark_sha256": hashlib.sha256(dark.counts.tobytes()).hexdigest() if dark else "",
    }


def _summary(tally: Tally, path: Path, seconds: float, simulated: bool, model_info: dict[str, Any]) -> str:
    total = sum(tally.statuses.values())
    lines = [
        f"Wrote {path}: kept {tally.statuses[Status.OK]} of {total} shots, at {total / seconds:.0f} shots/s."
    ]
    for status, count in tally.statuses.most_common():
        if status != Status.OK:
            advice = f": {ADVICE[status]}" if count >= ADVICE_FROM_SHARE * total else ""
            lines.append(f"{count:>9} {status.label}{advice}")
    if tally.repeated_timestamps:
        lines.append(f"{tally.repeated_timestamps} rows repeat an earlier row's timestamp.")
    if simulated:
        lines.append(SIMULATED_NOTE)
    elif model_info.get("simulated"):
        lines.append("The model was trained on simulated data.")
    return "\n".join(lines)
