"""A model of the default method, and its worker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ...core.formatting import format_values
from ...core.tensors import moved
from ..common.columns import with_status
from ..common.curves import FWHM_PER_SIGMA
from ..common.duration import with_duration
from ..common.interface import Findings, Model
from ..common.sample import Reduced, places_of, slice_batch
from ..common.template import Template
from .estimator import Estimator
from .inpainter import Inpainter
from .limits import Limits
from .prior import PulsePrior
from .readout import Uncertainty, read_out

CPU_BATCH_SHOTS, GPU_BATCH_SHOTS = 128, 512


@dataclass(frozen=True, eq=False, repr=False)
class FastModel(Model):
    """`held_out` (shots, 3, bins) is lasing-off deviations, which set the limits for new pulses."""

    method = "fast"
    can_adapt = True

    inpainter: Inpainter
    prior: PulsePrior
    uncertainty: Uncertainty
    limits: Limits
    held_out: Tensor

    @property
    def template(self) -> Template:
        return self.inpainter.reference.template

    @property
    def pulses(self) -> int:
        return self.prior.pulses

    @property
    def mask_fs(self) -> float:
        return self.prior.mask_bins * self.template.step_fs

    @property
    def pulse_time_fs(self) -> list[float]:
        return (self.prior.slot_fs + self.prior.centroid_fs).tolist()

    @property
    def pulse_fwhm_fs(self) -> list[float]:
        return (FWHM_PER_SIGMA * self.prior.sigma_fs).tolist()

    @property
    def zero_from_gas_monitor(self) -> bool:
        return self.info.get("zero_level") == "gas monitor"

    def worker(self, device: torch.device) -> FastWorker:
        return FastWorker(self, device)

    def describe(self) -> list[str]:
        prior, (first, last) = self.prior, self.prior.window_fs
        if not prior.learned:
            return [
                f"Masks: {self.mask_fs:.1f} fs wide, centred from {first:.1f} to {last:.1f} fs.",
                "Pulses: not learned. With --lasing, errors are smaller and weak pulses keep their labels.",
            ]
        times, widths = format_values(self.pulse_time_fs), format_values(self.pulse_fwhm_fs)
        lines = [f"Pulses: at {times} fs, {widths} fs FWHM, under masks of {self.mask_fs:.1f} fs."]
        if self.zero_from_gas_monitor:
            zeros = format_values(self.uncertainty.zero_covariance.diagonal().sqrt().tolist())
            lines.append(f"Zero level: from the gas monitor, whose gain is left free, to {zeros} uJ.")
        return lines


class FastWorker:
    def __init__(self, model: FastModel, device: torch.device) -> None:
        self._model, self._device = model, device
        self._estimator = moved(Estimator(model.inpainter, model.prior), device)
        self._uncertainty, self._limits = moved(model.uncertainty, device), moved(model.limits, device)
        self.batch_shots = CPU_BATCH_SHOTS if device.type == "cpu" else GPU_BATCH_SHOTS

    def __call__(self, batch: Sequence[Reduced], masks_fs: Tensor | None = None) -> Findings:
        moments = slice_batch(batch, self._device).on_axis(self._estimator.template.time_fs)
        return self.measure(moments, places_of(batch, self._device), masks_fs)

    @torch.inference_mode()
    def measure(
        self, moments: Tensor, places: Tensor | None = None, masks_fs: Tensor | None = None
    ) -> Findings:
        """From moments (shots, 3, bins) on the model's axis, which are all that short pulses need."""
        estimator, template = self._estimator, self._estimator.template
        deviations = template.deviations(moments.double())
        if masks_fs is None:
            found = estimator(deviations)
        else:
            place = estimator.search(deviations - estimator.mean).place
            imprints, estimator = estimator.fit.imprints[place, estimator.fit.pulse].sum(1), self._anywhere
            found = estimator(deviations, masks_fs, imprints)
        columns = read_out(estimator, found, self._uncertainty)
        significance = columns["pulse_energy_uj"] / columns["pulse_energy_err_uj"]
        status, scores = self._limits.judge(estimator, found, significance)
        return Findings(
            with_status(with_duration(columns, template.time_fs), status, self._limits.detection_sigmas),
            found.mask,
            lambda: (template.moments(found.measured), template.moments(found.inpainted)),
            scores=scores,
            slice_moments=moments,
            places=places,
        )

    @cached_property
    def _anywhere(self) -> Estimator:
        """For masks that are given, which may lie anywhere and need hold no slot."""
        prior, inpainter, (first, last) = (
            self._model.prior,
            self._model.inpainter,
            self._model.template.core_fs,
        )
        vague = torch.eye(prior.pulses).to(prior.slot_fs) * (last - first) ** 2
        anywhere = replace(
            prior,
            window_fs=(first, last),
            slot_covariance=vague,
            imprint=0 * prior.imprint,
            imprint_modes=0 * prior.imprint_modes,
        )
        return moved(Estimator(inpainter, anywhere), self._device)
