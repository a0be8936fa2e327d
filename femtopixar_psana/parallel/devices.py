"""Where a rank's torch worker runs."""

from __future__ import annotations

import cv2
import torch

from ..core.errors import InputError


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
