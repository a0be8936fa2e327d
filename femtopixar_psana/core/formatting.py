"""Numbers as they stand in a sentence."""

from __future__ import annotations

from collections.abc import Iterable


def format_values(values: Iterable[float]) -> str:
    return " and ".join(f"{value:.1f}" for value in values)


def format_duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.2g} s"
