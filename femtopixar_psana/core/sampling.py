"""Taking fewer of many."""

from __future__ import annotations

from typing import Any, TypeVar

Rows = TypeVar("Rows", bound=Any)


def subsample(rows: Rows, most: int) -> Rows:
    """At most `most` rows of a list, array or tensor, evenly spread."""
    return rows[:: max(1, -(-len(rows) // most))]
