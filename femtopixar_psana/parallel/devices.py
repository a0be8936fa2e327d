"""Where a rank's torch worker runs."""

from __future__ import annotations

import os

import cv2
import torch

from ..core.errors import InputError

NODE_RANK_VARIABLES = "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"


def claimed_device(wanted: str) -> torch.device:
    """In a program that is not ours, whose ranks cannot be asked. `wanted` may also name one GPU."""
    node_rank = next((int(os.environ[name]) for name in NODE_RANK_VARIABLES if name in os.environ), 0)
    device = choose_device(wanted, node_rank) if wanted in ("auto", "cuda") else torch.device(wanted)
    claim(device)
    return device


def choose_device(wanted: str, node_rank: int) -> torch.device:
    """`wanted` is auto, cpu or cuda. The ranks of a node take its visible GPUs in turn."""
    gpus = 0 if wanted == "cpu" else torch.cuda.device_count()
    if gpus:
        return torch.device("cuda", node_rank % gpus)
    if wanted == "cuda":
        raise InputError(
            "the device is cuda, but torch sees no GPU; ask Slurm for one, or make the device cpu"
        )
    return torch.device("cpu")


def claim(device: torch.device) -> None:
    """Set up this process to work on a device, and on one core: the work is too fine for threads."""
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    if device.type == "cuda":
        torch.cuda.set_device(device)
