"""Changes to process-wide state that last for a block, so that a user's program is left as it was."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_ABSENT = object()


@contextmanager
def temporary_attribute(holder: object, name: str, value: object) -> Iterator[None]:
    before = getattr(holder, name, _ABSENT)
    setattr(holder, name, value)
    try:
        yield
    finally:
        if before is _ABSENT:
            delattr(holder, name)
        else:
            setattr(holder, name, before)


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
