"""Takes a model of the default method, in any mode, to a lasing run that it no longer fits."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..core.errors import InputError
from ..core.progress import Progress, silent
from ..core.sampling import subsample
from ..core.tensors import one_thread
from .common.interface import Model
from .common.sample import Sample, by_reason, moments_of, places_of, without_copies
from .common.settings import TrainSettings
from .common.twins import TwinModel, apart
from .default import adaptation, calibration, candidates
from .default.evidence import with_new_evidence
from .default.model import FastModel
from .default.whole_bunch.model import WholeBunchModel
from .default.whole_bunch.training import CPU, adapt_whole_bunch
from .default.whole_bunch.twins import adapt_twins

CannotAdapt = candidates.CannotAdapt
FEWEST_TO_ADAPT, MOST_TO_ADAPT = calibration.FEWEST_READINGS, candidates.MOST_SHOTS


def retargetable(model: Model) -> Model:
    if not model.can_adapt:
        raise InputError(
            f"only a fast model learns where the pulses are, and this is a {model.method} one; train again"
        )
    return model


def retarget_model(model: Model, lasing: Sample, settings: TrainSettings, progress: Progress) -> Model:
    """`lasing` is collected with the model's number of bunches."""
    model, shots = retargetable(model), subsample(without_copies(lasing).shots, MOST_TO_ADAPT)
    if not shots:
        raise InputError(f"the lasing run has no usable shot (left out: {by_reason(lasing.left_out)})")
    given = (settings.pulses or model.pulses, settings.mask_fs, settings.window_fs)
    if not isinstance(model, FastModel) and given != (model.pulses, None, None):
        raise InputError("this model's mask covers the whole bunch; for short pulses, train again")
    gem_uj = torch.tensor([shot.gem_uj for shot in shots], dtype=torch.float64)
    if isinstance(model, TwinModel):
        bunches = apart(shots, model.by_energy)
        moments = torch.stack([moments_of(each, model.parts[0].time_fs) for each in bunches], dim=1)
        places = torch.stack([places_of(each, CPU) for each in bunches], dim=1)
    else:
        moments, places = moments_of(shots, model.time_fs), places_of(shots, CPU)
    return _adapted(model, moments, places, gem_uj, settings, progress)


def adapt_model(model: Model, moments: Tensor, places: Tensor, gem_uj: Tensor) -> Model:
    """For shots with these `Findings.slice_moments`, places and readings. Raises `CannotAdapt`."""
    with one_thread():  # so that the sums, and with them the model, are the same in every process
        return _adapted(retargetable(model), moments, places, gem_uj.double(), TrainSettings(), silent)


def describe_adaptation(model: Model) -> dict[str, Any]:
    """What an adapted model has learned, as JSON can hold it."""
    info = model.info
    about = {"learned": info["adapted"]} | {name: info[name] for name in ("noise_floor_uj", "evidence")}
    if not isinstance(model, FastModel):
        bunches = info.get("bunches", [info])
        return about | {name: [bunch[name] for bunch in bunches] for name in ("zero_level", "zero_error_uj")}
    return about | {
        "pulse_time_fs": model.pulse_time_fs,
        "pulse_fwhm_fs": model.pulse_fwhm_fs,
        "zero_from_gas_monitor": model.zero_from_gas_monitor,
    }


def _adapted(
    model: Model, moments: Tensor, places: Tensor, gem_uj: Tensor, settings: TrainSettings, progress: Progress
) -> Model:
    if isinstance(model, FastModel):
        adapted: Model = adaptation.adapt(model, moments, gem_uj, settings, progress)
    elif isinstance(model, TwinModel):
        adapted = adapt_twins(model, moments, places, gem_uj)
    else:
        assert isinstance(model, WholeBunchModel)
        adapted = adapt_whole_bunch(model, moments, places, gem_uj)
    return with_new_evidence(adapted, model, moments, places)
