"""The quicker way for shots that come one at a time, as a producer's do."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from ..core.replay import Arrays, Replay
from ..imaging.moments import SliceBatch, packed_slices
from ..methods.common.interface import Model
from ..methods.common.sample import Reduced, places_of
from ..methods.common.twins import TwinModel, apart

FROM_SHOT = 4  # recording costs as much as some thirty shots
WIDTH_STEP = 128  # columns; each width has a recording of its own


class SingleShots:
    """`measure` is that of the model's worker on the CPU. It takes slice moments and places."""

    def __init__(self, model: Model, measure: Callable[[Tensor, Tensor], Mapping[str, Tensor]]) -> None:
        self._model, self._measure, self._count = model, measure, 0
        self._replays: dict[int, Replay] = {}

    def __call__(self, shot: Reduced) -> Arrays | None:
        """None until enough have come."""
        self._count += 1
        if self._count < FROM_SHOT:
            return None
        model = self._model
        bunches = (
            [own for (own,) in apart([shot], model.by_energy)] if isinstance(model, TwinModel) else [shot]
        )
        given = (
            packed_slices([own.slices for own in bunches], WIDTH_STEP),
            places_of(bunches, torch.device("cpu")).numpy(),
        )
        if (width := given[0].shape[2]) not in self._replays:
            self._replays[width] = Replay(self._measured, list(map(torch.from_numpy, given)))
        return self._replays[width](*given)

    def _measured(self, packed: Tensor, places: Tensor) -> Mapping[str, Tensor]:
        model, shape = self._model, self._model.moments_shape
        template = model.parts[0].template if isinstance(model, TwinModel) else model.template
        moments = SliceBatch.unpacked(packed).on_axis(template.time_fs)
        return self._measure(moments.view(1, *shape), places.view(1, *shape[:-1]))
