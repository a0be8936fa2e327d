"""Taking fewer of many."""

from __future__ import annotations

from typing import Any, TypeVar, cast

Rows = TypeVar("Rows", bound=Any)


def subsample(rows: Rows, most: int) -> Rows:
    """At most `most` rows of a list, array or tensor, evenly spread."""
    if len(rows) <= most:
        return rows
    chosen = [number * len(rows) // most for number in range(most)]
    return cast(Rows, [rows[row] for row in chosen] if isinstance(rows, list) else rows[chosen])
