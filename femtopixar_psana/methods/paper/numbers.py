"""The paper's numbers, by the section that gives them. Places are columns of the 240 x 240 square."""

from __future__ import annotations

from dataclasses import dataclass

# A3
LEARNING_RATE, WEIGHT_DECAY, BATCH_SHOTS = 1e-4, 1e-8, 32
COM_WEIGHT = 1e-4
TRAINING_SHOTS, VALIDATION_SHOTS = 30_000, 1_500
LEAST_GAIN, PATIENCE_ROUNDS = 7.5e-7, 25

# A5, A8 and Fig. 4
STUDIED_MASKS_PX = (8, 12, 16, 20, 24)
RANDOM_MASKS_PER_SHOT = 10
CLEAR_PULSE_UJ = 15.0


@dataclass(frozen=True)
class Geometry:
    """A4. A span holds whole masks, and the gap between two masks counts from edge to edge."""

    mask_px: int = 16
    training_span: tuple[int, int] = (60, 180)
    max_gap_px: int = 40
    search_span: tuple[int, int] = (100, 161)
    dummy_start: int = 62

    @property
    def candidates(self) -> range:
        """The first column of each mask that the search tries."""
        return range(self.search_span[0], self.search_span[1] - self.mask_px + 1)
