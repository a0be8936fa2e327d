"""Where a rank's torch worker runs, and how a batch gets there and back."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import cv2
import numpy as np
import torch
from torch import Tensor

from ..errors import InputError


def choose_device(wanted: str, node_rank: int) -> torch.device:
    """`wanted` is auto, cpu or cuda. The ranks of a node take its visible GPUs in turn."""
    gpus = 0 if wanted == "cpu" else torch.cuda.device_count()
    if gpus:
        return torch.device("cuda", node_rank % gpus)
    if wanted == "cuda":
        raise InputError("--device is cuda, but torch sees no GPU; ask Slurm for one, or use --device cpu")
    return torch.device("cpu")


def claim(device: torch.device) -> None:
    """Set up this process to work on a device, and on one core: the work is too fine for threads."""
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    if device.type == "cuda":
        torch.cuda.set_device(device)


def keep_float32(device: torch.device) -> None:
    """By default a GPU rounds its convolutions to 10 bits. That does for training, but not for results."""
    if device.type == "cuda":
        torch.backends.cudnn.allow_tf32 = False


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
