"""What the commands that train share."""

from __future__ import annotations

import os
from argparse import Namespace
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..core.formatting import format_values
from ..core.progress import Progress
from ..imaging.dark import Dark
from ..methods.common.interface import Model
from ..methods.common.sample import Sample, by_reason, collect, merge
from ..methods.common.settings import TrainSettings
from ..parallel.devices import choose_device, claim
from ..parallel.loop import over_all_shots
from ..parallel.world import World
from ..sources.source import Source
from ..views.self_tests import summary_line
from .common import SIMULATED_NOTE


def given_settings(options: Namespace) -> dict[str, Any]:
    given = {field.name: getattr(options, field.name, None) for field in fields(TrainSettings)}
    return {name: tuple(v) if isinstance(v, list) else v for name, v in given.items() if v is not None}


def settings_from(options: Namespace) -> TrainSettings:
    return TrainSettings(**given_settings(options))


def training_device(wanted: str, kind: str) -> torch.device:
    """Only the paper's network gains from a GPU, or from more threads than one."""
    device = choose_device(wanted if kind == "paper" else "cpu", node_rank=0)
    claim(device)
    if kind == "paper":
        torch.set_num_threads(len(os.sched_getaffinity(0)))
    return device


def read_sample(
    source: Source, world: World, dark: Dark | None, squares: bool, bunches: int | None, progress: Progress
) -> Sample:
    reading = partial(collect, dark=dark, squares=squares, bunches=bunches)
    return merge(over_all_shots(source, world, reading, f"reading {source.name}", progress))


def describe_model(model: Model, path: Path, seconds: float) -> str:
    info = model.info
    lines = [
        f"Wrote {path} in {seconds:.0f} s.",
        *([info["mode_reason"]] if "adapted" not in info else []),
        *_origin(info),
        f"Time axis: {model.time_fs[0]:.1f} to {model.time_fs[-1]:.1f} fs in steps of "
        f"{model.template.step_fs:.3g} fs.",
        *model.describe(),
    ]
    if floor_uj := info["noise_floor_uj"]:
        lines.append(f"Noise floor, from held-out lasing-off shots: {format_values(floor_uj)} uJ rms.")
    elif _from_lasing(info):
        lines.append("With no lasing-off shots of this bunch, there is no U-Net and no measured noise floor.")
    else:
        lines.append(
            "Too few shots to hold any out: the U-Net is untrained, and the noise floor is not measured."
        )
    lines.append(summary_line(info["evidence"], model.method))
    return "\n".join(lines + [SIMULATED_NOTE] * info["simulated"])


def _from_lasing(info: dict[str, Any]) -> bool:
    """Whether the model knows its bunch from lasing shots alone."""
    return info.get("zero_level") == "gas monitor"


def _origin(info: dict[str, Any]) -> list[str]:
    shots = f"Lasing-off shots: {info['training_shots']} for training, {info['validation_shots']} held out."
    if _from_lasing(info):
        shots = f"The bunch is learned from {info['training_shots']} lasing shots."
    if "adapted" in info:
        return [f"Learned the {info['adapted']} again.", shots]
    return [f"{shots} Left out: {by_reason(info['left_out'])}."]
