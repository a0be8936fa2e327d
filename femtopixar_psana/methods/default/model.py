"""A model of the default method, and its worker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ...core.formatting import format_values
from ...core.tensors import moved
from ..common.curves import FWHM_PER_SIGMA
from ..common.interface import Findings, Model
from ..common.sample import Reduced, slice_batch
from ..common.template import Template
from .estimator import Estimator
from .inpainter import Inpainter
from .limits import Limits
from .prior import PulsePrior
from .readout import read_out

CPU_BATCH_SHOTS, GPU_BATCH_SHOTS = 64, 512


@dataclass(frozen=True, eq=False)
class FastModel(Model):
    """`held_out` is the deviations of unseen lasing-off shots, which set the limits for new pulses."""

    method = "fast"

    inpainter: Inpainter
    prior: PulsePrior
    limits: Limits
    held_out: Tensor

    @property
    def template(self) -> Template:
        return self.inpainter.template

    @property
    def pulses(self) -> int:
        return self.prior.pulses

    @property
    def mask_fs(self) -> float:
        return self.prior.mask_bins * self.template.step_fs

    def worker(self, device: torch.device) -> FastWorker:
        return FastWorker(self, device)

    def describe(self) -> list[str]:
        prior, (first, last) = self.prior, self.prior.window_fs
        lines = [f"Masks: {self.mask_fs:.1f} fs wide, centred from {first:.1f} to {last:.1f} fs."]
        if not prior.learned:
            return [
                *lines,
                "Pulses: not learned. With --lasing, errors are smaller and weak pulses keep their labels.",
            ]
        widths_fs = (FWHM_PER_SIGMA * prior.log_sigma.exp()).tolist()
        return [
            *lines,
            f"Pulses: at {format_values(prior.time_fs.tolist())} fs, {format_values(widths_fs)} fs FWHM.",
        ]


class FastWorker:
    def __init__(self, model: FastModel, device: torch.device) -> None:
        self._model, self._device = model, device
        self._estimator = moved(Estimator(model.inpainter, model.prior), device)
        self._limits = moved(model.limits, device)
        self.batch_shots = CPU_BATCH_SHOTS if device.type == "cpu" else GPU_BATCH_SHOTS

    @torch.inference_mode()
    def __call__(self, batch: Sequence[Reduced], masks_fs: Tensor | None = None) -> Findings:
        estimator = self._estimator if masks_fs is None else self._anywhere
        template = estimator.template
        moments = slice_batch(batch, self._device).on_axis(template.time_fs)
        found = estimator(template.deviations(moments), masks_fs)
        return Findings(
            read_out(estimator, found, self._limits),
            found.mask,
            lambda: (template.moments(found.measured), template.moments(found.inpainted)),
        )

    @cached_property
    def _anywhere(self) -> Estimator:
        """For masks that are given: the usual search knows only the places where pulses were seen."""
        prior, (first, last) = self._model.prior, self._model.template.core_fs
        vague = torch.eye(prior.pulses).to(prior.time_fs) * (last - first) ** 2
        return moved(
            Estimator(self._model.inpainter, replace(prior, window_fs=(first, last), time_covariance=vague)),
            self._device,
        )
