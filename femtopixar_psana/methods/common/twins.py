"""Twin bunches: each has a model of its own, and is one pulse of the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...core.status import Status
from ...core.tensors import moved
from ...imaging.slices import MAX_BINS, Slices
from .columns import pulse_columns
from .duration import with_duration
from .interface import TWINS, AdaptiveWorker, Findings, Model
from .misfit import SCORE_COUNT
from .sample import DELAY_FS, SCREEN_MEV, Reduced, Sample, moments_of, places_of
from .template import CURRENT, Template, fit_template

AXIS_DELAYS = 2.0  # the time axis has room for the delays to grow by this factor
MOST_CUT_OFF = 0.005  # of a bunch's charge, beyond that axis


@dataclass(frozen=True, eq=False, repr=False)
class TwinModel(Model):
    """The `parts` are the highest in energy first if `by_energy`, and else the earliest first."""

    mode = TWINS

    parts: tuple[Model, ...]
    by_energy: bool
    together: Template

    @property
    def method(self) -> str:
        return self.parts[0].method

    @property
    def can_adapt(self) -> bool:
        return self.parts[0].can_adapt

    @property
    def template(self) -> Template:
        return self.together

    @property
    def pulses(self) -> int:
        return len(self.parts)

    @property
    def bunches(self) -> int:
        return len(self.parts)

    @property
    def moments_shape(self) -> tuple[int, ...]:
        return self.bunches, *self.parts[0].moments_shape

    @property
    def mask_fs(self) -> float | None:
        return self.parts[0].mask_fs

    def worker(self, device: torch.device) -> TwinWorker:
        return TwinWorker(self, device)

    def describe(self) -> list[str]:
        order = "from the highest in energy" if self.by_energy else "from the earliest"
        return [
            f"Bunch {number} {order}. {' '.join(part.describe())}"
            for number, part in enumerate(self.parts, 1)
        ]


def in_order(islands: Sequence[Slices], by_energy: bool) -> list[int]:
    keys = [-island.screen_mev if by_energy else island.delay_fs for island in islands]
    return sorted(range(len(keys)), key=keys.__getitem__)


def apart(shots: Sequence[Reduced], by_energy: bool) -> list[list[Reduced]]:
    """For each bunch, the shots as if they held it alone."""
    bunches = (
        [replace(shot, slices=shot.islands[n], islands=()) for n in in_order(shot.islands, by_energy)]
        for shot in shots
    )
    return [list(each) for each in zip(*bunches)]


def with_bunches(sample: Sample, bunches: int) -> Sample:
    """Without the shots that have another number."""
    kept = sample.taken(row for row, shot in enumerate(sample.shots) if len(shot.islands) == bunches)
    kept.left_out[Status.BUNCH_COUNT.label] += len(sample.shots) - len(kept.shots)
    return kept


def differ_in_energy(shots: Sequence[Reduced]) -> bool:
    """Whether the bunches lie further apart in energy than in time, each for their size."""

    def gaps(islands: Sequence[Slices]) -> np.ndarray:
        sums = np.array([island.sums.sum(1) for island in islands])
        spread_mev2 = sums[:, 2] / sums[:, 0] - (sums[:, 1] / sums[:, 0]) ** 2
        length_fs2 = [np.average(island.time_fs**2, weights=island.sums[0]) for island in islands]
        places = np.sort([(island.screen_mev, island.delay_fs) for island in islands], axis=0)
        return np.diff(places, axis=0).min(0) ** 2 / np.mean([spread_mev2, length_fs2], axis=1)

    in_energy, in_time = np.median([gaps(shot.islands) for shot in shots], axis=0)
    return bool(in_energy > in_time)


def joined(parts: Sequence[Model], shots: Sequence[Reduced], by_energy: bool) -> TwinModel:
    """The `parts` share a time axis. `shots` are some that they were trained on."""
    own = parts[0].template
    delay_fs = AXIS_DELAYS * np.quantile(
        [abs(island.delay_fs) for shot in shots for island in shot.islands], 0.98
    )
    bins = len(own.time_fs) + 2 * int(np.ceil(delay_fs / own.step_fs))
    step_fs = own.step_fs * int(np.ceil(bins / MAX_BINS))
    first, last = (
        round(float(end) / step_fs) for end in (own.time_fs[0] - delay_fs, own.time_fs[-1] + delay_fs)
    )
    time_fs = step_fs * torch.arange(first, last + 1).double()
    return with_parts(
        TwinModel(None, {}, (), by_energy, fit_template(moments_of(shots, time_fs), time_fs)), parts
    )


def with_parts(model: TwinModel, parts: Sequence[Model]) -> TwinModel:
    """Its `info` lists what differs between the bunches."""
    infos: list[dict[str, Any]] = [part.info for part in parts]
    floors = [info["noise_floor_uj"] for info in infos]
    info = {name: min(each[name] for each in infos) for name in ("training_shots", "validation_shots")} | {
        "left_out": max((each["left_out"] for each in infos), key=lambda counts: sum(counts.values())),
        "noise_floor_uj": [floor for (floor,) in floors] if all(floors) else None,
        "bunches": [
            {name: each.get(name) for name in ("zero_level", "zero_error_uj", "mean_energy_uj")}
            for each in infos
        ],
    }
    return replace(model, parts=tuple(parts), info=model.info | info)


class TwinWorker:
    def __init__(self, model: TwinModel, device: torch.device) -> None:
        self._model, self._device = model, device
        self._workers = [part.worker(device) for part in model.parts]
        self._template, self._own = moved(model.template, device), moved(model.parts[0].template, device)
        self.batch_shots = self._workers[0].batch_shots

    def __call__(self, batch: Sequence[Reduced], masks_fs: Tensor | None = None) -> Findings:
        """Each bunch has one mask, so `masks_fs` changes nothing."""
        bunches = apart(batch, self._model.by_energy)
        places = torch.stack([places_of(shots, self._device) for shots in bunches], dim=1)
        return self._joined([worker(shots) for worker, shots in zip(self._workers, bunches)], places)

    def measure(self, moments: Tensor, places: Tensor) -> Findings:
        workers = [cast(AdaptiveWorker, worker) for worker in self._workers]
        return self._joined([w.measure(moments[:, n], places[:, n]) for n, w in enumerate(workers)], places)

    @torch.inference_mode()
    def _joined(self, parts: list[Findings], places: Tensor) -> Findings:
        def each(name: str) -> Tensor:
            return torch.stack([part.columns[name] for part in parts], dim=1)

        delay_fs, pairs = places[..., DELAY_FS], [part.moments() for part in parts]
        own_ka = torch.stack([measured[:, CURRENT] for measured, _ in pairs], dim=1)
        charge_pc, screen_mev = own_ka.sum(2) * self._own.step_fs, places[..., SCREEN_MEV]
        energy_mev = screen_mev - (screen_mev * charge_pc).sum(1, keepdim=True) / charge_pc.sum(
            1, keepdim=True
        )
        profiles = [own_ka, each("power_gw"), each("power_err_gw") ** 2, each("s1_power_gw")]
        current_ka, power_gw, variance, s1_power_gw = self._on_axis(
            torch.stack(profiles, dim=2), delay_fs
        ).unbind(2)
        names = [
            name
            for name, values in parts[0].columns.items()
            if name.startswith("pulse_") and values.ndim == 2
        ]
        per_pulse = {name: each(name)[..., 0] for name in names}
        per_pulse["pulse_time_fs"] = per_pulse["pulse_time_fs"] + delay_fs
        order = per_pulse["pulse_time_fs"].argsort(dim=1)[..., None]
        per_pulse |= {"bunch_time_fs": delay_fs, "bunch_energy_mev": energy_mev, "bunch_charge_pc": charge_pc}
        per_pulse |= {
            "bunch_duration_fs": each("duration_fs"),
            "bunch_duration_err_fs": each("duration_err_fs"),
        }
        cut_off = current_ka.sum(2) * self._template.step_fs < (1 - MOST_CUT_OFF) * charge_pc
        columns = pulse_columns(per_pulse, torch.diag_embed(per_pulse["pulse_energy_err_uj"] ** 2)) | {
            "power_gw": power_gw.sum(1),
            "power_err_gw": variance.sum(1).sqrt(),
            "s1_power_gw": s1_power_gw.sum(1),
            "bunch_power_gw": power_gw.take_along_dim(order, dim=1),
            "pulse_count": each("pulse_count").sum(1),
            "status": each("status").maximum(cut_off * Status.UNFAMILIAR_BUNCH).amax(1),
        }

        def together() -> tuple[Tensor, Tensor]:
            measured, reference = (
                self._pooled(torch.stack(side, dim=1), delay_fs, energy_mev) for side in zip(*pairs)
            )
            return measured, reference

        scores = torch.cat([part.scores[:, : SCORE_COUNT // len(parts)] for part in parts], dim=1)
        read = [part.slice_moments for part in parts if part.slice_moments is not None]
        return Findings(
            with_duration(columns, self._template.time_fs),
            (current_ka.sum(1) > 0).double(),
            together,
            functional.pad(scores, (0, SCORE_COUNT - scores.shape[1])),
            slice_moments=torch.stack(read, dim=1) if read else None,
            places=places if read else None,
            parts=parts,
        )

    def _on_axis(self, profiles: Tensor, delay_fs: Tensor) -> Tensor:
        """(shots, bunches, count, bins) from each bunch's axis to that of all. Their sums are conserved."""
        own, template = self._own, self._template
        edges_fs = template.time_fs[0] + template.step_fs * (
            torch.arange(len(template.time_fs) + 1, device=delay_fs.device) - 0.5
        )
        position = ((edges_fs - delay_fs[..., None, None] - own.time_fs[0]) / own.step_fs + 0.5).clamp(
            0, len(own.time_fs)
        )
        running, index = functional.pad(profiles, (1, 1)).cumsum(3), position.long()
        before, after = (running.take_along_dim(index + more, dim=3) for more in (0, 1))
        return before.lerp(after, position.frac()).diff() * (own.step_fs / template.step_fs)

    def _pooled(self, moments: Tensor, delay_fs: Tensor, energy_mev: Tensor) -> Tensor:
        """The moments (shots, 3, bins) of all bunches (shots, bunches, 3, bins) together."""
        current, mean, variance = moments.unbind(2)
        mean = mean + energy_mev[..., None]
        sums = self._on_axis(
            torch.stack([current, current * mean, current * (variance + mean**2)], dim=2), delay_fs
        ).sum(1)
        mean, square = (sums[:, 1:] / sums[:, :1].clamp(min=1e-9)).unbind(1)
        return torch.stack([sums[:, 0], mean, (square - mean**2).clamp(min=0)], dim=1)
