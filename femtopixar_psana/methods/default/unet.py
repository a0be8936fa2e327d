"""A U-Net along time."""

from __future__ import annotations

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
        x = functional.silu(self.stem(functional.pad(x, (0, self.padding))) + self.position)
        skips = []
        for down in self.down:
            skips.append(x)
            x = functional.silu(down(x))
        x = x + functional.silu(self.bottom(x))
        for level in reversed(range(len(skips))):
            x = skips[level] + self.narrow[level](x).repeat_interleave(2, dim=2)
            x = x + functional.silu(self.up[level](x))
        return self.head(x)[:, :, :bins]


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv1d:
    return nn.Conv1d(inputs, outputs, KERNEL, stride, padding=KERNEL // 2)
