"""How many frames a page's statistics may cover. The command line imports this, so it stays light."""

from __future__ import annotations

from ...core.errors import InputError

FEWEST_FRAMES, USUAL_FRAMES, MOST_FRAMES = 30, 1200, 36_000  # at 120 Hz, 10 s and 5 minutes


def checked_window(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10 and FEWEST_FRAMES <= int(text) <= MOST_FRAMES):
        raise InputError(
            f"the window must be a whole number of frames, from {FEWEST_FRAMES} to {MOST_FRAMES}"
        )
    return int(text)
