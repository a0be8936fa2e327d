"""What the linear model can tell any method, which the dispatcher passes on."""

from __future__ import annotations

from torch import Tensor

from ...core.progress import Progress
from ..common.masks import MaskLayout, check_masks
from ..common.settings import TrainSettings
from ..common.template import Template
from .calibration import ROUNDS, Calibration, Free, Run, calibrate
from .covariance import fit_reference
from .filters import MatchedFilters
from .guess import likeliest_width, without_lasing
from .search import REACH_SIGMAS


def pulse_scores(template: Template, off: Tensor, tested: Tensor) -> Tensor:
    """See `PulseScorer`."""
    reference = fit_reference(off, template)
    filters = MatchedFilters(reference, without_lasing(reference, TrainSettings(pulses=1)))
    return filters(tested.flatten(1) @ reference.whitening)[:, 2]


def mask_layout(
    template: Template, off: Tensor, lasing: Tensor | None, settings: TrainSettings, progress: Progress
) -> MaskLayout:
    """See `MaskFinder`."""
    check_masks(template, settings)
    reference = fit_reference(off, template)
    if lasing is None:
        prior = without_lasing(reference, settings)
    else:
        start = Calibration(reference, likeliest_width(reference, lasing, settings))
        prior = calibrate(start, Run(lasing), Free.PULSES, ROUNDS[Free.PULSES], settings, progress).prior
    time_fs, reach_fs = (
        prior.slot_fs + prior.centroid_fs,
        REACH_SIGMAS * prior.slot_covariance.diagonal().sqrt(),
    )
    first, last = float((time_fs - reach_fs).min()), float((time_fs + reach_fs).max())
    window_fs = (
        (max(first, prior.window_fs[0]), min(last, prior.window_fs[1])) if prior.learned else prior.window_fs
    )
    return MaskLayout(prior.mask_bins, window_fs, float(prior.sigma_fs.mean()))
