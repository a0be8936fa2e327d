"""What every method offers to the event loop, the files and the plugins."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor

from ...core.formatting import format_values
from ...core.head import HEAD, UNKNOWN
from ...imaging.dark import Dark
from .mean_bunch import model_dataset, plot_model
from .sample import Reduced
from .template import Template

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import Dataset

PULSES, WHOLE_BUNCH, TWINS = "pulses", "whole bunch", "twin bunches"


@dataclass(frozen=True, eq=False)
class Findings:
    """A batch's result columns, flagged shots included, and what lies behind them.

    `mask` is (shots, bins). `moments` gives those of the shots and of their lasing-off references, each
    as (shots, 3, bins). `pictures` is the references of a method that draws its own, in a `Square`'s units.
    `scores` (shots, SCORE_COUNT) are as in `misfit.py`. `slice_moments` (shots, 3, bins) and `places_of`
    the shots are what a method that can adapt has read from the frames. Twin bunches have each one's
    findings in `parts`, and (shots, bunches, ...) of what was read.
    """

    columns: dict[str, Tensor]
    mask: Tensor
    moments: Callable[[], tuple[Tensor, Tensor]]
    scores: Tensor
    pictures: Tensor | None = None
    slice_moments: Tensor | None = None
    places: Tensor | None = None
    parts: Sequence[Findings] = ()


class Worker(Protocol):
    """A model on one device."""

    batch_shots: int

    def __call__(self, batch: Sequence[Reduced], masks_fs: Tensor | None = None) -> Findings:
        """`masks_fs` (shots, masks) are ascending centres that take the place of the search."""


class AdaptiveWorker(Worker, Protocol):
    """That of a model that `can_adapt`."""

    def measure(self, moments: Tensor, places: Tensor) -> Findings:
        """From the `slice_moments` and `places` of earlier findings."""


@dataclass(frozen=True, eq=False, repr=False)
class Model(ABC):
    """All that `analyze` needs to know about one set-up.

    `info` records how the model was made: settings, shot counts, losses and the noise floor.
    """

    mode: ClassVar[str] = PULSES
    needs_squares: ClassVar[bool] = False

    dark: Dark | None
    info: dict[str, Any]

    @property
    @abstractmethod
    def method(self) -> str: ...

    @property
    def awaits_lasing(self) -> bool:
        """Whether its scores object to any clear lasing, so that it is adapted to the run."""
        return False

    @property
    def can_adapt(self) -> bool:
        return False

    @property
    @abstractmethod
    def template(self) -> Template:
        """The mean lasing-off bunch."""

    @property
    @abstractmethod
    def pulses(self) -> int: ...

    @property
    @abstractmethod
    def mask_fs(self) -> float | None:
        """The width of a mask, if the method uses masks."""

    @abstractmethod
    def worker(self, device: torch.device) -> Worker: ...

    @abstractmethod
    def describe(self) -> list[str]:
        """Sentences on what is particular to this model."""

    @property
    def bunches(self) -> int:
        return 1

    @property
    def moments_shape(self) -> tuple[int, ...]:
        """Of one shot's `Findings.slice_moments`."""
        return 3, len(self.template.time_fs)

    @property
    def masks(self) -> int:
        return self.pulses

    @property
    def time_fs(self) -> np.ndarray:
        return self.template.time_fs.cpu().numpy()

    def cpu_seconds_per_shot(self) -> float | None:
        """Measured on the spot, by a method that is slow enough to warn of."""
        return None

    @property
    def head(self) -> str:
        """The end of `time_fs` that arrived first in the runs that it was trained on."""
        return self.info.get("read_from", {}).get(HEAD, UNKNOWN)

    @property
    def simulated(self) -> bool:
        return bool(self.info.get("simulated"))

    def to_xarray(self) -> Dataset:
        """The mean lasing-off bunch over `time_fs`, and what is known of each pulse."""
        return model_dataset(self)

    def plot(self, figure: Figure | None = None) -> Figure:
        """The mean lasing-off bunch. For a window on the screen, pass `matplotlib.pyplot.figure()`."""
        return plot_model(self, figure)

    def __repr__(self) -> str:
        floor_uj, time_fs = self.info.get("noise_floor_uj"), self.time_fs
        facts = [
            f"{self.method} method",
            f"{self.pulses} pulse{'s' * (self.pulses > 1)}" if self.mode == PULSES else self.mode,
            f"{len(time_fs)} bins from {time_fs[0]:.0f} to {time_fs[-1]:.0f} fs",
            *([f"noise floor {format_values(floor_uj)} uJ"] if floor_uj else []),
            *(["no dark"] if self.dark is None else []),
            *(["simulated"] if self.simulated else []),
        ]
        return f"<Model: {', '.join(facts)}>"
