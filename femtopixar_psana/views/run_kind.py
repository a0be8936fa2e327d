"""Whether a run is dark, lasing off or lasing, without a model."""

from __future__ import annotations

import numpy as np
from scipy import stats

from ..imaging.bunch import Bunch
from ..imaging.slices import slice_bunch
from .gas_monitor import SIGMA_PER_MAD
from .wording import percent

DARK, LASING_OFF, LASING, UNKNOWN = "dark", "lasing off", "lasing", "cannot tell"
FEWEST_READINGS, FEWEST_LASING, LEAST_LASING_SHARE = 10, 3, 0.01
NOISE_UJ = 5.0  # a gas monitor's readings without light stay within this of its pedestal
SIGMAS = 5.0


def slice_variance_mev2(bunch: Bunch) -> float:
    """The mean square energy spread of the bunch's time slices. Lasing raises it."""
    charge, first, second = slice_bunch(bunch).sums.astype(float)
    lit = charge > 0
    return float(np.sum(second[lit] - first[lit] ** 2 / charge[lit]) / charge[lit].sum())


def lasing_of(gem_uj: np.ndarray, variance_mev2: np.ndarray) -> tuple[str, str]:
    """For events with beam, either value may be NaN. Returns the kind, and the grounds for it."""
    readings = gem_uj[np.isfinite(gem_uj)]
    if len(readings) < FEWEST_READINGS or not np.ptp(readings):
        return UNKNOWN, "there is beam, but the gas monitor has too few readings or is stuck"
    middle = np.median(readings)
    scatter = SIGMA_PER_MAD * np.median(np.abs(readings - middle))
    reads = f"the gas monitor reads {middle:.1f} +- {scatter:.1f} uJ"
    # Lasing jitters, so readings that keep together are a pedestal. Below it there is only noise.
    pedestal = middle if scatter < NOISE_UJ / 2 else 0.0
    below = pedestal - readings[readings < pedestal]
    lit = readings > pedestal + max(NOISE_UJ, SIGMAS * SIGMA_PER_MAD * np.median(below) if len(below) else 0)
    if lit.sum() >= max(FEWEST_LASING, LEAST_LASING_SHARE * len(lit)):
        return LASING, f"the gas monitor sees light on {percent(lit.mean())} of the shots"
    if _rise_together(gem_uj, variance_mev2):
        return LASING, f"{reads}, and the bunch's energy spread rises with it"
    if abs(middle) <= max(scatter, NOISE_UJ / SIGMAS):
        return LASING_OFF, f"there is beam, and {reads}; it can serve as `process --off`"
    return UNKNOWN, f"{reads}, which may be its pedestal or weak, steady lasing"


def _rise_together(x: np.ndarray, y: np.ndarray) -> bool:
    """From one shot to the next, since two drifts would correlate by chance."""
    both = np.isfinite(x) & np.isfinite(y)
    steps = [values[1::2] - values[:-1:2] for values in (x[both], y[both])]
    if len(steps[0]) < FEWEST_READINGS or not all(np.ptp(each) for each in steps):
        return False
    return bool(stats.spearmanr(*steps)[0] * np.sqrt(len(steps[0]) - 1) > SIGMAS - 1)
