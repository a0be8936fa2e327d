"""Which shots may teach a model what lasing-off looks like, and which what lasing does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf, isfinite
from statistics import median
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.errors import InputError, TooFewLasingOff
from ...core.sampling import subsample
from ...core.status import ADVICE, Status
from ...imaging.slices import choose_time_axis
from .sample import Reduced, Sample, by_reason, merge, moments_of, without_copies
from .settings import TrainSettings
from .summary import SummaryRange, fit_summary_range
from .template import Template, fit_template

OUTLIER_SIGMAS = 6.0
MIXED_SHARE, SUSPECT_SIGMAS = (
    0.005,
    4.0,
)  # a run with this many clear pulses in one place holds weaker ones too
CROWDING = 5  # of such pulses in that place, beside the usual one
NOISIEST = 1.5  # of a shot's own noise, beside the usual
PASSES = 5
FEWEST_TO_JUDGE = 50
MOST_TO_MODEL = 4000
MOST_LASING_SHOTS = 1500

# From the deviations (shots, 3, bins) of lasing-off shots and of shots to test: how much each of the latter
# looks like a pulse at some places along the bunch, as (shots, places), in any units.
PulseScorer = Callable[[Template, Tensor, Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class LasingOff:
    """The shots chosen for training, in a seeded random order, and their moments (shots, 3, bins)."""

    shots: list[Reduced]
    moments: Tensor
    time_fs: Tensor
    left_out: Counter[str]

    def info(self, held: int) -> dict[str, Any]:
        """For `Model.info`, if `held` shots do not train."""
        readings = [shot.gem_uj for shot in self.shots if isfinite(shot.gem_uj)]
        return {
            "training_shots": len(self.shots) - held,
            "validation_shots": held,
            "left_out": dict(self.left_out),
            "gem_pedestal_uj": median(readings) if readings else 0.0,
        }


def choose_lasing_off(
    off: Sample, lasing: Sample | None, settings: TrainSettings, score_pulses: PulseScorer
) -> LasingOff:
    """It draws on torch's random state."""
    sample = _by_gas_monitor(off, lasing, settings.max_gem_uj)
    _require(len(sample.shots), sample.left_out, settings)
    axis = choose_time_axis([shot.slices for shot in sample.shots], settings.step_fs, settings.axis_fs)
    moments, time_fs = moments_of(sample.shots, axis), torch.from_numpy(axis)
    kept = _ordinary(moments, time_fs, score_pulses).nonzero()[:, 0]
    left_out = sample.left_out + Counter(lasing_or_odd_by_shape=len(moments) - len(kept))
    _require(len(kept), left_out, settings)
    kept = kept[torch.randperm(len(kept))]
    return LasingOff(sample.taken(kept.tolist()).shots, moments[kept], time_fs, left_out)


def choose_lasing(
    lasing: Sample, template: Template, summary_range: SummaryRange
) -> tuple[list[Reduced], Tensor]:
    """Shots from all along the run whose current is familiar, and their deviations (shots, 3, bins)."""
    if not lasing.shots:
        raise InputError(f"the lasing run has no usable shot (left out: {by_reason(lasing.left_out)})")
    shots = subsample(lasing.shots, MOST_LASING_SHOTS)
    deviations = template.deviations(moments_of(shots, template.time_fs))
    familiar = summary_range.familiar_current(template, deviations)
    if 2 * familiar.sum() < len(familiar):
        raise InputError(
            "most bunches of the lasing run differ from the lasing-off ones in charge, length or skew; "
            "use runs of one set-up"
        )
    return [shot for shot, kept in zip(shots, familiar) if kept], deviations[familiar]


def _require(count: int, left_out: Counter[str], settings: TrainSettings) -> None:
    if count < settings.min_shots:
        remedy = "take more shots, or lower --min-shots"
        if left_out["lasing_by_gas_monitor"] > count:
            remedy = "train on a lasing-off run, or raise --max-gem-uj if the gas monitor is that noisy"
        elif left_out["repeated_frame"] >= count > 0:
            remedy = "copies of one frame are one shot, so take more frames"
        elif left_out[Status.DARK_MISMATCH.label] > count:
            remedy = ADVICE[Status.DARK_MISMATCH]
        raise TooFewLasingOff(
            f"{count} usable lasing-off shots, and {settings.min_shots} are needed "
            f"(left out: {by_reason(left_out)}); {remedy}"
        )


def monitor_pedestal_uj(shots: Sequence[Reduced], max_gem_uj: float) -> float:
    """What the monitor reads without light: the middle of the densest half of the readings, if that is as
    narrow as its noise. Lasing scatters more."""
    readings = np.sort([shot.gem_uj for shot in shots if isfinite(shot.gem_uj)])
    half = len(readings) // 2
    if not half:
        return 0.0
    widths = readings[half:] - readings[: len(readings) - half]
    densest = readings[widths.argmin() :][: half + 1]
    return float(np.median(densest)) if np.ptp(densest) < max_gem_uj else 0.0


def _by_gas_monitor(off: Sample, lasing: Sample | None, max_gem_uj: float) -> Sample:
    """Leave out shots that lase, and add those of the lasing run that do not, as the paper does."""
    pedestal_uj = monitor_pedestal_uj(off.shots, max_gem_uj)
    limit_uj = pedestal_uj + max_gem_uj
    chosen = Sample([shot for shot in off.shots if not shot.gem_uj > limit_uj], off.left_out.copy())
    chosen.left_out += Counter(lasing_by_gas_monitor=len(off.shots) - len(chosen.shots))
    # A monitor that reads little throughout may just be off.
    if (
        lasing
        and lasing.shots
        and np.mean([shot.gem_uj > limit_uj + max_gem_uj for shot in lasing.shots]) > 0.5
    ):
        quiet = Sample([shot for shot in lasing.shots if shot.gem_uj < limit_uj])
        return without_copies(merge([chosen, quiet]))
    return chosen


def _ordinary(moments: Tensor, time_fs: Tensor, score_pulses: PulseScorer) -> Tensor:
    """Which of the moments (shots, 3, bins) have a usual summary and no pulse. It needs no gas monitor.

    Lasing shots widen the noise model and so hide among the rest; each pass uncovers weaker ones.
    """
    trusted = kept = torch.ones(len(moments), dtype=torch.bool)
    mixed = False
    for _ in range(PASSES if len(moments) >= FEWEST_TO_JUDGE else 0):
        modelled = subsample(moments[trusted], MOST_TO_MODEL)
        template = fit_template(modelled, time_fs)
        deviations = template.deviations(moments)
        responses = score_pulses(template, template.deviations(modelled), deviations)
        # Lasing only raises a response, so the lower half still shows the noise.
        low, middle = responses[trusted].quantile(responses.new_tensor([0.16, 0.5]), dim=0)
        sigmas = (responses - middle) / (middle - low)
        # Pulses come back to the same place. A shot with strong microbunching responds all along.
        clear = (sigmas > OUTLIER_SIGMAS).sum(0)
        mixed = mixed or bool(clear.max() > 2 + MIXED_SHARE * len(moments) + CROWDING * clear.median())
        sigmas = sigmas.amax(1) / (1.48 * sigmas.abs().median(1).values).clamp(1, 1 if mixed else NOISIEST)
        residuals = fit_summary_range(template, deviations[trusted]).residuals(template, deviations)
        kept = (sigmas <= OUTLIER_SIGMAS) & (residuals.abs() <= 1.5).all(1)
        # In a mixed run, mere suspects stay out of the next pass's model, which then judges them fairly.
        before, trusted = trusted, trusted & kept & ~(sigmas > (SUSPECT_SIGMAS if mixed else inf))
        if before.sum() - trusted.sum() <= 0.005 * len(moments):
            break
    return kept
