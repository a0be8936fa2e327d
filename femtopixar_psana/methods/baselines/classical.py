"""The classical method of the paper's A6: the reference is the group whose current is most alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...core.errors import InputError
from ...core.job import Job
from ...core.status import Status
from ...core.tensors import moved, upload
from ...imaging.moments import SliceBatch
from ..common.interface import Findings
from ..common.masks import DEFAULT_MASK_SHARE, as_mask, check_masks, mask_bins
from ..common.plain_readout import (
    Basis,
    PlainModel,
    PlainReadout,
    held_out_count,
    mean_bunch,
    unit_noise,
    with_noise,
)
from ..common.sample import Reduced, Sample, chunks, slice_batch
from ..common.selection import LasingOff, choose_lasing
from ..common.settings import GROUPS, TrainSettings
from ..common.template import LOSS, SPREAD, lasing_between

SLICES = 120
# Clustering needs a table of all distances, 7 GB for 30,000 shots. Further shots join the nearest group.
MOST_CLUSTERED = 8000
END_SHARE = 0.1  # of the charge: the head and the tail, which are taken not to lase
MASK_SIGMAS = 6.0
CPU = torch.device("cpu")


@dataclass(frozen=True, eq=False, repr=False)
class ClassicalModel(PlainModel):
    """`groups` is the mean moments of each group, (groups, 3, slices). `s2_scale` is the scale of S2."""

    method = "classical"

    groups: Tensor
    mask_bins: int | None
    equation: str
    s2_scale: float | None
    scale_to_gem: bool

    @property
    def mask_fs(self) -> float | None:
        return self.mask_bins and self.mask_bins * self.template.step_fs

    def own_worker(self, device: torch.device) -> ClassicalWorker:
        return ClassicalWorker(self, device)

    def describe(self) -> list[str]:
        scale = "scaled to the gas monitor" if self.scale_to_gem else "with no scale from the gas monitor"
        extent = f"in masks of {self.mask_fs:.1f} fs" if self.mask_fs else "along the whole bunch"
        return [
            f"{len(self.groups)} groups of {SLICES} slices.",
            f"Power: equation {self.equation.upper()}, {extent}, {scale}.",
        ]


class ClassicalWorker:
    batch_shots = 64

    def __init__(self, model: ClassicalModel, device: torch.device) -> None:
        self._model, self._device = model, device
        self._readout = PlainReadout(model.basis, device, by_area=False, must_resolve=bool(model.mask_bins))
        self._groups = moved(model.groups, device)
        self._shapes = _standardised(self._groups[:, 0])

    def __call__(self, batch: Sequence[Reduced], masks_fs: Tensor | None = None) -> Findings:
        model, time_fs = self._model, self._readout.time_fs
        measured, reference = self.compare(batch)
        lasing = lasing_between(measured, reference)
        profile = lasing[:, SPREAD if model.equation == "s2" else LOSS]
        mask = (measured[:, 0] > 0).double()
        if masks_fs is not None or model.mask_bins:
            masks_fs = self._readout.fit.guess(profile)[0] if masks_fs is None else masks_fs
            width = model.mask_bins or round(MASK_SIGMAS * model.basis.sigma_fs / model.template.step_fs)
            mask *= as_mask(mask_bins(masks_fs, time_fs, width), time_fs)
        gem_uj = upload(np.array([[shot.gem_uj] for shot in batch], float), self._device)
        rescale = partial(self._best_power, profile * mask, measured[:, 0] * mask, gem_uj)
        found = self._readout(measured, reference, mask, masks_fs, rescale)
        if model.scale_to_gem:
            found.columns["status"].masked_fill_(~gem_uj[:, 0].isfinite(), Status.NO_GAS_MONITOR)
        return found

    def compare(self, batch: Sequence[Reduced]) -> tuple[Tensor, Tensor]:
        """The moments (shots, 3, bins) of the shots and of their references, on the model's time axis."""
        sliced = slice_batch(batch, self._device).in_equal_slices(SLICES)
        current, energy, _ = sliced.moments().unbind(1)
        pearson = _standardised(current) @ self._shapes.T
        _, off_energy, off_variance = self._groups[pearson.argmax(1)].unbind(1)
        ahead = (current.cumsum(1) - current / 2) / current.sum(1, keepdim=True)
        ends = current * ((ahead < END_SHARE) | (ahead > 1 - END_SHARE))
        jitter_mev = (ends * (energy - off_energy)).sum(1, keepdim=True) / ends.sum(1, keepdim=True)
        reference = sliced.with_moments(off_energy + jitter_mev, off_variance)
        return sliced.on_axis(self._readout.time_fs), reference.on_axis(self._readout.time_fs)

    def _best_power(self, profile: Tensor, current: Tensor, gem_uj: Tensor, s1_power_gw: Tensor) -> Tensor:
        model = self._model
        wanted = gem_uj / model.template.step_fs
        if model.equation == "s1":  # the gas monitor sets the energy offset, in place of head and tail
            lacking = (wanted - s1_power_gw.sum(1, keepdim=True)) / current.sum(1, keepdim=True)
            return s1_power_gw + lacking * current if model.scale_to_gem else s1_power_gw
        if model.scale_to_gem:  # with its negative part, the sum could come near zero
            return wanted * profile.clamp(min=0) / profile.clamp(min=0).sum(1, keepdim=True)
        return profile / (model.s2_scale or torch.nan)


def train_classical(
    off: LasingOff, lasing: Sample | None, settings: TrainSettings, job: Job
) -> ClassicalModel:
    if settings.equation == "s2" and lasing is None and not settings.scale_to_gem:
        raise InputError(
            "equation S2 has no scale of its own; pass --lasing to pin it to S1, or --scale-to-gem"
        )
    held = held_out_count(off)
    template, summary_range = mean_bunch(off)
    check_masks(template, settings)
    first, last = template.core_fs
    sigma_fs = (settings.mask_fs or 2 * DEFAULT_MASK_SHARE * (last - first)) / MASK_SIGMAS
    basis = Basis(
        template,
        summary_range,
        sigma_fs,
        settings.window_fs or (first, last),
        unit_noise(settings.pulse_count, off.time_fs),
    )
    width = round(settings.mask_fs / template.step_fs) if settings.mask_fs else None
    groups = group_shots(off.shots[held:], settings.groups or GROUPS)
    model = ClassicalModel(None, off.info(held), basis, None, groups, width, "s1", None, scale_to_gem=False)
    if settings.equation == "s2" and lasing is not None:
        shots, _ = choose_lasing(lasing, template, summary_range)
        model = replace(model, equation="s2", s2_scale=_s2_scale(model, shots))
    # Scaled to a monitor that reads zero, lasing-off shots would show no error.
    model = with_noise(model, off.shots[:held], job)
    return replace(model, equation=settings.equation, scale_to_gem=settings.scale_to_gem)


def group_shots(shots: Sequence[Reduced], groups: int) -> Tensor:
    """Ward's hierarchical clustering of the current, and each group's mean moments: (groups, 3, slices)."""
    from scipy.cluster.hierarchy import fcluster, linkage

    sliced: list[SliceBatch] = [slice_batch(chunk, CPU).in_equal_slices(SLICES) for chunk in chunks(shots)]
    current, energy, variance = torch.cat([each.moments() for each in sliced]).unbind(1)
    energy = energy - (current * energy).sum(1, keepdim=True) / current.sum(1, keepdim=True)
    clustered, others = current[:MOST_CLUSTERED], current[MOST_CLUSTERED:]
    labels = torch.from_numpy(fcluster(linkage(clustered.numpy(), "ward"), groups, "maxclust")).long() - 1
    centres = torch.stack([clustered[labels == label].mean(0) for label in labels.unique()])
    labels = torch.cat([labels, torch.cdist(others, centres).argmin(1)])
    weighted = torch.stack([current, current * energy, current * variance], dim=1)
    sums = weighted.new_zeros(int(labels.max()) + 1, 3, SLICES).index_add(0, labels, weighted)
    return torch.cat(
        [sums[:, :1] / labels.bincount()[:, None, None], sums[:, 1:] / sums[:, :1].clamp(min=1e-12)], 1
    )


def _standardised(profiles: Tensor) -> Tensor:
    """So that the product of two rows of (shots, slices) is their Pearson correlation."""
    return torch.nn.functional.normalize(profiles - profiles.mean(1, keepdim=True), dim=1)


def _s2_scale(model: ClassicalModel, lasing: Sequence[Reduced]) -> float:
    """Energy conservation: over a run, both equations must give the same energy."""
    worker = model.own_worker(CPU)
    totals = torch.cat([lasing_between(*worker.compare(chunk)).sum(2) for chunk in chunks(lasing)])[
        :, [LOSS, SPREAD]
    ]
    if not (totals.mean(0) > 5 * totals.std(0) / len(totals) ** 0.5).all():
        raise InputError(
            "the lasing run loses too little energy to give equation S2 a scale; use --scale-to-gem"
        )
    loss, spread = totals.mean(0)
    return float(spread / loss)
