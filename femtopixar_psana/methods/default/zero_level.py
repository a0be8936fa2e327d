"""What the gas monitor tells a lasing run that its images cannot: equation 9 of docs/method.md.

Its noise is its own, so it tells which of S1 and S2 scatters when the two disagree. Without lasing-off
shots, a fixed dip under a pulse looks like energy, and so does noise of a pulse's shape: the line of the
total energy against the monitor measures both. Its slope is left free, so the monitor sets no scale.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from .posterior import Posterior

LEAST_CORRELATION = 0.7  # of the total energy with the monitor, for that to be of use
MONITOR_SHARE = 0.2  # of the variance about the line, which is at least the monitor's own
LOW_QUANTILE = 0.1
SHARING_ERROR = 0.1  # of the way from that quantile down to zero, as the pulses' distributions may differ


@dataclass(frozen=True, eq=False)
class MonitorLine:
    zero_uj: Tensor  # (P): what each pulse reads when it does not lase
    zero_covariance: Tensor  # (P, P)
    line: Tensor  # (2): the total at a reading of zero, and for each uJ
    variances: Tensor  # (2, 2): ours and all about the line, at a reading of zero and for each uJ squared
    scatter_uj: float  # the rms about the line
    error_scale: float  # what the error bars lack to explain that scatter
    correlation: float

    @property
    def usable(self) -> bool:
        return self.correlation >= LEAST_CORRELATION

    def total_uj(self, gem_uj: Tensor, known_noise: bool) -> Tensor:
        """(shots, 2): the total that each reading gives, and its 1 sigma.

        With `known_noise`, the scatter that our own errors leave is the monitor's.
        """
        terms = _terms(gem_uj)
        ours, scatter = self.variances @ terms.square().T
        variance = (MONITOR_SHARE * scatter).maximum((scatter - ours) * known_noise)
        return torch.stack([terms @ self.line, variance.sqrt()], dim=1)


def fit_monitor_line(posterior: Posterior, gem_uj: Tensor) -> MonitorLine:
    """`gem_uj` (shots) is less the monitor's pedestal."""
    energy_uj, terms = posterior.energy_uj, _terms(gem_uj)
    # Weights that followed each shot's own estimate would favour the shots that read low.
    total_uj, own = energy_uj.sum(1), posterior.variance_uj2.sum(1)
    ours = _variance_terms(terms, own, 1 + 0 * own, own.min())
    variance = terms.square() @ ours
    covariance = torch.linalg.pinv(terms.T / variance @ terms)
    intercept, _ = line = covariance @ (terms.T / variance @ total_uj)
    residual = total_uj - terms @ line
    ratio = float((residual.square() / variance).mean())
    scatter = _variance_terms(terms, residual.square(), variance, own.min())
    # The monitor's noise flattens the line, which raises the intercept by about this much.
    dilution = MONITOR_SHARE * residual.var() / total_uj.var() * total_uj.mean().abs()
    spread = (energy_uj.var(0) - posterior.variance_uj2.mean(0)).clamp(min=0).sqrt() + 1e-9
    low_uj, share = energy_uj.quantile(LOW_QUANTILE, dim=0), spread / spread.sum()
    below_uj = (low_uj.sum() - intercept) * share
    sharing = ((SHARING_ERROR * below_uj) ** 2 + energy_uj.var(0) / len(gem_uj)).diag()
    keeps_sum = torch.eye(len(share)) - share[:, None]
    return MonitorLine(
        low_uj - below_uj,
        (ratio * covariance[0, 0] + dilution**2) * torch.outer(share, share)
        + keeps_sum @ sharing @ keeps_sum.T,
        line,
        torch.stack([ours, scatter]),
        float(residual.std()),
        ((1 - MONITOR_SHARE) * ratio) ** 0.5,
        float(torch.corrcoef(torch.stack([gem_uj, total_uj]))[0, 1].nan_to_num(0)),
    )


def _terms(gem_uj: Tensor) -> Tensor:
    return torch.stack([torch.ones_like(gem_uj), gem_uj], dim=1)


def _variance_terms(terms: Tensor, squares: Tensor, sigma: Tensor, least: Tensor) -> Tensor:
    """(2): a constant, and a factor on the reading's square, fitted to `squares` (shots) of this `sigma`."""
    fitted = torch.linalg.lstsq(terms.square() / sigma[:, None], (squares / sigma)[:, None]).solution[:, 0]
    return fitted.maximum(torch.stack([least, 0 * least]))
