"""Changes to process-wide state that last for a block, so that a user's program is left as it was."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_ABSENT = object()


class temporary_attribute:
    """A class, as it is entered for every event, and a generator would cost several times as much."""

    def __init__(self, holder: object, name: str, value: object) -> None:
        self._holder, self._name, self._value = holder, name, value

    def __enter__(self) -> None:
        self._before = getattr(self._holder, self._name, _ABSENT)
        setattr(self._holder, self._name, self._value)

    def __exit__(self, *_: object) -> None:
        if self._before is _ABSENT:
            delattr(self._holder, self._name)
        else:
            setattr(self._holder, self._name, self._before)


@contextmanager
def temporary_environment(values: Mapping[str, str]) -> Iterator[None]:
    """Only these variables are put back: psana leaves notes for itself in others."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
