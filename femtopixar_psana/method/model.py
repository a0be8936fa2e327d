"""All that `analyze` needs to know about one set-up."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from ..imaging.dark import Dark
from ..pulses.prior import PulsePrior
from ..reference.inpainter import Inpainter
from .limits import Limits


@dataclass(frozen=True, eq=False)
class Model:
    """`held_out` is the deviations of unseen lasing-off shots, which set the limits for new pulses.

    `info` records how the model was made: settings, shot counts, losses and the noise floor.
    """

    inpainter: Inpainter
    prior: PulsePrior
    limits: Limits
    held_out: Tensor
    dark: Dark | None = None
    info: dict[str, Any] = field(default_factory=dict)

    @property
    def time_fs(self) -> np.ndarray:
        return self.inpainter.template.time_fs.cpu().numpy()
