"""The tests of a model against many shots, on scores that are drawn."""

import numpy as np
import pytest

from femtopixar_psana.analysis.changepoints import BLOCK_SHOTS, Stretch, find_stretches
from femtopixar_psana.analysis.running_test import RunningTest
from femtopixar_psana.methods.common.misfit import MOST_SCORE, SCORE_COUNT

MODEL_SHOTS = 2000


def drawn(*parts, seed=0):
    """Each part is its shots and the mean of one score, and perhaps that score's rms."""
    rng, drawn = np.random.default_rng(seed), []
    for shots, mean, *rms in parts:
        drawn.append(rng.standard_normal((shots, SCORE_COUNT), np.float32))
        drawn[-1][:, 7] = mean + (rms or [1])[0] * drawn[-1][:, 7]
    return np.concatenate(drawn).clip(-MOST_SCORE, MOST_SCORE)


def stretches_of(scores):
    found = find_stretches(np.split(scores, range(1000, len(scores), 1000)), len(scores), MODEL_SHOTS)
    assert [each.first for each in found] + [len(scores)] == [0] + [each.stop for each in found]
    return found


@pytest.mark.parametrize(("shots", "mean"), [(1, 2), (7, 1), (21, 0), (800, 0.25), (60_000, 0.25)])
def test_a_misfit_that_is_too_short_or_too_slight_is_none(shots, mean):
    assert stretches_of(drawn((shots, mean))) == [Stretch(0, shots, True)]


@pytest.mark.parametrize(("mean", "rms"), [(0.7, 1), (2, 3), (5, 0.1)])
def test_a_steady_misfit_is_one_stretch_however_it_scatters(mean, rms):
    for seed in range(10):
        assert stretches_of(drawn((2000, mean, rms), seed=seed)) == [Stretch(0, 2000, False)]


@pytest.mark.parametrize(
    "parts",
    [
        [(410, 0), (600, 2)],
        [(500, 2), (333, -2)],
        [(20_013, 0), (90, 3), (9000, 0)],
        [(30, 4), (900, 0)],
        [(300, 0), (310, 2), (320, 0), (330, 2), (340, 4)],
    ],
    ids=["one change", "two misfits", "short in long", "at the start", "many"],
)
def test_each_change_is_found_to_a_block(parts):
    for seed in range(3):
        truth = np.concatenate([np.full(shots, mean) for shots, mean in parts])
        found = stretches_of(drawn(*parts, seed=seed))
        for first, stop, fits in found:
            if fits is not None:
                assert np.ptp(truth[first:stop]) == 0 and fits == (truth[first] == 0)
        unsure = sum(stop - first for first, stop, fits in found if fits is None)
        assert unsure <= 3 * BLOCK_SHOTS * (len(parts) - 1)


@pytest.mark.parametrize(("mean", "within"), [(4, 12), (1.5, 30), (0.8, 200)])
def test_the_running_test_flags_a_change_and_recovers(mean, within):
    flagged = RunningTest(MODEL_SHOTS)(drawn((1000, 0), (500, mean), (400, 0)))
    assert not flagged[:1000].any() and flagged[1000 + within : 1500].all() and not flagged[1700:].any()


def test_the_running_test_does_not_depend_on_the_batch():
    scores = drawn((300, 0), (300, 0.6), (300, 0))
    whole = RunningTest(MODEL_SHOTS)(scores)
    for size in (1, 7, 250):
        test = RunningTest(MODEL_SHOTS)
        batches = np.split(scores, range(size, len(scores), size))
        assert whole.any() and np.array_equal(np.concatenate([test(batch) for batch in batches]), whole)
