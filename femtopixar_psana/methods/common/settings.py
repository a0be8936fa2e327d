"""Training settings. Each default lives here alone."""

from __future__ import annotations

from dataclasses import dataclass, fields
from math import inf
from typing import Any

from ...core.errors import InputError

USUAL_PULSES, MAX_PULSES = 2, 4
FEWEST_SHOTS = 3
METHODS, PRESETS, EQUATIONS = ("unet", "classical", "polynomial"), ("fast", "paper"), ("s1", "s2")
KINDS = (*PRESETS, *METHODS[1:])
FAST_ROUNDS, PAPER_WIDTH, GROUPS = 40, 64, 500
TEST_SHOTS = 460  # the paper's A3: the lasing-off shots that measure the noise
# Options that mean something to some kinds of model only.
_ONLY_FOR = {
    "width": ("paper",),
    "max_rounds": PRESETS,
    "max_minutes": PRESETS,
    "groups": ("classical",),
    "equation": ("classical",),
    "scale_to_gem": ("classical",),
}


@dataclass(frozen=True)
class TrainSettings:
    """None leaves the choice to the data or the method. The names are those of `train`'s options."""

    pulses: int | None = None
    mask_fs: float | None = None
    window_fs: tuple[float, float] | None = None
    axis_fs: tuple[float, float] | None = None
    step_fs: float | None = None
    min_shots: int = 300
    max_gem_uj: float = 5.0
    max_rounds: int | None = None
    max_minutes: float | None = None
    seed: int = 0
    method: str = "unet"
    preset: str = "fast"
    width: int | None = None
    groups: int | None = None
    equation: str = "s1"
    scale_to_gem: bool = False
    bunches: int | None = None
    whole_bunch: bool | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, _plain(getattr(self, field.name)))
        most_pulses = self.most_pulses
        rules = {
            "pulses": (1 <= self.pulse_count <= most_pulses, f"from 1 to {most_pulses}"),
            "bunches": (self.bunches is None or 1 <= self.bunches <= MAX_PULSES, f"from 1 to {MAX_PULSES}"),
            "mask_fs": (self.mask_fs is None or 0 < self.mask_fs < inf, "a positive number"),
            "window_fs": (_ascends(self.window_fs), "two times, the earlier first"),
            "axis_fs": (_ascends(self.axis_fs), "two times, the earlier first"),
            "step_fs": (self.step_fs is None or 0 < self.step_fs < inf, "a positive number"),
            "min_shots": (self.min_shots >= FEWEST_SHOTS, f"at least {FEWEST_SHOTS}"),
            "max_gem_uj": (self.max_gem_uj > 0, "a positive number, or inf"),
            "max_rounds": (self.max_rounds is None or self.max_rounds >= 0, "0 or more"),
            "max_minutes": (self.max_minutes is None or self.max_minutes > 0, "a positive number"),
            "seed": (0 <= self.seed < 2**63, "0 or more"),
            "method": (self.method in METHODS, " or ".join(METHODS)),
            "preset": (
                self.preset in PRESETS[: 1 + (self.method == "unet")],
                "fast, or paper with --method unet",
            ),
            "width": (
                self.width is None or 1 <= self.width <= 2 * PAPER_WIDTH,
                f"from 1 to {2 * PAPER_WIDTH}",
            ),
            "groups": (self.groups is None or self.groups >= 1, "at least 1"),
            "equation": (self.equation in EQUATIONS, " or ".join(EQUATIONS)),
        }
        for name, (holds, rule) in rules.items():
            if not holds:
                raise InputError(f"{_option(name)} is {getattr(self, name)}; it must be {rule}")
        for name, kinds in _ONLY_FOR.items():
            if self.kind not in kinds and getattr(self, name) != getattr(TrainSettings, name):
                raise InputError(
                    f"{_option(name)} is for a {' or '.join(kinds)} model, and this is a {self.kind} one"
                )

    @property
    def pulse_count(self) -> int:
        return USUAL_PULSES if self.pulses is None else self.pulses

    @property
    def most_pulses(self) -> int:
        return 2 if self.kind == "paper" else MAX_PULSES

    @property
    def kind(self) -> str:
        return self.preset if self.method == "unet" else self.method

    @staticmethod
    def for_kind(kind: str, **options: object) -> TrainSettings:
        """Settings for one of `KINDS`, without those options that mean nothing to it."""
        chosen: dict = {name: value for name, value in options.items() if kind in _ONLY_FOR.get(name, KINDS)}
        chosen["preset" if kind in PRESETS else "method"] = kind
        return TrainSettings(**chosen)


def _plain(value: Any) -> Any:
    """Python's own numbers in place of numpy's, which JSON cannot hold."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_plain, value)) if isinstance(value, (list, tuple)) else value


def _option(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _ascends(span: tuple[float, float] | None) -> bool:
    return span is None or -inf < span[0] < span[1] < inf
