"""Batches of tensors: joining and indexing objects made of them, and moving them between devices."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy, deepcopy
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from .temporary import temporary_attribute

Batch = TypeVar("Batch")


def _mapped(function: Callable[..., Any], *batches: Any) -> Any:
    first = batches[0]
    if isinstance(first, (Tensor, nn.Module)):
        return function(*batches)
    if not hasattr(first, "__dict__"):
        return first
    result = copy(first)
    vars(result).update({name: _mapped(function, *(vars(r)[name] for r in batches)) for name in vars(first)})
    return result


def concatenate(batches: Sequence[Batch]) -> Batch:
    return batches[0] if len(batches) == 1 else _mapped(lambda *parts: torch.cat(parts), *batches)


def select(batch: Batch, rows: Tensor | slice) -> Batch:
    return _mapped(lambda tensor: tensor[rows], batch)


def moved(batch: Batch, device: torch.device) -> Batch:
    # A module moves in place, so it is copied first.
    return _mapped(lambda value: (value if isinstance(value, Tensor) else deepcopy(value)).to(device), batch)


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, the copy to a GPU does not hold up the caller."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def download(tensors: Mapping[str, Tensor]) -> Callable[[], dict[str, np.ndarray]]:
    """Queue the copies to the host. The call that is returned waits for them, once for all."""
    device = next(iter(tensors.values())).device
    copies = {name: tensor.to("cpu", non_blocking=True) for name, tensor in tensors.items()}
    copied = torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None

    def arrays() -> dict[str, np.ndarray]:
        if copied is not None:
            copied.synchronize()
        return {name: copy.numpy() for name, copy in copies.items()}

    return arrays


@contextmanager
def one_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def full_float32(device: torch.device) -> Iterator[None]:
    """By default a GPU rounds its convolutions to 10 bits. That does for training, but not for results."""
    if device.type != "cuda":
        yield
        return
    cudnn = torch.backends.cudnn
    # From torch 2.9 on, the older flag cannot be read once a program has set the newer one.
    holder, flag, exact = (
        (cudnn.conv, "fp32_precision", "ieee") if hasattr(cudnn, "conv") else (cudnn, "allow_tf32", False)
    )
    with temporary_attribute(holder, flag, exact):
        yield
