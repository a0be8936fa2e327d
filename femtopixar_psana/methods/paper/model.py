"""A model of the paper's preset, and its worker."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...core.status import Status
from ...core.tensors import moved
from ...imaging.square import SIDE_PX
from ..common.interface import Findings
from ..common.plain_readout import PlainModel, PlainReadout
from ..common.sample import Reduced
from .network import ImageUNet
from .numbers import Geometry
from .pictures import Pictures, column_mask
from .search import MASKS, find_masks

SCALE_TOLERANCE = 0.05  # the network knows pixels, not fs and MeV
BYTES_PER_CHANNEL = 10 * 4 * SIDE_PX**2  # one shot's pass at its peak, for each channel of the first level
CPU_BYTES, GPU_BYTES = 48 << 20, 8 << 30  # the CPU's also keeps a batch to seconds, which a kill would lose
MOST_BATCH_SHOTS = 256


@dataclass(frozen=True, eq=False, repr=False)
class PaperModel(PlainModel):
    """`peak` is the usual height of a `Square`. The scales are those of the training shots."""

    method = "paper"
    needs_squares = True

    network: ImageUNet
    geometry: Geometry
    peak: float
    fs_per_px: float
    mev_per_px: float

    @property
    def mask_fs(self) -> float:
        return self.geometry.mask_px * self.fs_per_px

    @property
    def masks(self) -> int:
        return MASKS

    def own_worker(self, device: torch.device) -> PaperWorker:
        return PaperWorker(self, device)

    def describe(self) -> list[str]:
        (width,), (first, last) = self.network.arguments, self.geometry.search_span
        return [
            f"The paper's U-Net, with {width} to {16 * width} channels.",
            f"Masks: {self.geometry.mask_px} px wide, searched in columns {first} to {last}.",
        ]

    @torch.no_grad()
    def cpu_seconds_per_shot(self) -> float:
        network, blank = self.network.eval(), torch.zeros(1, 1, SIDE_PX, SIDE_PX)
        columns = slice(self.geometry.search_span[0], self.geometry.candidates[0] + self.geometry.mask_px)
        seconds = []
        for _ in range(2):  # the first pass sets things up
            began = time.perf_counter()
            encoded = network.encode(blank)
            between = time.perf_counter()
            network.under_mask(blank, encoded, columns)
            # Besides the candidates there are the encoder and a whole pass, which is three times that.
            seconds.append(
                4 * (between - began) + len(self.geometry.candidates) * (time.perf_counter() - between)
            )
        return min(seconds)


class PaperWorker:
    def __init__(self, model: PaperModel, device: torch.device) -> None:
        self._model, self._device, self._readout = model, device, PlainReadout(model.basis, device)
        self._network = moved(model.network, device).eval().to(memory_format=torch.channels_last)
        on_gpu, (width,) = device.type == "cuda", model.network.arguments
        self.half = on_gpu
        self.batch_shots = min(
            max(1, (GPU_BYTES if on_gpu else CPU_BYTES) // (width * BYTES_PER_CHANNEL)), MOST_BATCH_SHOTS
        )

    @torch.no_grad()
    def __call__(self, batch: Sequence[Reduced], masks_fs: Tensor | None = None) -> Findings:
        model, time_fs, width = self._model, self._readout.time_fs, self._model.geometry.mask_px
        pictures = Pictures.of(batch, model.peak, self._device)
        if masks_fs is None:
            starts = find_masks(self._network, model.geometry, pictures, self.half)
        else:
            starts = ((masks_fs - pictures.start_fs) / pictures.fs_per_px - (width - 1) / 2).round().long()
        drawn = pictures.drawn(self._network(pictures.images * ~column_mask(starts, width)))
        measured = pictures.measured()
        centres_fs = pictures.start_fs + (starts + (width - 1) / 2) * pictures.fs_per_px
        mask = ((time_fs - centres_fs[..., None]).abs() <= width / 2 * pictures.fs_per_px[..., None]).any(1)
        found = self._readout(
            measured.on_axis(time_fs),
            pictures.reference(measured, drawn).on_axis(time_fs),
            mask.double(),
            centres_fs[:, : model.pulses],
        )
        scales = torch.cat(
            [pictures.fs_per_px / model.fs_per_px, pictures.mev_per_px / model.mev_per_px], dim=1
        )
        found.columns["status"].masked_fill_(
            ((scales - 1).abs() > SCALE_TOLERANCE).any(1), Status.UNFAMILIAR_BUNCH
        )
        return replace(found, pictures=drawn[:, 0] * model.peak)
