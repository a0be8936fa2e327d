"""How any bunch varies from shot to shot: a covariance with so few free numbers that four shots can set them.

RF jitter changes the compression. That slides the bunch's features along time and makes them stronger or
weaker, in all three channels at once. So the current, which is never masked, tells where a kink in the
energy has moved to, and the kink is not taken for a pulse.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ...core.sampling import subsample
from ..common.curves import gaussian, matern
from ..common.template import S2_EXPONENT, Template

ROUNDS = 8
MOST_SHOTS = 200
# Lengths are in units of the bunch's core.
BLUR, FEATURE_LENGTH, RIPPLE_LENGTH = 0.02, 0.08, 0.03
NEIGHBOURHOOD = 0.05  # over which a variance is pooled; so a restless horn does not count against the core
USUAL_SLIDE, USUAL_FEATURE_CHANGE = 0.015, 0.1
USUAL_CHANGES = 0.06, 0.1, 0.06  # of the current, the slice spread and its square
BENDS = (1.0, 1.0), (0.15, 0.12)  # length, and size beside the usual change

Mode = tuple[slice, Tensor]  # a block of the flattened channels, and its covariance at its usual size


def jitter_covariance(deviations: Tensor, template: Template, always: Tensor) -> Tensor:
    """The sum of the modes, each sized to make the shots most likely. `always` is known to be there too."""
    modes = list(_modes(deviations, template))
    flat = subsample(deviations, MOST_SHOTS).flatten(1)
    sizes = likeliest_sizes(flat, modes, always, len(flat) * (1 - 1 / len(deviations)))
    return _summed(modes, sizes, always)


def likeliest_sizes(flat: Tensor, modes: Sequence[Mode], always: Tensor, freedom: float) -> list[float]:
    """Factors on the modes' covariances, for residuals (shots, values) with so many degrees of freedom."""
    sizes = [1.0] * len(modes)
    for _ in range(ROUNDS):
        precision = torch.cholesky_inverse(torch.linalg.cholesky(always + _summed(modes, sizes, always)))
        pulls = flat @ precision
        seen = pulls.T @ pulls
        # MacKay's update. The ones count the usual size as one more observation.
        sizes = [
            float(size**2 * (seen[at, at] * mode).sum() + 1)
            / float(size * freedom * (precision[at, at] * mode).sum() + 1)
            for (at, mode), size in zip(modes, sizes)
        ]
    return sizes


def _summed(modes: Sequence[Mode], sizes: Sequence[float], like: Tensor) -> Tensor:
    total = torch.zeros_like(like)
    for (at, mode), size in zip(modes, sizes):
        total[at, at].add_(mode, alpha=size)
    return total


def _modes(deviations: Tensor, template: Template) -> Iterator[Mode]:
    (first, last), bins, charge = template.core_fs, len(template.time_fs), template.current_ka
    lag = (template.time_fs[:, None] - template.time_fs) / max(last - first, template.step_fs)
    step = float(lag[1, 0])

    def smoothed(values: Tensor, length: float, weight: Tensor | float = 1.0) -> Tensor:
        kernel = gaussian(lag / max(length, step)) * weight
        return values @ kernel.T / kernel.sum(1)

    def mean_bunch(length: float) -> Tensor:
        energy = torch.stack([template.energy_mev, template.variance_mev2])
        return torch.cat([smoothed(charge[None], length), smoothed(energy, length, charge + 1e-9)])

    def shaped(envelope: Tensor, correlation: Tensor) -> Tensor:
        return torch.outer(envelope, envelope) * correlation

    bunch = mean_bunch(BLUR)
    current, _, variance = bunch
    per_moment = torch.stack([torch.ones_like(current), -current, current**S2_EXPONENT])
    (derivative,) = torch.gradient(torch.eye(bins).to(lag), spacing=step, dim=0)
    _, loss_slope, heat_slope = per_moment * (bunch @ derivative.T)
    sliding = USUAL_SLIDE * torch.cat([derivative * current, loss_slope.diag(), heat_slope.diag()])
    yield slice(None), sliding @ matern(lag) @ sliding.T
    features = USUAL_FEATURE_CHANGE * per_moment * (bunch - mean_bunch(FEATURE_LENGTH))
    yield slice(None), shaped(features.flatten(), matern(lag / 0.4).repeat(3, 3))

    wholes = per_moment * torch.stack([current, template.spread_mev.expand(bins), variance])
    ripples = (deviations - smoothed(deviations, RIPPLE_LENGTH)).square().mean(0)
    camera = functional.pad(deviations.diff(n=2).square().mean(0) / 6, (1, 1))
    for channel, change in enumerate(USUAL_CHANGES):
        at = slice(channel * bins, (channel + 1) * bins)
        for length, size in BENDS:
            yield at, shaped(change * size * wholes[channel], matern(lag / length))
        yield at, shaped(smoothed(ripples[channel], NEIGHBOURHOOD).sqrt(), matern(lag / (2 * RIPPLE_LENGTH)))
        yield at, smoothed(camera[channel], NEIGHBOURHOOD).diag()
