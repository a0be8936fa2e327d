"""Which shots may teach the model what lasing-off looks like."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ..imaging.bunch import find_bunch
from ..imaging.dark import Dark
from ..imaging.slices import Slices, resample, slice_bunch
from ..pulses.learning import PriorLearner
from ..pulses.probes import make_probes
from ..reference.linear import fit_precision
from ..reference.template import fit_template
from ..shot import Shot
from ..status import Rejected
from .limits import outline, usual_outline

OUTLIER_SIGMAS = 6.0
MIXED_SHARE, SUSPECT_SIGMAS = 0.02, 4.0  # a run with this many clear pulses holds weaker ones too
PASSES = 5
FEWEST_TO_JUDGE = 50
MOST_TO_MODEL = 4000


@dataclass
class Sample:
    """The usable shots of a run, reduced to their slices, and a count of the rest by reason."""

    slices: list[Slices] = field(default_factory=list)
    gem_uj: list[float] = field(default_factory=list)
    timestamps: list[int] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)

    def moments(self, time_fs: np.ndarray) -> Tensor:
        starts = range(0, len(self.slices), 256)
        return torch.cat([torch.from_numpy(resample(self.slices[i : i + 256], time_fs)) for i in starts])

    def taken(self, rows: np.ndarray) -> Sample:
        return Sample(
            [self.slices[row] for row in rows],
            [self.gem_uj[row] for row in rows],
            [self.timestamps[row] for row in rows],
            self.left_out.copy(),
        )


def by_reason(left_out: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {reason}" for reason, count in Counter(left_out).most_common()) or "none"


def collect(shots: Iterable[Shot], dark: Dark | None) -> Sample:
    sample = Sample()
    for shot in shots:
        try:
            sample.slices.append(slice_bunch(find_bunch(shot, dark)))
        except Rejected as rejected:
            sample.left_out[rejected.status.label] += 1
        else:
            sample.gem_uj.append(shot.gem_uj)
            sample.timestamps.append(shot.timestamp)
    return sample


def merge(samples: Iterable[Sample]) -> Sample:
    """In order of time, so that training does not depend on which rank read a shot."""
    whole = Sample()
    for sample in samples:
        whole.slices += sample.slices
        whole.gem_uj += sample.gem_uj
        whole.timestamps += sample.timestamps
        whole.left_out += sample.left_out
    return whole.taken(np.argsort(np.array(whole.timestamps, np.int64), kind="stable"))


def by_gas_monitor(off: Sample, lasing: Sample | None, max_gem_uj: float) -> Sample:
    """Leave out shots that lase, and add those of the lasing run that do not, as the paper does."""
    lases = np.array(off.gem_uj) > max_gem_uj
    chosen = off.taken(np.flatnonzero(~lases))
    chosen.left_out += Counter({"lasing_by_gas_monitor": int(lases.sum())})
    if lasing is not None:
        gem_uj = np.array(lasing.gem_uj)
        # A monitor that reads little throughout may just be off.
        if np.count_nonzero(gem_uj > 2 * max_gem_uj) > len(gem_uj) / 2:
            quiet = lasing.taken(np.flatnonzero(gem_uj < max_gem_uj))
            quiet.left_out.clear()
            return merge([chosen, quiet])
    return chosen


def ordinary(moments: Tensor, time_fs: Tensor) -> Tensor:
    """Which shots neither stand out in outline nor show a pulse. It needs no gas monitor.

    Lasing shots widen the noise model and so hide among the rest; each pass uncovers weaker ones.
    """
    trusted = kept = torch.ones(len(moments), dtype=torch.bool)
    for _ in range(PASSES if len(moments) >= FEWEST_TO_JUDGE else 0):
        modelled = moments[trusted][:: -(-int(trusted.sum()) // MOST_TO_MODEL)]
        template = fit_template(modelled, time_fs)
        deviations = template.deviations(moments)
        precision = fit_precision(template.deviations(modelled), template)
        prior = PriorLearner(template, precision, 1).without_lasing()
        responses = make_probes(template, precision, prior)(deviations)[:, 2]
        # Lasing only raises a response, so the lower half still shows the noise.
        low, middle = responses[trusted].quantile(responses.new_tensor([0.16, 0.5]), dim=0)
        sigmas = ((responses - middle) / (middle - low)).amax(1)
        outlines = outline(template, deviations)
        centre, tolerance = usual_outline(outlines[trusted])
        kept = (sigmas <= OUTLIER_SIGMAS) & ((outlines - centre).abs() <= 1.5 * tolerance).all(1)
        # In a mixed run, mere suspects stay out of the next pass's model, which then judges them fairly.
        mixed = kept.double().mean() < 1 - MIXED_SHARE
        before, trusted = trusted, trusted & kept & ~(mixed & (sigmas > SUSPECT_SIGMAS))
        if before.sum() - trusted.sum() <= 0.005 * len(moments):
            break
    return kept
