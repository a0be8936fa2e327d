"""What the linear model can tell any method, which the dispatcher passes on."""

from __future__ import annotations

from torch import Tensor

from ...core.progress import Progress
from ..common.masks import MaskLayout
from ..common.settings import TrainSettings
from ..common.template import Template
from .covariance import fit_precision
from .learning import PriorLearner
from .probes import make_probes
from .targeting import learn_prior


def pulse_scores(template: Template, off: Tensor, tested: Tensor) -> Tensor:
    """See `PulseScorer`."""
    precision = fit_precision(off, template)
    prior = PriorLearner(template, precision, 1).without_lasing()
    return make_probes(template, precision, prior)(tested).peaks


def mask_layout(
    template: Template, off: Tensor, lasing: Tensor | None, settings: TrainSettings, progress: Progress
) -> MaskLayout:
    """See `MaskFinder`."""
    prior = learn_prior(template, fit_precision(off, template), lasing, settings, progress)
    return MaskLayout(prior.mask_bins, prior.window_fs, prior.sigma_fs)
