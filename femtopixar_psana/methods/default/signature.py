"""A slot in the foil marks the current whether or not it lases. That mark tells where a weak pulse is."""

from __future__ import annotations

import torch
from torch import Tensor

from ..common.curves import gaussian

TAPS_SIGMAS = torch.arange(-4, 4.1, 0.5, dtype=torch.float64)
RIDGE = 0.5


def tap_filters(time_fs: Tensor, places_fs: Tensor, sigma_fs: float) -> Tensor:
    """(bins, places, taps): the current at steps around each place, less its mean there."""
    taps_fs = places_fs[:, None] + sigma_fs * TAPS_SIGMAS.to(time_fs)
    width_fs = max(0.35 * sigma_fs, 0.6 * float(time_fs[1] - time_fs[0]))
    filters = gaussian((time_fs[:, None, None] - taps_fs) / width_fs)
    filters = filters / filters.sum(0)
    return filters - filters.mean(2, keepdim=True)


def learn_signature(
    current_ka: Tensor, time_fs: Tensor, pulse_fs: Tensor, mean_fs: Tensor, jitter_fs: Tensor, sigma_fs: float
) -> Tensor:
    """Weights of the taps, such that their sum is the log odds of a pulse sitting at a place.

    `pulse_fs` (shots, pulses) are the times of clear pulses. Where the current says nothing about
    them, the weights come out near zero.
    """
    offsets = torch.linspace(-5, 5, 61).to(time_fs)
    features, targets = [], []
    for found_fs, centre_fs, scatter_fs in zip(pulse_fs.T, mean_fs, jitter_fs):
        places_fs = centre_fs + scatter_fs * offsets
        features.append(torch.tensordot(current_ka, tap_filters(time_fs, places_fs, sigma_fs), dims=1))
        targets.append((places_fs - found_fs[:, None]).abs().argmin(1))
    taps, target = torch.cat(features), torch.cat(targets)
    unit = taps[:, 20:41].std(0).mean().clamp(min=1e-9)
    taps = taps / unit
    weights = taps.new_zeros(taps.shape[2], requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=50, line_search_fn="strong_wolfe")

    def cost() -> Tensor:
        optimiser.zero_grad()
        value = torch.nn.functional.cross_entropy(taps @ weights - offsets**2 / 2, target)
        value = value + RIDGE * weights.square().sum() / len(target)
        value.backward()
        return value

    optimiser.step(cost)
    return weights.detach() / unit
