"""Operations on objects whose attributes are tensors, or more such objects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Record = TypeVar("Record")


def _mapped(function: Callable[..., Any], *records: Any) -> Any:
    first = records[0]
    if isinstance(first, (Tensor, nn.Module)):
        return function(*records)
    if not hasattr(first, "__dict__"):
        return first
    result = copy(first)
    vars(result).update({name: _mapped(function, *(vars(r)[name] for r in records)) for name in vars(first)})
    return result


def concatenate(records: Sequence[Record]) -> Record:
    return records[0] if len(records) == 1 else _mapped(lambda *parts: torch.cat(parts), *records)


def select(record: Record, rows: Tensor | slice) -> Record:
    return _mapped(lambda tensor: tensor[rows], record)


def moved(record: Record, device: torch.device) -> Record:
    # A module moves in place, so it is copied first.
    return _mapped(lambda value: (value if isinstance(value, Tensor) else deepcopy(value)).to(device), record)
