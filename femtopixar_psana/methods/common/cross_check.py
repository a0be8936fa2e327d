"""Status 0 means the same for every method, as the default's linear model checks each of their shots.

A method's error is mostly its own bias, which lasing-off shots cannot show. So its error bar is its distance
from the linear model's value, plus that one's error.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ...core.status import Status
from ...core.tensors import moved
from .columns import nearest_pulse_sums
from .interface import Findings, Model, Worker
from .sample import Reduced

ERRORS = {
    "power_gw": "power_err_gw",
    "total_energy_uj": "total_energy_err_uj",
    "duration_fs": "duration_err_fs",
}
PULSE_ERRORS = {
    "pulse_energy_uj": "pulse_energy_err_uj",
    "pulse_time_fs": "pulse_time_err_fs",
    "pulse_fwhm_fs": "pulse_fwhm_err_fs",
    "delay_fs": "delay_err_fs",
    "pulse_ratio": "pulse_ratio_err",
    "asymmetry": "asymmetry_err",
}


class CheckedWorker:
    def __init__(self, own: Worker, check: Model, device: torch.device, detection_sigmas: float) -> None:
        self._own, self._check, self._template = own, check.worker(device), moved(check.template, device)
        self._detection_sigmas, self.batch_shots = detection_sigmas, own.batch_shots
        self._tests_the_run = not check.awaits_lasing

    def __call__(self, batch: Sequence[Reduced], masks_fs: Tensor | None = None) -> Findings:
        found, check = self._own(batch, masks_fs), self._check(batch)
        own, best, names = dict(found.columns), dict(check.columns), ERRORS | PULSE_ERRORS
        if best["pulse_energy_uj"].shape != own["pulse_energy_uj"].shape:  # it knows only a whole bunch
            time_fs, step_fs = self._template.time_fs, self._template.step_fs
            best["pulse_energy_uj"] = nearest_pulse_sums(
                best["power_gw"], time_fs, step_fs, own["pulse_time_fs"]
            )
            names = ERRORS | {"pulse_energy_uj": "pulse_energy_err_uj"}
        for value, error in names.items():
            own[error] = (own[value] - best[value]).abs() + best[error]
        own["pulse_count"] = (
            (own["pulse_energy_uj"] > self._detection_sigmas * found.columns["pulse_energy_err_uj"])
            & (best["pulse_energy_uj"] > best["pulse_energy_err_uj"])
        ).sum(1)
        own["status"] = torch.where(own["status"] == Status.OK, best["status"], own["status"])
        scores = found.scores.where(check.scores == 0, check.scores) if self._tests_the_run else found.scores
        return replace(found, columns=own, scores=scores)
