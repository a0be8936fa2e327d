"""A U-Net along time."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTHS = (16, 24, 32, 32)
KERNEL = 5


class UNet(nn.Module):
    """Maps (shots, inputs, bins) to (shots, outputs, bins). Untrained, it gives zero."""

    def __init__(self, inputs: int, outputs: int, bins: int) -> None:
        super().__init__()
        self.arguments = inputs, outputs, bins
        self.padding = -bins % 2 ** (len(WIDTHS) - 1)
        self.stem = _convolution(inputs, WIDTHS[0])
        self.position = nn.Parameter(torch.zeros(WIDTHS[0], bins + self.padding))
        self.down = nn.ModuleList(_convolution(a, b, stride=2) for a, b in zip(WIDTHS, WIDTHS[1:]))
        self.bottom = _convolution(WIDTHS[-1], WIDTHS[-1])
        self.narrow = nn.ModuleList(nn.Conv1d(b, a, 1) for a, b in zip(WIDTHS, WIDTHS[1:]))
        self.up = nn.ModuleList(_convolution(width, width) for width in WIDTHS[:-1])
        self.head = _convolution(WIDTHS[0], outputs)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        bins = x.shape[2]
        # As pictures of one row with their channels last, the layers need not reorder their data.
        x = functional.pad(x, (0, self.padding))[:, :, None].contiguous(memory_format=torch.channels_last)
        x = functional.silu(_applied(self.stem, x) + self.position.T.contiguous().T[:, None])
        skips = []
        for down in self.down:
            skips.append(x)
            x = functional.silu(_applied(down, x))
        x = x + functional.silu(_applied(self.bottom, x))
        for level in reversed(range(len(skips))):
            x = skips[level] + functional.interpolate(_applied(self.narrow[level], x), scale_factor=(1, 2))
            x = x + functional.silu(_applied(self.up[level], x))
        return _applied(self.head, x)[:, :, 0, :bins]


def _applied(layer: Any, x: Tensor) -> Tensor:
    return functional.conv2d(x, layer.weight[:, :, None], layer.bias, (1, *layer.stride), (0, *layer.padding))


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv1d:
    return nn.Conv1d(inputs, outputs, KERNEL, stride, padding=KERNEL // 2)
