"""A model of the default method, and its worker."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ...parallel.devices import keep_float32
from ...pulses.prior import FWHM_PER_SIGMA, PulsePrior
from ...records import moved
from ...reference.inpainter import Inpainter
from ...reference.template import Template
from ...words import listed
from ..model import Findings, Model
from ..sample import Reduced, slice_batch
from .estimator import Estimator
from .limits import Limits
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
        widths_fs = FWHM_PER_SIGMA * prior.log_sigma.exp()
        return [
            *lines,
            f"Pulses: at {listed(prior.time_fs.tolist())} fs, {listed(widths_fs.tolist())} fs FWHM.",
        ]


class FastWorker:
    def __init__(self, model: FastModel, device: torch.device) -> None:
        keep_float32(device)
        self._model, self._device = model, device
        self._estimator = moved(Estimator(model.inpainter, model.prior), device)
        self._limits = moved(model.limits, device)
        self.batch_shots = CPU_BATCH_SHOTS if device.type == "cpu" else GPU_BATCH_SHOTS

    @torch.inference_mode()
    def __call__(self, batch: Sequence[Reduced], masks_fs: Tensor | None = None) -> Findings:
        template = self._estimator.template
        moments = slice_batch(batch, self._device).on_axis(template.time_fs)
        if masks_fs is None and len(batch) == 1 and moments.is_cpu:
            with torch.jit.optimized_execution(False):  # its fusing gains nothing here, and takes time
                columns = self._for_one_shot(moments)
        else:
            columns = self._columns(moments, masks_fs)
        mask, measured, inpainted = (columns.pop(name) for name in ("mask", "measured", "inpainted"))
        return Findings(columns, mask, lambda: (template.moments(measured), template.moments(inpainted)))

    def _columns(self, moments: Tensor, masks_fs: Tensor | None = None) -> dict[str, Tensor]:
        estimator = self._estimator if masks_fs is None else self._anywhere
        found = estimator(estimator.template.deviations(moments), masks_fs)
        more = {"mask": found.mask, "measured": found.measured, "inpainted": found.inpainted}
        return read_out(estimator, found, self._limits) | more

    @cached_property
    def _for_one_shot(self) -> Callable[[Tensor], dict[str, Tensor]]:
        """A lone shot's time goes to calling a thousand small operations, so they are recorded and replayed.

        No step depends on a shot's values, as the test on the meta device shows. `torch.compile`, which
        is to replace tracing, would need a compiler on every rank.
        """
        self._estimator.inpainter.network.requires_grad_(False)  # a copy; see `moved`
        example = self._estimator.template.moments(self._model.held_out[:1].double())
        self._columns(example)  # fills the caches, which must not be recorded
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the record holds for this shape only, and is deprecated
            return torch.jit.trace(
                lambda moments: self._columns(moments), example, strict=False, check_trace=False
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
