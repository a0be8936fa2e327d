"""Settles what the user has left open of the lasing mode, and says why."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch

from ...core.errors import InputError
from ...core.formatting import format_values
from ...core.status import ADVICE, Status
from ..common.sample import Sample
from ..common.selection import LasingOff, choose_lasing
from ..common.settings import USUAL_PULSES, TrainSettings
from ..common.summary import fit_summary_range
from ..common.template import fit_template
from .lasing_mode import LasingMode, gains_energy, mode_against_off


@dataclass(frozen=True)
class Choice:
    """The `settings` have their `pulses` and `whole_bunch`."""

    settings: TrainSettings
    reason: str

    def with_fewer_pulses(self) -> Choice:
        pulses = self.settings.pulse_count - 1
        return Choice(
            replace(self.settings, pulses=pulses), f"{self.reason} Only {pulses} could be told apart."
        )


@torch.no_grad()
def mode_of(off: LasingOff, lasing: Sample) -> LasingMode:
    template = fit_template(off.moments, off.time_fs)
    deviations = template.deviations(off.moments)
    _, on = choose_lasing(lasing, template, fit_summary_range(template, deviations))
    seen = mode_against_off(template, deviations, on)
    if seen.peaks_fs and gains_energy(template, deviations, on):
        raise InputError(f"where the slices widen they gain energy, so {ADVICE[Status.ENERGY_FLIPPED]}")
    return seen


def choose_mode(settings: TrainSettings, seen: LasingMode | None) -> Choice:
    """`seen` is what a lasing run shows, if there is one."""

    def chosen(pulses: int, whole_bunch: bool, reason: str) -> Choice:
        return Choice(replace(settings, pulses=pulses, whole_bunch=whole_bunch), reason)

    masked = settings.kind == "fast" and (settings.pulses or 1, settings.mask_fs, settings.window_fs) != (
        1,
        None,
        None,
    )
    if settings.whole_bunch and masked:
        raise InputError(
            "--whole-bunch is one pulse under one mask; leave out --pulses, --mask-fs and --window-fs"
        )
    if settings.whole_bunch:
        return chosen(settings.pulses or 1, True, "The whole bunch lases, as given.")
    if seen and seen.whole_bunch and settings.whole_bunch is None:
        evidence = f"the lasing run adds energy spread to {seen.filling:.0%} of the charge"
        if masked:
            raise InputError(
                f"{evidence}, so the whole bunch lases; leave out --pulses, --mask-fs and --window-fs, "
                "or pass --no-whole-bunch"
            )
        return chosen(settings.pulses or 1, True, f"The whole bunch lases: {evidence}.")
    if settings.pulses:
        return chosen(settings.pulses, False, f"{_counted(settings.pulses)}, as given.")
    if not (seen and seen.peaks_fs):
        return chosen(USUAL_PULSES, False, f"{_counted(USUAL_PULSES)}, as no lasing run shows otherwise.")
    pulses = min(len(seen.peaks_fs), settings.most_pulses)
    evidence = f"the lasing run adds energy spread to {seen.filling:.0%} of the charge"
    return chosen(
        pulses, False, f"{_counted(pulses)}: {evidence}, with peaks at {format_values(seen.peaks_fs)} fs."
    )


def _counted(pulses: int) -> str:
    return "1 pulse" if pulses == 1 else f"{pulses} pulses"
