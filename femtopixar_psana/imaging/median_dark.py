"""Makes a dark from frames without beam."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from ..core.errors import InputError
from ..core.sampling import subsample
from ..core.shot import Shot
from ..core.status import Rejected, Status
from .dark import Dark
from .signal import crop_signal

DARK_FRAMES = 200  # the median's own noise is then under a tenth of one frame's
MIN_FRAMES, FEWEST_DROPPED = 3, 10
FRAMES_CHECKED = 15
BAND_ROWS = 16


class BeamOnScreen(InputError):
    pass


def first_frames(shots: Iterable[Shot]) -> list[Shot]:
    """Copies, as a camera's driver may fill one buffer again and again."""
    framed = (replace(shot, image=shot.image.copy()) for shot in shots if shot.image is not None)
    return list(islice(framed, DARK_FRAMES))


def dropped_shots(shots: Iterable[Shot]) -> list[Shot]:
    """The first frames that show no bunch."""
    return first_frames(shot for shot in shots if shot.image is not None and _is_empty(shot.image))


def make_dark(shots: Iterable[Shot]) -> Dark:
    """The pixel-wise median of the first 200 frames; of a run with beam, those of its dropped shots."""
    shots = iter(shots)
    first = first_frames(shots)
    try:
        return median_of(first)
    except BeamOnScreen:
        return of_dropped_shots(dropped_shots(chain(first, shots)))


def of_dropped_shots(shots: list[Shot]) -> Dark:
    if len(shots) < FEWEST_DROPPED:
        raise InputError(
            f"these frames show a bunch, and only {len(shots)} are empty; a dark needs a run without beam "
            f"on the screen, or one with {FEWEST_DROPPED} dropped shots"
        )
    return median_of(shots)


def median_of(shots: list[Shot]) -> Dark:
    shots = shots[:DARK_FRAMES]
    images = [shot.image for shot in shots if shot.image is not None]
    if len(images) < MIN_FRAMES:
        raise InputError(f"a dark needs at least {MIN_FRAMES} camera frames, and there are {len(images)}")
    shapes, origins = {image.shape for image in images}, {shot.origin_px for shot in shots} - {None}
    if len(shapes) > 1 or len(origins) > 1:
        raise InputError(
            f"the camera region changes within the dark run (sizes {sorted(shapes)}, from pixels {origins}); "
            "take one with a fixed region"
        )
    counts = np.empty(shapes.pop(), np.float32)
    for top in range(0, len(counts), BAND_ROWS):  # in bands, so that the frames are never copied whole
        band = np.stack([image[top : top + BAND_ROWS] for image in images])
        counts[top : top + BAND_ROWS] = np.median(
            np.moveaxis(band, 0, -1).copy(), axis=-1, overwrite_input=True
        )
    if not np.isfinite(counts).all():
        raise InputError("the dark frames hold NaN or infinity; export them as the camera recorded them")
    checked = subsample(images, FRAMES_CHECKED)
    if sum(_shows_beam(image, counts) for image in checked) > len(checked) / 4:
        raise BeamOnScreen("these frames show a bunch; a dark needs a run without beam on the screen")
    return Dark(counts, len(images), next(iter(origins), None))


def _is_empty(image: np.ndarray) -> bool:
    try:
        crop_signal(image, np.broadcast_to(np.float32(0), image.shape))
    except Rejected as rejected:
        return rejected.status == Status.NO_BUNCH
    return False


def _shows_beam(image: np.ndarray, median: np.ndarray) -> bool:
    """A bunch jitters, so it stands out from the median even of frames that all hold one."""
    try:
        crop_signal(image, median)
    except Rejected as rejected:
        return rejected.status == Status.SATURATED
    return True
