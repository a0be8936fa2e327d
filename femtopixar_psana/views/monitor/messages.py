"""What the feed sends to the process that serves the page."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...core.head import UNKNOWN


@dataclass(frozen=True)
class RunBegins:
    """`growing` is a run that is being written. `steps` holds the scan variables that are known ahead.

    `about` is what the verdict must know of the model.
    """

    simulated: bool = False
    replay: bool = False
    growing: bool = False
    head: str = UNKNOWN
    steps: dict[int, dict[str, Any]] = field(default_factory=dict)
    about: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Batch:
    """`rows` has one for each frame, with its `arrival` on the monotonic clock, and no profiles.

    `timestamps` are of all events, with a frame or without. `picture` comes now and then.
    """

    rows: np.ndarray
    timestamps: np.ndarray
    picture: dict[str, Any] | None = None


@dataclass(frozen=True)
class Stop:
    """Why no data come. With `fault`, something went wrong."""

    sentence: str
    fault: bool = False


RUN_ENDED = Stop("The run has ended.")
