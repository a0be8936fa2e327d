"""Without a lasing run, the lasing-off bunch can still hint at where a foil's slots are."""

from __future__ import annotations

import torch
from scipy.signal import find_peaks
from torch import Tensor

from ..common.curves import gaussian
from ..common.template import Template

MIN_DEPTH = 0.04  # of the slice variance


def slot_times_fs(
    template: Template, pulses: int, window_fs: tuple[float, float], mask_fs: float
) -> Tensor | None:
    """Unspoiled slices are narrower in energy: the deepest valleys of the variance, if there are enough."""
    time_fs = template.time_fs
    smoothing = gaussian((time_fs[:, None] - time_fs) / (0.1 * mask_fs)) * template.current_ka[:, None]
    log_variance = (template.variance_mev2 @ smoothing / smoothing.sum(0)).log()
    reach_bins = max(3, round(1.5 * mask_fs / template.step_fs))
    valleys, about = find_peaks(-log_variance.numpy(), prominence=MIN_DEPTH, wlen=reach_bins)
    found = [
        (depth, float(time_fs[valley]))
        for valley, depth in zip(valleys, about["prominences"])
        if window_fs[0] <= time_fs[valley] <= window_fs[1]
    ]
    if len(found) < pulses:
        return None
    return torch.sort(time_fs.new_tensor([at_fs for _, at_fs in sorted(found)[-pulses:]])).values
