"""Shots in, result rows out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch

from .columns import FROM_SHOT, blank_rows, row_dtype
from .imaging.bunch import find_bunch
from .imaging.dark import Dark
from .imaging.slices import Slices, resample, row_energy_mev, slice_bunch
from .method.estimator import Estimate, Estimator
from .method.model import Model
from .method.readout import read_out
from .records import moved
from .reference.picture import draw_reference
from .shot import Shot
from .status import Rejected, Status

BATCH_SHOTS = 64


@dataclass(frozen=True, eq=False)
class Reference:
    """A shot's crop and its lasing-off twin, in counts, on ascending axes. `masked` marks columns."""

    measured: np.ndarray
    lasing_off: np.ndarray
    time_fs: np.ndarray
    energy_mev: np.ndarray
    masked: np.ndarray


class Analyzer:
    """A model made ready on one torch device. `dark` replaces the model's own."""

    def __init__(self, model: Model, dark: Dark | None = None, device: str | torch.device = "cpu") -> None:
        self.dark, self.time_fs = dark or model.dark, model.time_fs
        self.dtype = row_dtype(model.prior.pulses, len(self.time_fs))
        self.device = torch.device(device)
        self._limits = moved(model.limits, self.device)
        self._estimator = moved(Estimator(model.inpainter, model.prior), self.device)

    def analyze(self, shots: Iterable[Shot]) -> np.ndarray:
        """One row for each shot, in the order given, as a structured array."""
        return np.concatenate([np.empty(0, self.dtype), *self.batches(shots)])

    def batches(self, shots: Iterable[Shot], size: int = BATCH_SHOTS) -> Iterator[np.ndarray]:
        """The same rows, a batch at a time. A frame is let go as soon as it is reduced to slices."""
        shots = iter(shots)
        while True:
            labels, statuses, usable = [], [], []
            for shot in islice(shots, size):
                labels.append([getattr(shot, name) for name in FROM_SHOT])
                try:
                    usable.append(slice_bunch(find_bunch(shot, self.dark)))
                    statuses.append(Status.OK)
                except Rejected as rejected:
                    statuses.append(rejected.status)
            if not labels:
                return
            rows = blank_rows(len(labels), self.dtype)
            for name, values in zip(FROM_SHOT, zip(*labels)):
                rows[name] = values
            rows["status"] = statuses
            if usable:
                self._fill(rows, usable)
            yield rows

    def reference(self, shot: Shot) -> Reference:
        """Draw any shot that holds a whole bunch, flagged or not. Raises `Rejected` for the rest."""
        bunch = find_bunch(shot, self.dark)
        slices = slice_bunch(bunch)
        estimate, template = self._estimate([slices]), self._estimator.template
        change = template.moments(estimate.inpainted) - template.moments(estimate.measured)
        mask = estimate.mask[0].cpu().numpy() > 0
        _, shift_mev, widening = (
            np.interp(slices.time_fs, self.time_fs[mask], values[mask]) for values in change[0].cpu().numpy()
        )
        masked = np.interp(slices.time_fs, self.time_fs, mask, 0, 0) > 0.5
        energy_mev = row_energy_mev(bunch)
        picture = draw_reference(bunch.counts, energy_mev, masked, shift_mev, -widening)
        centre_mev = slices.sums[1].sum() / shot.charge_pc
        return Reference(bunch.counts, picture, slices.time_fs, energy_mev - centre_mev, masked)

    def _estimate(self, slices: Sequence[Slices]) -> Estimate:
        moments = torch.from_numpy(resample(slices, self.time_fs)).to(self.device)
        return self._estimator(self._estimator.template.deviations(moments))

    def _fill(self, rows: np.ndarray, usable: Sequence[Slices]) -> None:
        tensors = read_out(self._estimator, self._estimate(usable), self._limits)
        columns = {name: values.cpu().numpy() for name, values in tensors.items()}
        analysed, status = np.flatnonzero(rows["status"] == Status.OK), columns.pop("status")
        rows["status"][analysed] = status
        trusted = status == Status.OK
        for name, values in columns.items():
            rows[name][analysed[trusted]] = values[trusted]
