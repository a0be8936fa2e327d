"""Training settings. Each default lives here alone."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf

from ..errors import InputError

MAX_PULSES = 4
FEWEST_SHOTS = 3


@dataclass(frozen=True)
class TrainSettings:
    """None means that the data decide. The names are those of `femtopixar train`'s options."""

    pulses: int = 2
    mask_fs: float | None = None
    window_fs: tuple[float, float] | None = None
    axis_fs: tuple[float, float] | None = None
    step_fs: float | None = None
    min_shots: int = 300
    max_gem_uj: float = 5.0
    max_rounds: int = 40
    seed: int = 0

    def __post_init__(self) -> None:
        rules = {
            "pulses": (1 <= self.pulses <= MAX_PULSES, f"from 1 to {MAX_PULSES}"),
            "mask_fs": (self.mask_fs is None or 0 < self.mask_fs < inf, "a positive number"),
            "window_fs": (_ascends(self.window_fs), "two times, the earlier first"),
            "axis_fs": (_ascends(self.axis_fs), "two times, the earlier first"),
            "step_fs": (self.step_fs is None or 0 < self.step_fs < inf, "a positive number"),
            "min_shots": (self.min_shots >= FEWEST_SHOTS, f"at least {FEWEST_SHOTS}"),
            "max_gem_uj": (self.max_gem_uj > 0, "a positive number, or inf"),
            "max_rounds": (self.max_rounds >= 0, "0 or more"),
            "seed": (0 <= self.seed < 2**63, "0 or more"),
        }
        for name, (holds, rule) in rules.items():
            if not holds:
                raise InputError(f"--{name.replace('_', '-')} is {getattr(self, name)}; it must be {rule}")


def _ascends(span: tuple[float, float] | None) -> bool:
    return span is None or -inf < span[0] < span[1] < inf
