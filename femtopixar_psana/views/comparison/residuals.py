"""The paper's A8: what a method makes of lasing-off shots that it has not seen."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import RegularGridInterpolator

from ...analysis.analyzer import Analyzer
from ...analysis.inspection import Reference
from ...core.shot import Shot
from ...core.status import Rejected, Status
from ...imaging.square import SIDE_PX
from ...methods.common.interface import Model
from ...methods.paper.model import PaperModel
from ...methods.paper.numbers import RANDOM_MASKS_PER_SHOT, Geometry


@dataclass(frozen=True, eq=False)
class Residuals:
    """Equation S4 in each set of random masks, and pulse energies (trials, pulses), which should be zero."""

    reference_error: np.ndarray
    next_shot_error: np.ndarray
    random_uj: np.ndarray
    searched_uj: np.ndarray


def relative_squared_error(other: np.ndarray, shot: Reference) -> float:
    """Equation S4 within the masks, for images whose peak is 1."""
    measured, other = (image[:, shot.masked] / shot.measured.max() for image in (shot.measured, other))
    return float(np.square(other - measured).sum() / measured.sum())


def random_masks_fs(model: Model, rng: np.random.Generator) -> list[float]:
    """As in the paper's training: anywhere in the span, with gaps of up to 40 px for each 16 of mask."""
    paper, (first, last) = Geometry(), model.template.core_fs
    if isinstance(model, PaperModel):
        first, last = ((column - SIDE_PX / 2) * model.fs_per_px for column in model.geometry.training_span)
    width = model.mask_fs or paper.mask_px * model.template.step_fs
    room = max(last - first - model.masks * width, 0)
    gaps = rng.uniform(0, min(width * paper.max_gap_px / paper.mask_px, room / model.masks), model.masks - 1)
    return (first + width / 2 + rng.uniform(0, room - gaps.sum()) + np.cumsum([0, *gaps + width])).tolist()


def measure_residuals(analyzer: Analyzer, shots: Iterable[Shot], seed: int) -> Residuals:
    rng, errors, energies = np.random.default_rng(seed), [], []
    searched = []
    earlier: list[Reference] = []
    for shot in shots:
        try:
            trials = [
                analyzer.inspect(shot, random_masks_fs(analyzer.model, rng))
                for _ in range(RANDOM_MASKS_PER_SHOT)
            ]
        except Rejected:
            continue
        searched.append(shot)
        energies += [trial.row["pulse_energy_uj"] for trial in trials]
        references = [trial.reference() for trial in trials]
        if earlier:
            moved = _on_axes_of(references[0], earlier[0])
            errors += [
                [relative_squared_error(image, each) for image in (each.lasing_off, moved)]
                for each in earlier
            ]
        earlier = [each for each in references if each.measured[:, each.masked].sum() > 0]
    rows, pulses = analyzer.analyze(searched), analyzer.model.pulses
    own, following = np.reshape(errors, (-1, 2)).T
    return Residuals(
        own,
        following,
        np.reshape(energies, (-1, pulses)),
        rows["pulse_energy_uj"][rows["status"] == Status.OK],
    )


def _on_axes_of(shot: Reference, other: Reference) -> np.ndarray:
    """Both are centred on their centres of mass."""
    image = RegularGridInterpolator((shot.energy_mev, shot.time_fs), shot.measured, "nearest", False, 0.0)
    return image(tuple(np.meshgrid(other.energy_mev, other.time_fs, indexing="ij")))
