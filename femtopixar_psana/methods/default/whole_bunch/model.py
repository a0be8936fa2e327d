"""A model of a bunch that lases all along, and its worker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ....core.status import Status
from ....core.tensors import moved
from ...common.columns import with_status
from ...common.curves import gaussian
from ...common.interface import WHOLE_BUNCH, Findings, Model
from ...common.misfit import TOLERANCE, as_scores
from ...common.sample import Reduced, places_of, slice_batch
from ...common.summary import CURRENT_TERMS, SPREAD_TERM, SummaryRange
from ...common.template import LOSS, SPREAD, Template
from ..lasing_mode import LEAST_FILLING
from ..limits import PEAK_SIGMAS
from ..model import CPU_BATCH_SHOTS, GPU_BATCH_SHOTS
from .fit import Profile, WholeFit
from .law import Law
from .levels import ENDS, MONITOR, SCREEN
from .readout import read_out
from .reference import Seen, WholeReference

SCORE_PLACES = 12
CLEAR_SIGMAS = 3.0  # of a shot whose filling means something
ZERO_LEVELS = {
    SCREEN: "the bunch's place on the screen against the beam's energy",
    MONITOR: "the gas monitor's mean, whose calibration then scales every energy",
    ENDS: "the bunch's ends, for want of a beam energy or a gas monitor that agrees with the images",
}


@dataclass(frozen=True, eq=False, repr=False)
class WholeBunchModel(Model):
    """`held_out` (shots, 3, bins) is lasing-off deviations, and `floor` the covariance of their power."""

    method = "fast"
    mode = WHOLE_BUNCH
    can_adapt = True

    reference: WholeReference
    law: Law
    summary_range: SummaryRange
    floor: Tensor
    noise_level: float
    detection_sigmas: float
    held_out: Tensor

    @property
    def template(self) -> Template:
        return self.reference.inpainter.reference.template

    @property
    def pulses(self) -> int:
        return 1

    @property
    def awaits_lasing(self) -> bool:
        return not self.law.learned

    @property
    def mask_fs(self) -> None:
        return None

    def worker(self, device: torch.device) -> WholeBunchWorker:
        return WholeBunchWorker(self, device)

    def describe(self) -> list[str]:
        if not self.law.learned:
            return ["Lasing: not learned. With --lasing, errors are several times smaller."]
        info = self.info
        return [
            f"Lasing: {info['mean_energy_uj']:.0f} uJ on average.",
            f"Zero level: to {info['zero_error_uj']:.1f} uJ, from {ZERO_LEVELS[info['zero_level']]}.",
        ]


class WholeBunchWorker:
    def __init__(self, model: WholeBunchModel, device: torch.device) -> None:
        self._model, self._device = model, device
        self._reference, self._floor = moved(model.reference, device), moved(model.floor, device)
        self._summary_range, fit = moved(model.summary_range, device), WholeFit(model.reference, model.law)
        time_fs, (first, last) = model.template.time_fs, model.template.core_fs
        places_fs = torch.linspace(first, last, SCORE_PLACES).to(time_fs)[:, None]
        bumps = gaussian((time_fs - places_fs) * SCORE_PLACES / (last - first)) @ fit.components
        self._fit, self._bumps = moved(fit, device), moved(bumps, device)
        self.batch_shots = CPU_BATCH_SHOTS if device.type == "cpu" else GPU_BATCH_SHOTS

    def __call__(self, batch: Sequence[Reduced], masks_fs: Tensor | None = None) -> Findings:
        """The mask covers everything, so `masks_fs` changes nothing."""
        moments = slice_batch(batch, self._device).on_axis(self._fit.terms.template.time_fs)
        return self.measure(moments, places_of(batch, self._device))

    @torch.inference_mode()
    def measure(self, moments: Tensor, places: Tensor) -> Findings:
        template = self._fit.terms.template
        seen = self._reference(template.deviations(moments.double()), places)
        profile = self._fit(seen)
        columns = read_out(self._fit, seen, profile, self._floor, noise_level(profile).clamp(min=1)[:, None])
        status, scores = self._judge(seen, profile, columns)

        def pair() -> tuple[Tensor, Tensor]:
            reference, loss_gw = seen.inpainted.clone(), columns["s1_power_gw"]
            reference[:, LOSS] += seen.loss_gw - loss_gw
            measured = reference.clone()
            measured[:, LOSS] += loss_gw
            measured[:, SPREAD] += seen.residuals[:, SPREAD]
            return template.moments(measured), template.moments(reference)

        return Findings(
            with_status(columns, status, self._model.detection_sigmas),
            (seen.current_ka > 0).double(),
            pair,
            scores,
            slice_moments=moments,
            places=places,
        )

    def _judge(self, seen: Seen, profile: Profile, columns: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Each shot's status and scores."""
        template, law, error_uj = self._fit.terms.template, self._model.law, columns["total_energy_err_uj"]
        unlased = seen.inpainted.clone()
        unlased[:, LOSS] += seen.loss_gw - profile.power_gw
        outside = (
            self._summary_range.residuals(template, template.centred(unlased))[:, :SPREAD_TERM].abs() > 1
        )
        sigmas, noise = columns["total_energy_uj"] / error_uj, noise_level(profile)
        odd = outside.any(1) | (noise > self._model.noise_level) | (sigmas < -PEAK_SIGMAS)

        filters = self._bumps * profile.weights[:, None].sqrt()
        responses = (filters * profile.residual[:, None]).sum(2) / filters.norm(dim=2)
        unlike = (profile.filling < law.filling * LEAST_FILLING) | self._model.awaits_lasing
        # The screen's noise is many error bars, so the tolerance for its mean is cut to half of one.
        # Where the law is in doubt, all shots are off alike, and only a whole sigma matters.
        keen = profile.screen_share
        slack = (TOLERANCE - error_uj / profile.screen_sigma_uj / 2).clamp(min=0) * keen
        screen = profile.screen_sigmas * (keen**2).clamp(min=TOLERANCE)
        values = [
            unlike & (sigmas > CLEAR_SIGMAS),
            TOLERANCE * noise.log2().clamp(min=0),
            slack + screen,
            slack - screen,
        ]
        usual = law.scale_sigmas * (sigmas > CLEAR_SIGMAS)
        # A change of the law shows in both. S1 alone would also answer to a slight drift of the reference.
        values.append((profile.scale_sigmas - usual + screen) / 2**0.5)
        scores = torch.cat([torch.stack(values, dim=1), TOLERANCE * responses], dim=1)
        comparable = ~outside[:, CURRENT_TERMS].any(1, keepdim=True)
        return torch.where(odd, Status.UNFAMILIAR_BUNCH, Status.OK), as_scores(
            scores * comparable, outside.any(1)
        )


def noise_level(profile: Profile) -> Tensor:
    """(shots): about 1 for a usual shot."""
    return profile.residual.square().mean(1).sqrt()
