"""Matched filters along the bunch, for asking "does anything here look like a pulse?"."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..common.curves import unit_pulse
from ..common.template import LOSS, SPREAD, Template
from .prior import PulsePrior

WIDTHS = (1, 3, 8)  # in pulse widths; the wide ones see lasing along the whole bunch
CHANCE_SIGMAS = 3.5


@dataclass(frozen=True, eq=False)
class Responses:
    """For a batch. `peaks` (shots, places) is how clearly a pulse shows, in sigmas.

    `band` is the rms response of the single channels: 1 for a usual lasing-off shot. `stray_uj` is the
    most energy that shows beyond chance.
    """

    peaks: Tensor
    band: Tensor
    stray_uj: Tensor


@dataclass(frozen=True, eq=False)
class Probes:
    """`filters` is (flattened deviations, 3, places): for LOSS, for SPREAD, and for both as in a pulse.

    A lasing-off shot gives responses of unit variance. `uj_per_sigma` converts the third kind.
    """

    filters: Tensor
    uj_per_sigma: Tensor

    def __call__(self, deviations: Tensor) -> Responses:
        sigmas = torch.tensordot(deviations.flatten(1), self.filters, dims=1)
        peaks = sigmas[:, 2]
        stray_uj = ((peaks - CHANCE_SIGMAS).clamp(min=0) * self.uj_per_sigma).amax(1)
        return Responses(peaks, sigmas[:, :2].square().mean((1, 2)).sqrt(), stray_uj)


def make_probes(template: Template, precision: Tensor, prior: PulsePrior) -> Probes:
    first, last = template.core_fs
    time_fs = template.time_fs
    narrow, *wide = (
        unit_pulse(
            time_fs,
            torch.linspace(first, last, int(1.5 * (last - first) / sigma_fs) + 2).to(time_fs),
            sigma_fs,
        )
        for sigma_fs in time_fs.new_tensor(WIDTHS) * prior.sigma_fs
    )
    # The ends of the bunch jitter in ways that are far from Gaussian, so wide probes keep off them.
    inner = torch.sin(torch.pi * ((time_fs - first) / (last - first)).clamp(0, 1)) ** 2
    shapes = torch.cat([narrow, *(each * inner for each in wide)])
    shapes /= template.step_fs * shapes.sum(1, keepdim=True)
    templates = time_fs.new_zeros(3, len(shapes), 3, len(time_fs))
    templates[0, :, LOSS], templates[1, :, SPREAD] = shapes, prior.heat_per_gw * shapes
    templates[2] = templates[0] + templates[1]
    filters = templates.flatten(2) @ precision
    noise_uj = (filters * templates.flatten(2)).sum(2).rsqrt()
    return Probes((filters * noise_uj[..., None]).permute(2, 0, 1).contiguous(), noise_uj[2])
