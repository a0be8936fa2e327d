"""Twin bunches are learned one by one, but the gas monitor sees them all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from ...common.sample import Reduced, moments_of, places_of
from ...common.twins import TwinModel, with_parts
from ..posterior import BATCH_SHOTS
from .levels import ENDS
from .model import WholeBunchModel
from .training import CPU, adapt_whole_bunch, lases, with_law


def adapt_twins(model: TwinModel, moments: Tensor, places: Tensor, gem_uj: Tensor) -> TwinModel:
    """For (shots, bunches, ...) of what was read. A bunch that does not lase stays as it is."""
    parts = list(cast("Sequence[WholeBunchModel]", model.parts))
    lit = [n for n, part in enumerate(parts) if lases(part, moments[:, n])] or [0]
    for n in lit:
        parts[n] = adapt_whole_bunch(parts[n], moments[:, n], places[:, n], torch.nan * gem_uj)
    adapted = _by_monitor(with_parts(model, parts), moments, places, gem_uj)
    return replace(adapted, info=adapted.info | {"adapted": parts[lit[0]].info["adapted"]})


def with_shared_monitor(model: TwinModel, lasing: Sequence[Sequence[Reduced]]) -> TwinModel:
    """`lasing` are the shots of each bunch."""
    if not (lasing and model.can_adapt):
        return model
    moments = torch.stack([moments_of(shots, model.parts[0].time_fs) for shots in lasing], dim=1)
    places = torch.stack([places_of(shots, CPU) for shots in lasing], dim=1)
    return _by_monitor(model, moments, places, places.new_tensor([shot.gem_uj for shot in lasing[0]]))


def _by_monitor(model: TwinModel, moments: Tensor, places: Tensor, gem_uj: Tensor) -> TwinModel:
    """A bunch with only its ends for a zero level takes what the monitor sees beyond the other bunches."""
    parts = cast("Sequence[WholeBunchModel]", model.parts)
    wanting = [n for n, part in enumerate(parts) if part.info.get("zero_level") == ENDS]
    if not (wanting and gem_uj.isfinite().any()):
        return model
    worker, revised = model.worker(CPU), list(parts)
    found = list(map(worker.measure, moments.split(BATCH_SHOTS), places.split(BATCH_SHOTS)))
    totals_uj = torch.cat(
        [torch.stack([p.columns["total_energy_uj"] for p in each.parts], dim=1) for each in found]
    )
    variances = totals_uj.new_tensor([part.info.get("zero_error_uj", 0.0) ** 2 for part in parts])
    for n in wanting:
        own_uj, others_uj = (
            gem_uj - totals_uj.sum(1) + totals_uj[:, n],
            (variances.sum() - variances[n]).sqrt(),
        )
        if lases(parts[n], moments[:, n]):
            revised[n] = with_law(parts[n], moments[:, n], places[:, n], own_uj, float(others_uj))
    return with_parts(model, revised)
