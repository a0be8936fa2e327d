"""Masks on the time axis."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from ...core.errors import InputError
from .settings import TrainSettings
from .template import Template

MIN_MASK_BINS = 3
DEFAULT_MASK_SHARE = 0.16  # of the core; the paper's mask is 16 columns, on a bunch of 120 or more


class MaskLayout(NamedTuple):
    """A mask's width, where masks may be centred, and the rms width of the pulses under them."""

    bins: int
    window_fs: tuple[float, float]
    sigma_fs: float


def mask_bins(centres_fs: Tensor, time_fs: Tensor, width_bins: int) -> Tensor:
    """(shots, pulses * width_bins): the bins nearest to the centres (shots, pulses), each bin once."""
    distance = (time_fs - centres_fs[..., None]).abs().amin(1)
    return distance.argsort(dim=1, stable=True)[:, : centres_fs.shape[1] * width_bins]


def as_mask(masked_bins: Tensor, time_fs: Tensor) -> Tensor:
    """(shots, bins): 1 in the `masked_bins` (shots, count), and 0 elsewhere."""
    return time_fs.new_zeros(len(masked_bins), len(time_fs)).scatter(1, masked_bins, 1.0)


def check_masks(template: Template, settings: TrainSettings) -> None:
    first, last = settings.window_fs or template.core_fs
    if first < template.time_fs[0] or last > template.time_fs[-1]:
        raise InputError(
            f"--window-fs is {first:g} to {last:g}; it must lie on the time axis, "
            f"{template.time_fs[0]:.1f} to {template.time_fs[-1]:.1f} fs from the centre of charge"
        )
    least_fs = MIN_MASK_BINS * template.step_fs
    if last - first < settings.pulse_count * least_fs or (settings.mask_fs or least_fs) < least_fs:
        raise InputError(
            f"a mask must span {MIN_MASK_BINS} steps of the time axis ({least_fs:.3g} fs), and the search "
            f"window ({last - first:.3g} fs) as much for each pulse; widen --mask-fs or --window-fs"
        )
    if settings.pulse_count * (settings.mask_fs or 0) > template.core_fs[1] - template.core_fs[0]:
        raise InputError(
            f"{settings.pulse_count} masks of {settings.mask_fs:g} fs would cover the whole bunch; "
            "lower --mask-fs or --pulses"
        )
