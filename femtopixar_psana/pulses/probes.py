"""Matched filters along the bunch, for asking "does anything here look like a pulse?"."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..reference.template import HEAT, LOSS, Template
from .prior import PulsePrior, unit_pulse


@dataclass(frozen=True, eq=False)
class Probes:
    """`filters` is (flattened deviations, 3, places): for LOSS, for HEAT, and for both as in a pulse.

    A lasing-off shot gives responses of unit variance. `uj_per_sigma` converts the third kind.
    """

    filters: Tensor
    uj_per_sigma: Tensor

    def __call__(self, deviations: Tensor) -> Tensor:
        return torch.tensordot(deviations.flatten(1), self.filters, dims=1)


def make_probes(template: Template, precision: Tensor, prior: PulsePrior, sigma_fs: float) -> Probes:
    first, last = template.core_fs
    time_fs = template.time_fs
    places_fs = torch.linspace(first, last, int(1.5 * (last - first) / sigma_fs) + 2).to(time_fs)
    shapes = unit_pulse(time_fs, places_fs, time_fs.new_tensor(sigma_fs))
    templates = time_fs.new_zeros(3, len(places_fs), 3, len(time_fs))
    templates[0, :, LOSS], templates[1, :, HEAT] = shapes, prior.heat_per_gw * shapes
    templates[2] = templates[0] + templates[1]
    filters = templates.flatten(2) @ precision
    noise_uj = (filters * templates.flatten(2)).sum(2).rsqrt()
    return Probes((filters * noise_uj[..., None]).permute(2, 0, 1).contiguous(), noise_uj[2])
