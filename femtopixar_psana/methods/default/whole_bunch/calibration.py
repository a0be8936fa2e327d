"""Learns the law from a lasing run, without labels: the noise of S1 is not that of the added variance."""

from __future__ import annotations

from math import log

import torch
from torch import Tensor
from torch.nn import functional

from ...common.curves import gaussian
from ...common.template import Template
from ..jitter import likeliest_sizes
from ..lasing_mode import filling_of
from .law import Law, Terms
from .levels import MONITOR, SCREEN, without_gain
from .mean_power import MeanPower
from .reference import Seen, WholeReference, centred
from .screen import usual

ROUNDS = 3
# Priors, chosen on simulated beams. Each is a share of the mean loss.
TERM_SCATTER = 0.15
SCATTER, SCATTER_BINS = 0.03, (1.5, 3.0, 6.0, 12.0)
SCALE_SCATTER, SCALE_SCATTER_FACTOR = 0.012, 2.5
EVEN_SHARE = 0.1  # of the scatter's variance, which does not follow the mean power
MOVED_SHARE = 0.2  # of the scatter, which slippage only moves along the bunch
# Until a lasing run has shown them: added variance for each unit of loss, in slice spreads, and the scatter.
UNKNOWN_VARIANCE, UNKNOWN_SCATTER = 3.0, 0.3


def unlearned_law(reference: WholeReference, seen: Seen) -> Law:
    """`seen` are any shots."""
    template = reference.inpainter.reference.template
    loss_mev, current_ka = template.spread_mev / UNKNOWN_VARIANCE, template.current_ka
    count = Terms(template)(seen, 1.0).terms_ka.shape[1]
    return Law(
        float(template.spread_mev**2),
        functional.pad(loss_mev[None], (0, count - 1)),
        0 * current_ka,
        0 * current_ka,
        (UNKNOWN_SCATTER / SCATTER) ** 2 * _scatter_modes(template, loss_mev * current_ka).mean(0),
        0 * reference.covariance,
        _camera(seen.loss_gw),
        SCALE_SCATTER,
        strength_range=0.0,
        filling=0.0,
        filling_range=0.0,
        learned=False,
    )


def learn_law(reference: WholeReference, seen: Seen, gem_uj: Tensor, mean: MeanPower) -> Law:
    """`gem_uj` (shots) is less the monitor's pedestal."""
    template, jitter = reference.inpainter.reference.template, reference.covariance
    typical_mev2, shots = float(seen.added_mev2.mean()), len(seen.loss_gw)
    expansion = Terms(template)(seen, typical_mev2)

    # The mean is settled, so the terms are fitted to what changes from shot to shot alone.
    carrier = expansion.strength * expansion.current_ka
    mean_carrier = carrier.mean(0).clamp(min=0.01 * carrier.mean(0).max())
    mean_terms, share = expansion.terms_ka.mean(0), carrier / mean_carrier
    terms, base_gw = expansion.terms_ka - mean_terms * share[:, None], mean.power_gw * share
    design, loss_gw = (
        centred(terms, seen.current_ka[:, None]),
        seen.loss_gw - centred(base_gw, seen.current_ka),
    )
    mean_gw, mean_design = loss_gw.mean(0), design.mean(0)
    loss_gw, design = loss_gw - mean_gw, design - mean_design
    totals, base_uj = terms.sum(2) * template.step_fs, base_gw.sum(1) * template.step_fs
    readings = {SCREEN: seen.total_uj} if mean.source == SCREEN else {}
    if (scaled_uj := without_gain(gem_uj, base_uj)) is not None:
        readings[MONITOR] = scaled_uj

    loss_mev = mean.power_gw.sum() / seen.current_ka.mean(0).sum()
    coefficients = first = functional.pad(loss_mev[None], (0, terms.shape[1] - 1))
    modes, whole = _scatter_modes(template, mean.power_gw), torch.outer(mean.power_gw, mean.power_gw)
    scale_scatter = SCALE_SCATTER
    for _ in range(ROUNDS):
        residual_gw, total_uj = loss_gw - coefficients @ design, base_uj + totals @ coefficients
        camera = _camera(residual_gw)
        every = [(slice(None), mode) for mode in (*modes, camera.diag())]
        *sizes, camera_size = likeliest_sizes(
            residual_gw, every, jitter + scale_scatter**2 * whole, shots - 1
        )
        scatter, camera = torch.tensordot(modes.new_tensor(sizes), modes, dims=1), camera_size * camera
        known = jitter + scatter + camera.diag()
        scale_scatter = _scale_scatter(residual_gw, known, mean.power_gw, total_uj, readings)
        whitening = torch.linalg.cholesky(torch.linalg.inv(known + scale_scatter**2 * whole))
        rows, values = [(design @ whitening).mT.flatten(0, 1)], [(loss_gw @ whitening).flatten()]
        for reading_uj in readings.values():
            read = usual(reading_uj - total_uj)
            sigma_uj = (reading_uj - total_uj)[read].std()
            rows.append(totals[read] / sigma_uj)
            values.append((reading_uj - base_uj)[read] / sigma_uj)
        white, prior = torch.cat(rows), torch.eye(len(first)).to(first) / (TERM_SCATTER * loss_mev) ** 2
        coefficients = torch.linalg.solve(
            white.T @ white + prior, white.T @ torch.cat(values) + prior @ first
        )
    filling = filling_of(expansion.added, expansion.current_ka).nan_to_num(0)
    return Law(
        typical_mev2,
        coefficients,
        (mean.power_gw - coefficients @ mean_terms) / mean_carrier,
        mean_gw - coefficients @ mean_design,
        scatter,
        mean.covariance,
        camera,
        scale_scatter,
        float(expansion.strength.clamp(min=0.1).log().square().mean().sqrt()),
        float(filling.median()),
        float(filling.std()),
        learned=True,
    )


def _scatter_modes(template: Template, power_gw: Tensor) -> Tensor:
    """(modes, bins, bins): covariances of their usual size, about this mean power."""
    even_gw, bins = (
        template.current_ka * power_gw.sum() / template.current_ka.sum(),
        torch.arange(len(power_gw)),
    )
    envelope = SCATTER * (even_gw * power_gw.abs().lerp(even_gw, EVEN_SHARE)).sqrt()
    lengths = power_gw.new_tensor(SCATTER_BINS)[:, None, None] * 2**0.5
    moving = torch.eye(len(bins)) - MOVED_SHARE * power_gw[:, None] / power_gw.sum()
    return moving @ (torch.outer(envelope, envelope) * gaussian((bins[:, None] - bins) / lengths)) @ moving.T


def _camera(loss_gw: Tensor) -> Tensor:
    """(bins): the variance of what changes from each bin to the next."""
    return functional.pad(loss_gw.diff(n=2).square().mean(0) / 6, (1, 1))


def _scale_scatter(
    residual_gw: Tensor, covariance: Tensor, power_gw: Tensor, total_uj: Tensor, readings: dict[str, Tensor]
) -> float:
    """The posterior median of how far whole shots scatter about the law.

    S1 measures that on each shot, if poorly. What it shares with the screen or the monitor is real.
    """
    pull = torch.linalg.solve(covariance, power_gw)
    noise = 1 / (pull @ power_gw)
    by_s1 = residual_gw @ pull * noise
    # The noise was learned from other shots, so its variance counts as uncertain by a tenth.
    estimates = [(by_s1.var() - noise, by_s1.var() * (2 / len(by_s1) + 0.01) ** 0.5)]
    for reading_uj in readings.values():
        excess = (reading_uj - total_uj) / total_uj.mean()
        both = torch.stack([by_s1, excess])[:, usual(excess)].cov()
        estimates.append((both[0, 1], (both.diagonal().prod() / usual(excess).sum()).sqrt()))
    sigmas = torch.linspace(-3, 4.5, 76).double()
    shares = SCALE_SCATTER * (sigmas * log(SCALE_SCATTER_FACTOR)).exp()
    chi2 = sigmas**2 + sum(((shares**2 - value) / error) ** 2 for value, error in estimates)
    return float(shares[(-chi2 / 2).softmax(0).cumsum(0).ge(0.5).byte().argmax()])
