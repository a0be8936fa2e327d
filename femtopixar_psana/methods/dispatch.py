"""Makes a model of any method and mode from lasing-off shots and, if there is one, a lasing run."""

from __future__ import annotations

from dataclasses import asdict, replace

import torch

from ..core.errors import InputError
from ..core.job import Job
from ..core.sampling import subsample
from ..imaging.slices import choose_time_axis
from .baselines.classical import train_classical
from .baselines.polynomial import train_polynomial
from .common.interface import Model
from .common.masks import check_masks
from .common.plain_readout import PlainModel
from .common.sample import Sample, without_copies
from .common.selection import MOST_TO_MODEL, LasingOff, choose_lasing_off
from .common.settings import TrainSettings
from .common.twins import apart, differ_in_energy, joined, with_bunches
from .default.calibration import TooFewPulses
from .default.choosing import Choice, choose_mode, mode_of
from .default.evidence import with_evidence
from .default.guess import without_lasing
from .default.model import FastModel
from .default.screening import mask_layout, pulse_scores
from .default.training import train_fast, train_on_lasing
from .default.whole_bunch.model import WholeBunchModel
from .default.whole_bunch.training import train_whole_bunch
from .default.whole_bunch.twins import with_shared_monitor
from .paper.training import train_paper


def check_start(settings: TrainSettings, start: Model | None) -> None:
    if start and not (settings.kind == "fast" and start.method == "fast"):
        raise InputError(
            f"--start takes a fast model to a fast model, not a {start.method} to a {settings.kind} one"
        )
    if start and settings.step_fs:
        raise InputError("--start keeps the earlier model's time step; leave out --step-fs")


def check_runs(settings: TrainSettings, off: bool, lasing: bool, start: bool) -> None:
    """Each says whether it is given."""
    if not (off or lasing):
        raise InputError("give a lasing-off SOURCE, or --lasing SOURCE, or best both")
    if not off and settings.kind != "fast":
        raise InputError(
            f"a {settings.kind} model needs lasing-off shots; only the default learns without them"
        )
    if not off and start:
        raise InputError(
            "to take a model to a lasing run alone, use `femtopixar retarget` in place of --start"
        )


def bunches_to_find(settings: TrainSettings, off: Sample | None) -> int | None:
    """On the lasing run's frames. Lasing smears bunches into each other, so they are counted without it."""
    return settings.bunches or (off.bunches if off and off.shots else None)


def train_model(
    off: Sample | None, lasing: Sample | None, settings: TrainSettings, start: Model | None, job: Job
) -> Model:
    """`lasing` is collected with `bunches_to_find`."""
    check_start(settings, start)
    check_runs(settings, off is not None, lasing is not None, start is not None)
    off, lasing = (sample and without_copies(sample) for sample in (off, lasing))
    on_axis = replace(settings, step_fs=start.template.step_fs) if start else settings
    bunches = bunches_to_find(settings, off or lasing) or 1
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        if bunches > 1:
            model, choice = _of_twins(off, lasing, on_axis, bunches, job)
        elif off is None:
            assert lasing is not None
            model, choice = train_on_lasing(lasing, settings, job)
            model = with_evidence(model, [], [])
        else:
            model, choice = _of_one_bunch(off, lasing, on_axis, start, job)
    if start and (start.mode != model.mode or bunches > 1):
        job.notify("The earlier model lends only its dark and its time step to a model of this mode.")
    chosen = replace(choice.settings, step_fs=settings.step_fs, bunches=bunches)
    about = {"settings": asdict(chosen), "mode": model.mode, "mode_reason": choice.reason}
    return replace(model, info=model.info | about)


def _of_one_bunch(
    sample: Sample, lasing: Sample | None, settings: TrainSettings, start: Model | None, job: Job
) -> tuple[Model, Choice]:
    off = choose_lasing_off(sample, lasing, settings, pulse_scores)
    choice = choose_mode(settings, mode_of(off, lasing) if lasing else None)
    while True:
        try:
            model = _trained(off, lasing, choice.settings, start, job)
        except TooFewPulses:
            if settings.pulses or choice.settings.pulse_count == 1:
                raise
            choice = choice.with_fewer_pulses()
        else:
            model = with_evidence(model, [off.shots], [lasing.shots] if lasing else [])
            limit = {"resolution_limit_fs": model.template.resolution_limit_fs}
            return replace(model, info=model.info | limit), choice


def _trained(
    off: LasingOff, lasing: Sample | None, settings: TrainSettings, start: Model | None, job: Job
) -> Model:
    if settings.kind != "fast":
        return _plain(off, lasing, settings, job)
    if settings.whole_bunch:
        earlier = start.reference.inpainter if isinstance(start, WholeBunchModel) else None
        return train_whole_bunch(off, lasing, settings, earlier, job)
    return train_fast(off, lasing, settings, start if isinstance(start, FastModel) else None, job)


def _plain(off: LasingOff, lasing: Sample | None, settings: TrainSettings, job: Job) -> PlainModel:
    """The paper's network or a baseline, with the linear model that checks it."""
    linear = replace(
        TrainSettings.for_kind(
            "fast", pulses=settings.pulses, mask_fs=settings.mask_fs, window_fs=settings.window_fs
        ),
        max_rounds=0,
    )
    unmasked = settings.kind == "classical" and not settings.mask_fs
    with torch.random.fork_rng(devices=[]):
        if settings.whole_bunch or (unmasked and lasing is None):
            check: FastModel | WholeBunchModel = train_whole_bunch(
                off, lasing, linear, None, Job(job.progress)
            )
        else:
            check = train_fast(off, lasing, linear, None, Job(job.progress))
    if settings.kind == "polynomial":
        check_masks(check.template, settings)
        prior = (
            check.prior
            if isinstance(check, FastModel)
            else without_lasing(check.reference.inpainter.reference, settings)
        )
        model: PlainModel = train_polynomial(off, mask_layout(prior), settings, job)
    elif settings.kind == "classical":
        model = train_classical(off, lasing, settings, job)
    else:
        model = train_paper(off, settings, job)
    return replace(model, check=check)


def _of_twins(
    off: Sample | None, lasing: Sample | None, settings: TrainSettings, bunches: int, job: Job
) -> tuple[Model, Choice]:
    if (
        off is None
        or settings.kind == "paper"
        or (settings.pulses or bunches) != bunches
        or settings.whole_bunch is False
    ):
        raise InputError(
            f"the frames show {bunches} bunches. Each is one pulse with a mask over all of it, which takes a "
            "lasing-off run and any method but the paper's; --bunches 1 takes them as one"
        )
    why = "as given" if settings.bunches else "as most lasing-off frames show so many separate islands"
    off = with_bunches(off, bunches)
    if not off.shots:
        raise InputError(f"no lasing-off frame shows {bunches} bunches apart; check --bunches")
    shots = subsample(off.shots, MOST_TO_MODEL)
    by_energy = differ_in_energy(shots)
    axis = choose_time_axis(
        [each for shot in shots for each in shot.islands], settings.step_fs, settings.axis_fs
    )
    step_fs = float(axis[1] - axis[0])
    span_fs = float(axis[0] + step_fs / 4), float(axis[-1] - step_fs / 4)
    own = replace(settings, pulses=1, whole_bunch=True, bunches=1, step_fs=step_fs, axis_fs=span_fs)
    on = apart(with_bunches(lasing, bunches).shots, by_energy) if lasing else []
    if lasing and not on:
        raise InputError(f"no frame of the lasing run shows {bunches} bunches apart; use runs of one set-up")
    parts, quiet = [], []
    for number, bunch in enumerate(apart(off.shots, by_energy)):
        chosen = choose_lasing_off(Sample(bunch, off.left_out), None, own, pulse_scores)
        quiet.append(chosen.shots)
        # The monitor sees all the bunches' light.
        lit = Sample([replace(shot, gem_uj=torch.nan) for shot in on[number]]) if on else None
        parts.append(
            _trained(
                chosen, lit, own, None, replace(job, checkpoints=job.checkpoints.within(f"bunch{number}"))
            )
        )
    model = with_evidence(with_shared_monitor(joined(parts, shots, by_energy), on), quiet, on)
    limit = {"resolution_limit_fs": min(part.template.resolution_limit_fs for part in parts)}
    choice = Choice(replace(settings, pulses=bunches, whole_bunch=True), f"{bunches} bunches, {why}.")
    return replace(model, info=model.info | limit), choice
