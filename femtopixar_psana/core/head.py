"""Which end of the time axis is the bunch's head, and so which pulse reaches the sample first."""

from __future__ import annotations

from .errors import InputError

HEAD = "head"
NEGATIVE, POSITIVE, UNKNOWN = "negative", "positive", "unknown"
_MARKS = {NEGATIVE: "head on the left", POSITIVE: "head on the right", UNKNOWN: "head's side unknown"}


def head_from(text: str) -> str:
    if text.lower() not in _MARKS:
        raise InputError(
            f"--use {HEAD} is {text!r}; it must be the end of the time axis that arrives first: "
            f"{NEGATIVE}, {POSITIVE} or {UNKNOWN}"
        )
    return text.lower()


def time_label(head: str, quantity: str = "time") -> str:
    """For every time axis that is drawn."""
    return f"{quantity} (fs), {_MARKS[head]}"
