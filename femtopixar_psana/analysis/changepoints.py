"""Cuts a series of shots where the means of their scores change, by circular binary segmentation."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ..methods.common.misfit import SCORE_COUNT, TOLERANCE, misfits

BLOCK_SHOTS = 20
FALSE_CHANGE_RATE = 1e-3  # for each search
WINDOWS_AT_ONCE = 2048


class Stretch(NamedTuple):
    """Shots from `first` up to `stop`. `fits` is None around a change, whose very shot is unknown."""

    first: int
    stop: int
    fits: bool | None


def find_stretches(scores: Iterable[np.ndarray], count: int, model_shots: int) -> list[Stretch]:
    """`scores` of `count` shots come in chunks (shots, SCORE_COUNT), all but the last of whole blocks."""
    blocks = _Blocks(scores, count, model_shots)
    pieces, end = blocks.pieces(), len(blocks.edges) - 1
    stretches: list[Stretch] = []
    reached = 0
    for first, stop, fits in pieces:
        first, stop = first + (first > 0), stop - (stop < end)
        if first < stop:
            stretches += [Stretch(reached, first, None)] * (reached < first) + [Stretch(first, stop, fits)]
            reached = stop
    stretches += [Stretch(reached, end, None)] * (reached < end)
    edges = blocks.edges
    return [Stretch(int(edges[first]), int(edges[stop]), fits) for first, stop, fits in stretches]


class _Blocks:
    """Its stretches count in blocks."""

    def __init__(self, scores: Iterable[np.ndarray], count: int, model_shots: int) -> None:
        self.edges, self._model_shots = np.append(np.arange(0, count, BLOCK_SHOTS), count), model_shots
        self._totals = np.zeros((len(self.edges), SCORE_COUNT))  # cumulative
        self._scatter = np.zeros((len(self.edges) - 1, SCORE_COUNT), np.float16)  # squares within each block
        block = 0
        for chunk in scores:
            starts = np.arange(0, len(chunk), BLOCK_SHOTS)
            sums, squares = (np.add.reduceat(each, starts, dtype=float) for each in (chunk, chunk**2))
            shots, stop = np.diff(starts, append=len(chunk))[:, None], block + len(starts)
            self._totals[block + 1 : stop + 1] = self._totals[block] + sums.cumsum(0)
            self._scatter[block:stop], block = squares - sums**2 / shots, stop

    def pieces(self) -> list[Stretch]:
        """Neighbours differ, and never both fit."""
        pieces: list[Stretch] = []
        waiting = [(0, len(self.edges) - 1)]
        while waiting:
            first, stop = waiting.pop()
            if cuts := self._cuts(first, stop):
                waiting += reversed(list(zip(cuts, cuts[1:])))
                continue
            fits = not self._misfits(first, stop)
            last = pieces[-1] if pieces and pieces[-1].fits == fits else None
            if last and (fits or not self._differs(last.first, stop, last.first, first)):
                first = pieces.pop().first  # a window's edge need not be a change
            pieces.append(Stretch(first, stop, fits))
        return pieces

    def _cuts(self, first: int, stop: int) -> list[int]:
        """The ends and the changes between them; none if there is no change, or if all of it fits."""
        starts, stops = _windows(first, stop)
        if stop - first < 2 or not _in_turns(self._misfits, starts, stops).any():
            return []
        variance = self._variance(first, stop)

        def best(starts: np.ndarray | int, stops: np.ndarray | int) -> tuple[int, int]:
            starts, stops = np.broadcast_arrays(starts, stops)
            sigmas = _in_turns(
                lambda start, end: self._contrast(first, stop, start, end, variance)[1].max(-1), starts, stops
            )
            return int(starts[sigmas.argmax()]), int(stops[sigmas.argmax()])

        heads = np.arange(first + 1, stop)
        start, end = best(np.append(starts, np.full_like(heads, first)), np.append(stops, heads))
        start, end = best(start, np.arange(start + 1, stop + 1))
        start, end = best(np.arange(first, end), end)
        return sorted({first, start, end, stop}) if self._differs(first, stop, start, end) else []

    def _differs(self, first: int, stop: int, start: int, end: int) -> bool:
        """Whether a window differs from the rest of a stretch significantly, and so that it matters."""
        difference, sigmas = self._contrast(first, stop, start, end, self._variance(first, stop))
        tests = 2 * SCORE_COUNT * 4 * (stop - first)  # either sign, and about four windows for each block
        significant = sigmas > -NormalDist().inv_cdf(FALSE_CHANGE_RATE / tests)
        if not significant.any():
            return False
        (sums, shots), (inner, within) = self._sums(first, stop), self._sums(start, end)
        rest_misfits = misfits(sums - inner, shots - within, self._model_shots)
        return bool((difference[significant] > TOLERANCE).any() or rest_misfits != self._misfits(start, end))

    def _contrast(
        self, first: int, stop: int, starts: np.ndarray | int, stops: np.ndarray | int, variance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """How far each score's mean in each window lies from that in the rest, and that in sigmas."""
        (sums, shots), (inner, within) = self._sums(first, stop), self._sums(starts, stops)
        within = np.asarray(within)[..., None]
        rest = shots - within
        difference = np.abs(inner / within - (sums - inner) / np.maximum(rest, 1))
        return difference, difference * np.sqrt(within * rest / shots / variance)

    def _variance(self, first: int, stop: int) -> np.ndarray:
        """Where the model does not fit, scores scatter by more than 1."""
        freedom = self.edges[stop] - self.edges[first] - (stop - first)
        return np.maximum(self._scatter[first:stop].sum(0, dtype=float) / max(freedom, 1), 1)

    def _sums(self, starts: np.ndarray | int, stops: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        return self._totals[stops] - self._totals[starts], self.edges[stops] - self.edges[starts]

    def _misfits(self, starts: np.ndarray | int, stops: np.ndarray | int) -> np.ndarray:
        return misfits(*self._sums(starts, stops), self._model_shots)


def _windows(first: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """Of 1, 2, 4, ... blocks, overlapping by half, and the whole. A short change fills most of one."""
    lengths = [2**power for power in range((stop - first - 1).bit_length() + 1)]
    starts = [np.arange(first, stop, max(length // 2, 1)) for length in lengths]
    stops = [np.minimum(each + length, stop) for each, length in zip(starts, lengths)]
    return np.concatenate(starts), np.concatenate(stops)


def _in_turns(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], starts: np.ndarray, stops: np.ndarray
) -> np.ndarray:
    turns = (slice(first, first + WINDOWS_AT_ONCE) for first in range(0, len(starts), WINDOWS_AT_ONCE))
    return np.concatenate([function(starts[turn], stops[turn]) for turn in turns])
