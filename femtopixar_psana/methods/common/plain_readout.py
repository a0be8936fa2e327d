"""The paper's read-out, which its network and both baselines share: equation S1, then plain Gaussians."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from torch import Tensor

from ...core.errors import InputError
from ...core.job import Job
from ...core.status import Status
from ...core.tensors import full_float32, moved
from .columns import detection_threshold, nearest_pulse_sums, pulse_columns, with_status
from .cross_check import CheckedWorker
from .curves import FWHM_PER_SIGMA
from .duration import with_duration
from .gaussian_fit import GaussianFit
from .interface import Findings, Model, Worker
from .misfit import as_scores
from .sample import Reduced, chunks
from .selection import LasingOff
from .settings import TEST_SHOTS
from .summary import SummaryRange, fit_summary_range, small_sample_factor
from .template import LOSS, Template, fit_template, lasing_between

FEWEST_HELD_OUT, HELD_OUT_SHARE = 5, 0.1

Plain = TypeVar("Plain", bound="PlainModel")


@dataclass(frozen=True, eq=False)
class Noise:
    """What held-out lasing-off shots give with the search running. It stands for every shot's error."""

    energy_covariance: Tensor
    power_gw: Tensor
    detection_sigmas: float


@dataclass(frozen=True, eq=False)
class Basis:
    """`sigma_fs` is the width that a fit starts from, and `window_fs` where pulses may be centred."""

    template: Template
    summary_range: SummaryRange
    sigma_fs: float
    window_fs: tuple[float, float]
    noise: Noise


@dataclass(frozen=True, eq=False, repr=False)
class PlainModel(Model):
    """Its `check` gives the error bars and may flag a shot. Models of 0.2.0 and before have none."""

    basis: Basis
    check: Model | None

    def worker(self, device: torch.device) -> Worker:
        own = self.own_worker(device)
        return (
            CheckedWorker(own, self.check, device, self.basis.noise.detection_sigmas) if self.check else own
        )

    @abstractmethod
    def own_worker(self, device: torch.device) -> Worker: ...

    @property
    def template(self) -> Template:
        return self.basis.template

    @property
    def pulses(self) -> int:
        return len(self.basis.noise.energy_covariance)


def mean_bunch(off: LasingOff) -> tuple[Template, SummaryRange]:
    template = fit_template(off.moments, off.time_fs)
    return template, fit_summary_range(template, template.deviations(off.moments))


def unit_noise(pulses: int, time_fs: Tensor) -> Noise:
    """For use until the noise is measured."""
    return Noise(torch.eye(pulses).to(time_fs), torch.ones_like(time_fs), torch.inf)


def held_out_count(off: LasingOff, share: float = HELD_OUT_SHARE) -> int:
    """How many shots, from the first on, measure the noise."""
    if len(off.shots) < 4 * FEWEST_HELD_OUT:
        raise InputError(
            f"this method needs {4 * FEWEST_HELD_OUT} usable lasing-off shots, "
            f"and there are {len(off.shots)}; "
            "the default method works with fewer"
        )
    return min(max(round(share * len(off.shots)), FEWEST_HELD_OUT), TEST_SHOTS)


def with_noise(model: Plain, held: Sequence[Reduced], job: Job) -> Plain:
    worker = model.worker(job.device)
    batches = chunks(held, worker.batch_shots)
    with full_float32(job.device):
        found = [
            worker(batch) for batch in job.progress(batches, "measuring the noise", "batch", len(batches))
        ]
    mask = torch.cat([each.mask for each in found]).cpu()
    energy_uj, power_gw = (
        torch.cat([each.columns[name] for each in found]).cpu() for name in ("pulse_energy_uj", "power_gw")
    )
    covariance, squares = energy_uj.T @ energy_uj / len(held), power_gw.square().sum(0)
    if not (covariance.diagonal() > 0).all():
        raise InputError("the model gives no finite energies on held-out shots; check the dark and the masks")
    noise = Noise(
        covariance,
        ((squares + squares.sum() / mask.sum()) / (mask.sum(0) + 1)).sqrt(),  # some bins were seldom masked
        detection_threshold(energy_uj / covariance.diagonal().sqrt(), small_sample_factor(len(held))),
    )
    floor = {"noise_floor_uj": covariance.diagonal().sqrt().tolist()}
    return replace(model, basis=replace(model.basis, noise=noise), info=model.info | floor)


def best_apart(energy_uj: Tensor, width: int, count: int) -> Tensor:
    """The paper's choice among candidates (shots, places): the best, then the best a mask's width away."""
    places, chosen = torch.arange(energy_uj.shape[1], device=energy_uj.device), []
    for _ in range(count):
        chosen.append(energy_uj.argmax(1, keepdim=True))
        energy_uj = energy_uj.masked_fill((places - chosen[-1]).abs() < width, -torch.inf)
    return torch.cat(chosen, dim=1)


class PlainReadout:
    """With `by_area` a pulse's energy is its Gaussian's, as in the paper; else its share of the profile."""

    def __init__(
        self, basis: Basis, device: torch.device, by_area: bool = True, must_resolve: bool = True
    ) -> None:
        fit = GaussianFit(basis.template, len(basis.noise.energy_covariance), basis.sigma_fs, basis.window_fs)
        self.basis, self.fit, self._by_area = moved(basis, device), moved(fit, device), by_area
        self.time_fs, self._must_resolve = self.basis.template.time_fs, must_resolve

    def __call__(
        self,
        measured: Tensor,
        reference: Tensor,
        mask: Tensor,
        start_fs: Tensor | None,
        rescale: Callable[[Tensor], Tensor] | None = None,
    ) -> Findings:
        """Fits start at `start_fs`, or else by the profile. `rescale` turns S1 into the best estimate.

        The moments are (shots, 3, bins), `mask` is (shots, bins) and `start_fs` (shots, pulses).
        """
        template, noise = self.basis.template, self.basis.noise
        s1_power_gw = lasing_between(measured, reference)[:, LOSS] * mask
        power_gw = rescale(s1_power_gw) if rescale else s1_power_gw
        pulses = self.fit(power_gw, start_fs)
        share_uj, s1_uj = (
            nearest_pulse_sums(power, self.time_fs, template.step_fs, pulses.time_fs)
            for power in (power_gw, s1_power_gw)
        )
        energy_uj = pulses.energy_uj if self._by_area else share_uj
        error_uj = noise.energy_covariance.diagonal().sqrt().expand_as(energy_uj)
        time_err_fs, sigma_err_fs = self.fit.errors(pulses, noise.power_gw)
        per_pulse = {
            "pulse_energy_uj": energy_uj,
            "pulse_energy_err_uj": error_uj,
            "pulse_s1_energy_uj": s1_uj,
            "pulse_time_fs": pulses.time_fs,
            "pulse_fwhm_fs": FWHM_PER_SIGMA * pulses.sigma_fs,
            "pulse_time_err_fs": time_err_fs,
            "pulse_fwhm_err_fs": FWHM_PER_SIGMA * sigma_err_fs,
        }
        columns = pulse_columns(per_pulse, noise.energy_covariance.expand(len(mask), -1, -1)) | {
            "power_gw": power_gw,
            "power_err_gw": noise.power_gw * mask,
            "s1_power_gw": s1_power_gw,
        }
        familiar = self.basis.summary_range.familiar_current(template, template.deviations(measured))
        status = torch.where(familiar, Status.OK, Status.UNFAMILIAR_BUNCH)
        return Findings(
            with_status(
                with_duration(columns, self.time_fs), status, noise.detection_sigmas, self._must_resolve
            ),
            mask,
            lambda: (measured, reference),
            as_scores(mask[:, :0], ~familiar),
        )
