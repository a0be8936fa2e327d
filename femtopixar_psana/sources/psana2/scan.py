"""A scan's variables, which psana2's BeginStep datagrams hold."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..datagrams import Header
from ..source import plain_variable


def variables_by_step(streams: Iterable[Iterable[Any]]) -> dict[int, dict[str, Any]]:
    """From each stream's BeginStep datagrams. A run without any is one step."""
    steps: dict[int, dict[str, Any]] = {0: {}}
    for datagrams in streams:
        for step, datagram in enumerate(datagrams):
            variables = steps.setdefault(step, {})
            for segment in getattr(datagram, "scan", {}).values():
                for algorithm in _members(segment).values():
                    variables.update(_named_values(algorithm))
    return steps


def stored_variables(psana: Any, headers: Mapping[Path, Sequence[Header]]) -> dict[int, dict[str, Any]]:
    """The same, read straight from the files, so that no loop over the events is needed."""

    def datagrams(path: Path) -> Iterator[Any]:
        with path.open("rb") as file:
            configure = psana.dgram.Dgram(file_descriptor=file.fileno())
            for header in headers[path]:
                content = bytearray(os.pread(file.fileno(), header.size, header.offset))
                yield psana.dgram.Dgram(config=configure, view=content, offset=0)

    return variables_by_step(map(datagrams, headers))


def _members(container: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(container).items() if not name.startswith("_")}


def _named_values(container: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in _members(container).items():
        if hasattr(value, "__dict__"):  # psana splits a name at its dots
            yield from _named_values(value, f"{prefix}{name}.")
        else:
            yield prefix + name, plain_variable(value)
