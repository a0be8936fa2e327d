"""The 2-D U-Net of Ronneberger, Fischer and Brox, padded so that its output has the size of its input."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

LEVELS = 5
REACH = 2  # columns that a block's two convolutions see to either side

Columns = Callable[[slice], Tensor]  # some columns of a feature map


class ImageUNet(nn.Module):
    """Maps (shots, 1, rows, columns) to the same. The first level has `width` channels; each doubles them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.arguments = (width,)
        widths = [width << level for level in range(LEVELS)]
        self.down = nn.ModuleList(_block(a, b) for a, b in zip([1, *widths], widths))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, stride=2) for w in widths[:-1])
        self.up = nn.ModuleList(_block(2 * w, w) for w in widths[:-1])
        self.head = nn.Conv2d(width, 1, 1)
        for parameter in self.head.parameters():  # most of a picture is empty, so training starts there
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> Tensor:
        *skips, x = self.encode(images)
        for level in reversed(range(LEVELS - 1)):
            x = self.up[level](torch.cat([skips[level], self.enlarge[level](x)], dim=1))
        return self.head(x)

    def encode(self, images: Tensor) -> list[Tensor]:
        features = [self.down[0](images)]
        for block in self.down[1:]:
            features.append(block(functional.max_pool2d(features[-1], 2)))
        return features

    def under_mask(self, images: Tensor, encoded: list[Tensor], mask: slice) -> Tensor:
        """What `forward` gives in the `mask` columns once they are set to zero, at a quarter of its cost.

        `encoded` is `encode(images)`. The encoder is run again only where the mask changes it, and the
        decoder only where the mask's columns depend on it.
        """
        sizes = [each.shape[3] for each in encoded]
        features: list[Columns] = []
        inputs, changed = _patched(images, mask, torch.zeros_like(images[..., mask])), mask
        for level, block in enumerate(self.down):
            changed = _grown(changed, sizes[level])
            features.append(_patched(encoded[level], changed, _applied(block, inputs, changed, sizes[level])))
            inputs, changed = _pooled(features[-1]), _halved(changed)

        def decoded(level: int, wanted: slice) -> Tensor:
            def joined(span: slice) -> Tensor:
                below = _halved(span)
                enlarged = self.enlarge[level](decoded(level + 1, below))
                return torch.cat([features[level](span), enlarged[..., _moved(span, 2 * below.start)]], dim=1)

            return (
                features[level](wanted)
                if level == LEVELS - 1
                else _applied(self.up[level], joined, wanted, sizes[level])
            )

        return self.head(decoded(0, mask))


def _block(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        layers += [
            nn.Conv2d(channels, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(True),
        ]
    return nn.Sequential(*layers)


def _applied(block: nn.Module, inputs: Columns, wanted: slice, size: int) -> Tensor:
    """A block's padding spoils the columns next to a cut, so it gets more than are wanted."""
    span = _grown(wanted, size)
    return block(inputs(span))[..., _moved(wanted, span.start)]


def _patched(whole: Tensor, where: slice, patch: Tensor) -> Columns:
    def columns(span: slice) -> Tensor:
        part = whole[..., span].clone()
        shared = slice(max(span.start, where.start), min(span.stop, where.stop))
        part[..., _moved(shared, span.start)] = patch[..., _moved(shared, where.start)]
        return part

    return columns


def _pooled(inputs: Columns) -> Columns:
    return lambda span: functional.max_pool2d(inputs(slice(2 * span.start, 2 * span.stop)), 2)


def _grown(span: slice, size: int) -> slice:
    return slice(max(span.start - REACH, 0), min(span.stop + REACH, size))


def _halved(span: slice) -> slice:
    return slice(span.start // 2, -(-span.stop // 2))


def _moved(span: slice, origin: int) -> slice:
    return slice(span.start - origin, span.stop - origin)
