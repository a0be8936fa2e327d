"""What the linear model can tell any method, which the dispatcher passes on."""

from __future__ import annotations

from torch import Tensor

from ..common.masks import MaskLayout
from ..common.settings import TrainSettings
from ..common.template import Template
from .covariance import fit_reference
from .filters import MatchedFilters
from .guess import without_lasing
from .prior import PulsePrior
from .search import REACH_SIGMAS


def pulse_scores(template: Template, off: Tensor, tested: Tensor) -> Tensor:
    """See `PulseScorer`."""
    reference = fit_reference(off, template)
    filters = MatchedFilters(reference, without_lasing(reference, TrainSettings(pulses=1)))
    return filters(tested)[0][:, 2]


def mask_layout(prior: PulsePrior) -> MaskLayout:
    time_fs, reach_fs = (
        prior.slot_fs + prior.centroid_fs,
        REACH_SIGMAS * prior.slot_covariance.diagonal().sqrt(),
    )
    first, last = float((time_fs - reach_fs).min()), float((time_fs + reach_fs).max())
    window_fs = (
        (max(first, prior.window_fs[0]), min(last, prior.window_fs[1])) if prior.learned else prior.window_fs
    )
    return MaskLayout(prior.mask_bins, window_fs, float(prior.sigma_fs.mean()))
