"""Shots that come one at a time are measured by a replay of the worker's calls."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import femtopixar_psana as fp
from femtopixar_psana.core.replay import Replay


def assert_as_in_a_batch(model, shots):
    analyzer = fp.Analyzer(model, running_test=False)
    together = np.concatenate(list(analyzer.records(shots)))
    alone = np.concatenate(list(analyzer.records(shots, 1)))
    assert analyzer._single._replays and (together["status"] == 0).any()
    for name in together.dtype.names:
        np.testing.assert_allclose(alone[name], together[name], rtol=1e-3, atol=2e-3, err_msg=name)
    return together


@pytest.mark.parametrize("learned", [True, False])
def test_pulses_with_odd_shots_among_them(learned, model, scored, off_shots):
    shots = scored[0][:60] + off_shots[:10]
    shots[10], shots[11] = replace(shots[10], image=shots[10].image[::-1]), replace(shots[11], fs_per_px=1.4)
    shots[12] = replace(
        shots[12], image=shots[12].image.repeat(2, axis=1), fs_per_px=0.5, dark_subtracted=True
    )
    rows = assert_as_in_a_batch(replace(model, prior=replace(model.prior, learned=learned)), shots)
    assert len(set(rows["status"])) >= 3


@pytest.mark.parametrize("mode", ["taper", "twin"])
def test_whole_and_twin_bunches(mode, request):
    runs = request.getfixturevalue(mode)
    assert_as_in_a_batch(runs.model, runs.shots[:40] + runs.off[:5])


def test_what_is_changed_in_place_starts_afresh_on_each_call():
    def function(x):
        total = torch.zeros(3, dtype=x.dtype)
        total[1:] += x.cumsum(0)[:2] * torch.arange(2)
        return {"total": total, "sorted": x.sort().values}

    replay = Replay(function, [torch.ones(3, dtype=torch.float64)])
    for values in ([3.0, 1.0, 2.0], [5.0, 7.0, -1.0]):
        found, expected = replay(np.array(values)), function(torch.tensor(values, dtype=torch.float64))
        assert all(np.array_equal(found[name], expected[name]) for name in expected)


def test_a_function_that_a_value_steers_is_refused():
    with pytest.raises(ValueError, match="depend on its input"):
        Replay(lambda x: {"x": x if x.sum() > 0 else -x}, [torch.ones(2)])
