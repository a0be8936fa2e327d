"""What a lasing run says about its mode, with no option given."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import fired

import femtopixar_psana as fp
from femtopixar_psana.methods.common.sample import Sample, collect, moments_of
from femtopixar_psana.methods.common.selection import choose_lasing_off
from femtopixar_psana.methods.common.template import fit_template
from femtopixar_psana.methods.default.choosing import choose_mode
from femtopixar_psana.methods.default.lasing_mode import LasingMode, mode_against_monitor, mode_against_off
from femtopixar_psana.methods.default.screening import pulse_scores


@pytest.mark.parametrize(
    ("changes", "peaks"),
    [
        ({}, 2),
        ({"slots_fs": (5.0,)}, 1),
        ({"slots_fs": (-25.0, 0.0, 25.0)}, 3),
        ({"pulse_uj": 8.0}, 2),
        ({"spread_mev": 3.5}, 2),
        ({"slots_fs": (), "pulse_uj": 400.0}, None),
    ],
    ids=["a pair", "one", "three", "a weak pair", "a pair and a hotter bunch", "all along"],
)
def test_the_pulses_are_counted(dark, changes, peaks):
    off = collect(
        next(fired("pair20", 100, 6, False, slots_fs=changes.get("slots_fs", (-8.0, 12.0)))), dark
    ).shots
    shots, time_fs = (
        collect(next(fired("pair20", 150, 7, **changes)), dark).shots,
        torch.arange(-85.0, 85).double(),
    )
    template = fit_template(moments_of(off, time_fs), time_fs)
    off, lasing = (template.deviations(moments_of(each, time_fs)) for each in (off, shots))
    seen = mode_against_off(template, off, lasing)
    assert seen.whole_bunch if peaks is None else (seen.whole_bunch, len(seen.peaks_fs)) == (False, peaks)
    by_monitor = mode_against_monitor(template, lasing, torch.tensor([s.gem_uj for s in shots]).double())
    assert by_monitor.whole_bunch == seen.whole_bunch


def test_what_the_user_gives_goes_first():
    whole, triple = LasingMode(0.8, [0.0]), LasingMode(0.3, [-20.0, 0.0, 20.0])
    for options, seen, chosen in (
        ({}, None, (2, False)),
        ({}, triple, (3, False)),
        ({}, whole, (1, True)),
        ({"pulses": 1}, whole, (1, True)),
        ({"pulses": 2}, triple, (2, False)),
        ({"preset": "paper"}, triple, (2, False)),
        ({"whole_bunch": True}, triple, (1, True)),
        ({"whole_bunch": False, "pulses": 2}, whole, (2, False)),
    ):
        settings = choose_mode(fp.TrainSettings(**options), seen).settings
        assert (settings.pulses, settings.whole_bunch) == chosen


def test_shots_with_strong_microbunching_are_not_taken_to_lase(dark):
    """Blur turns a ripple in energy into spread, which is what a pulse adds."""
    shots = [
        replace(shot, gem_uj=np.nan)
        for seed, ripple_mev in enumerate((0.6, 0.8, 1.0, 1.3))
        for shot in next(fired("pair20", 80, seed, False, microbunching_mev=ripple_mev, spread_mev=1.5))
    ]
    chosen = choose_lasing_off(
        Sample(collect(shots, dark).shots), None, fp.TrainSettings(min_shots=3), pulse_scores
    )
    assert len(chosen.shots) >= 0.98 * len(shots)
