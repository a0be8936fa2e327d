"""Pins to equation S1 what has no scale of its own: equation S2, and the charge that lasing moves.

It compares plain sums over the masks. They are noisy, but unlike a fit they hold whatever a pulse's shape.
"""

from __future__ import annotations

from dataclasses import replace
from math import inf

import torch
from torch import Tensor

from ..common.template import CURRENT, LOSS, SPREAD, Template
from .fit import Fit
from .linear import Filler, FillTable
from .prior import MEAN_OF_PEAK, PulsePrior, strength

BATCH_SHOTS = 128
# Blur and second strands add the square of the loss to a slice's variance, which alone would give 0.5.
USUAL_BEND, BEND_SIGMA, MOST_BEND = 0.25, 0.15, 0.6
SHARE_SIGMA = 0.1
USUAL_HEAT_WEIGHT = 0.7  # in a fitted energy; where S2 counts for less, its scale matters less too
SHAPE_SCATTER = 0.15  # of a pulse's energy
OUTLIER_SIGMAS, CLEAR_SIGMAS = 3.0, 2.5


def pinned(
    prior: PulsePrior,
    precision: Tensor,
    template: Template,
    fit: Fit,
    leftover: Tensor,
    masked_bins: Tensor,
    settled: bool = False,
) -> PulsePrior:
    """From a run's fit under this prior, and what neither it nor the network explains.

    Over the run, S2 must give the energy that S1 does: for each pulse, and for weak shots as for strong
    ones. Once it has `settled` near that, the fit's own energy must, which takes out the fit's small biases
    too. Pulses count by their fitted energy, whose noise favours neither equation.
    """
    size_uj, apart_fs = fit.energy_uj, template.time_fs - fit.gaussians.time_fs[..., None]
    own_fs = (apart_fs.abs() == apart_fs.abs().amin(1, keepdim=True)) * template.step_fs
    missed = _missed(precision, leftover, masked_bins)
    if settled:
        too_much_gw = -missed[:, LOSS] / USUAL_HEAT_WEIGHT
    else:
        found = fit.signal - fit.excess + missed
        too_much_gw = found[:, SPREAD] / prior.heat_scale(template) - found[:, LOSS]
    sigma_uj = torch.hypot(fit.energy_err_uj, SHAPE_SCATTER * size_uj)
    moved = fit.shear_fs_per_mev * size_uj - (missed[:, None, CURRENT] * own_fs * apart_fs).sum(2)
    return replace(
        _rescaled(prior, size_uj, (too_much_gw[:, None] * own_fs).sum(2), sigma_uj),
        shear_fs_per_mev=_clear_slope(size_uj, moved, sigma_uj),
    )


def _rescaled(prior: PulsePrior, size_uj: Tensor, too_much_uj: Tensor, sigma_uj: Tensor) -> PulsePrior:
    """One step for S2's scale, for how far each pulse departs from that, and for its bend."""
    bending = strength(MEAN_OF_PEAK * size_uj / prior.typical_uj).log()
    each = torch.eye(prior.pulses).to(size_uj).expand(len(size_uj), -1, -1)
    terms = size_uj[..., None] * torch.cat([torch.stack([bending**0, bending], dim=2), each], dim=2)
    now = torch.cat([size_uj.new_tensor([0, prior.heat_bend - USUAL_BEND]), prior.heat_shares - 1])
    usual = [inf, BEND_SIGMA, *[SHARE_SIGMA] * prior.pulses]
    found, _ = _regressed(terms, too_much_uj + terms @ now, sigma_uj, usual)
    scale = max(1 + float(found[0]), 0.2)
    moved = now + (found - now) / max(scale, 1)
    return replace(
        prior,
        heat_per_gw=prior.heat_per_gw * scale,
        heat_bend=float((USUAL_BEND + moved[1]).clamp(-MOST_BEND, MOST_BEND)),
        heat_shares=(1 + moved[2:]).clamp(0.3, 3),
    )


def _missed(precision: Tensor, leftover: Tensor, masked_bins: Tensor) -> Tensor:
    """What the masks still hold beyond their reference. The current's comes from outside the masks alone."""
    lasing, everything = FillTable(precision), FillTable(precision, channels=slice(3))
    references = []
    for batch, bins in zip(leftover.split(BATCH_SHOTS), masked_bins.split(BATCH_SHOTS)):
        references.append(Filler(lasing, bins)(batch))
        references[-1][:, CURRENT] = Filler(everything, bins)(batch)[:, CURRENT]
    return leftover - torch.cat(references)


def _clear_slope(size_uj: Tensor, values: Tensor, sigma: Tensor) -> float:
    """The part that grows with the energy, or 0 if it may be chance. A slot's mark does not grow."""
    terms = torch.stack([size_uj, torch.ones_like(size_uj)], dim=2)
    found, variance = _regressed(terms, values, sigma, [inf, float(values.abs().nanmedian())])
    return float(found[0] * (1 - (CLEAR_SIGMAS**2 * variance[0] / found[0] ** 2) ** 2).clamp(min=0))


def _regressed(terms: Tensor, values: Tensor, sigma: Tensor, usual: list[float]) -> tuple[Tensor, Tensor]:
    """Coefficients of about their `usual` sizes, by robust least squares, and their variances."""
    terms, values = (terms / sigma[..., None]).flatten(0, 1), (values / sigma).flatten()
    finite = values.isfinite() & terms.isfinite().all(1)
    terms, values = terms[finite], values[finite]
    known, misfit = (terms.new_tensor(usual) ** -2).diag(), values.abs()
    for _ in range(4):
        weights = (misfit / OUTLIER_SIGMAS).clamp(min=1.48 * float(misfit.median())) ** -2
        covariance = torch.linalg.inv(weights * terms.T @ terms + known)
        coefficients = covariance @ (weights * terms.T @ values)
        misfit = (values - terms @ coefficients).abs()
    return coefficients, covariance.diagonal()
