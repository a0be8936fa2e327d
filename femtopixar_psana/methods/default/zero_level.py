"""What the gas monitor tells a lasing run that its images cannot: equation 9 of docs/method.md.

A fixed dip under a pulse looks like energy, and so does noise of a pulse's shape. The line of the total
energy against the monitor measures both. Its slope is left free, so the monitor sets no scale.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from .posterior import Posterior

MONITOR_SHARE = 0.2  # of the variance about the line, taken to be the monitor's own; any more counts as ours
LOW_QUANTILE = 0.1
SHARING_ERROR = 0.1  # of the way from that quantile down to zero, as the pulses' distributions may differ


@dataclass(frozen=True, eq=False)
class MonitorLine:
    zero_uj: Tensor  # (P): what each pulse reads when it does not lase
    zero_covariance: Tensor  # (P, P)
    total_uj: Tensor  # (shots, 2): the total that the line gives for each shot, and its 1 sigma
    scatter_uj: float  # the rms about the line
    error_scale: float  # what the error bars lack to explain that scatter
    correlation: float


def fit_monitor_line(posterior: Posterior, gem_uj: Tensor) -> MonitorLine:
    """`gem_uj` (shots) is less the monitor's pedestal."""
    energy_uj, variance = posterior.energy_uj, posterior.variance_uj2.sum(1)
    total_uj, terms = energy_uj.sum(1), torch.stack([torch.ones_like(gem_uj), gem_uj], dim=1)
    # Weights that followed each shot's own estimate would favour the shots that read low.
    squares = torch.linalg.lstsq(terms.square(), variance[:, None]).solution[:, 0].clamp(min=0)
    variance = (terms.square() @ squares).clamp(min=float(variance.min()))
    covariance = torch.linalg.pinv(terms.T / variance @ terms)
    intercept, _ = line = covariance @ (terms.T / variance @ total_uj)
    residual = total_uj - terms @ line
    ratio = float((residual.square() / variance).mean())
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
        torch.stack([terms @ line, (MONITOR_SHARE * ratio * variance).sqrt()], dim=1),
        float(residual.std()),
        ((1 - MONITOR_SHARE) * ratio) ** 0.5,
        float(torch.corrcoef(torch.stack([gem_uj, total_uj]))[0, 1].nan_to_num(0)),
    )
