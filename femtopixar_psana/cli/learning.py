"""What `train` and `retarget` share."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from ..imaging.dark import Dark
from ..method.model import Model
from ..method.selection import Sample, by_reason, collect, merge
from ..method.settings import TrainSettings
from ..parallel.loop import over_shots
from ..parallel.world import World
from ..pulses.prior import FWHM_PER_SIGMA
from ..sources.source import Source
from .common import SIMULATED_NOTE
from .console import show_progress


def settings_from(options: Namespace, **defaults: Any) -> TrainSettings:
    given = {field.name: getattr(options, field.name, None) for field in fields(TrainSettings)}
    chosen: dict[str, Any] = {
        name: tuple(v) if isinstance(v, list) else v for name, v in given.items() if v is not None
    }
    return TrainSettings(**defaults | chosen)


def read_sample(source: Source, world: World, dark: Dark | None) -> Sample:
    return merge(
        over_shots(source, world, partial(collect, dark=dark), f"reading {source.name}", show_progress)
    )


def describe_model(model: Model, path: Path, seconds: float) -> str:
    info, prior, step_fs = model.info, model.prior, model.inpainter.template.step_fs
    lines = [
        f"Wrote {path} in {seconds:.0f} s.",
        f"Lasing-off shots: {info['training_shots']} for training, {info['validation_shots']} held out. "
        f"Left out: {by_reason(info['left_out'])}.",
        f"Time axis: {model.time_fs[0]:.1f} to {model.time_fs[-1]:.1f} fs in steps of {step_fs:.3g} fs.",
        f"Masks: {prior.mask_bins * step_fs:.1f} fs wide, centred from {prior.window_fs[0]:.1f} "
        f"to {prior.window_fs[1]:.1f} fs.",
    ]
    if prior.learned:
        widths_fs = FWHM_PER_SIGMA * prior.log_sigma.exp()
        lines.append(
            f"Pulses: at {_listed(prior.time_fs.tolist())} fs, {_listed(widths_fs.tolist())} fs FWHM."
        )
    else:
        lines.append(
            "Pulses: not learned. With --lasing, errors are smaller and weak pulses keep their labels."
        )
    if info["noise_floor_uj"]:
        lines.append(
            f"Noise floor, held out and with the search running: {_listed(info['noise_floor_uj'])} uJ rms."
        )
    else:
        lines.append(
            "Too few shots to hold any out: the U-Net is untrained, and the noise floor is not measured."
        )
    return "\n".join(lines + [SIMULATED_NOTE] * info["simulated"])


def _listed(values: Iterable[float]) -> str:
    return " and ".join(f"{value:.1f}" for value in values)
