from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage
from support import BEAMLINE, shots_of

import femtopixar_psana as fp
from femtopixar_psana.imaging.bunch import find_bunch
from femtopixar_psana.imaging.faults import remove_stripes
from femtopixar_psana.imaging.moments import SliceBatch
from femtopixar_psana.imaging.region import median_above, widen
from femtopixar_psana.imaging.slices import choose_time_axis, slice_bunch

AXIS_FS = np.arange(-90.0, 91)


def resample(slices, time_fs):
    return SliceBatch.of(slices, torch.device("cpu")).on_axis(torch.from_numpy(time_fs)).numpy()


def moments(shot, dark):
    return resample([slice_bunch(find_bunch(shot, dark))], AXIS_FS)[0]


def status_of(shot, dark):
    try:
        find_bunch(shot, dark)
    except fp.Rejected as rejected:
        return rejected.status
    return fp.Status.OK


@pytest.mark.parametrize("seed", range(5))
def test_fast_filters_equal_scipys(seed):
    rng = np.random.default_rng(seed)
    counts = rng.normal(size=rng.integers(5, 60, 2))
    assert np.array_equal(median_above(counts, 0.2), ndimage.median_filter(counts, 3, mode="nearest") > 0.2)
    region, (rows, columns) = counts > 2, rng.integers(0, 12, 2)
    box = np.ones((2 * rows + 1, 2 * columns + 1))
    assert np.array_equal(widen(region.view(np.uint8), rows, columns), ndimage.binary_dilation(region, box))


@pytest.mark.parametrize("fs_per_px", [0.7, -0.7, 2.5])
@pytest.mark.parametrize("mev_per_px", [0.4, -0.4])
def test_a_known_bunch_gives_its_current_chirp_and_spread(fs_per_px, mev_per_px):
    energy, time = np.meshgrid(
        (np.arange(200) - 90) * mev_per_px, (np.arange(300) - 160.3) * fs_per_px, indexing="ij"
    )
    image = 1000 * np.exp(-0.5 * (time / 20) ** 2 - 0.5 * ((energy - 0.1 * time) / 3) ** 2)
    current, mean, variance = moments(fp.Shot(image, fs_per_px, mev_per_px, 200, dark_subtracted=True), None)
    core = np.abs(AXIS_FS) < 25
    assert current.sum() == pytest.approx(200, rel=1e-4)
    assert current[core] == pytest.approx(
        200 / 20 / np.sqrt(2 * np.pi) * np.exp(-(AXIS_FS[core] ** 2) / 800), rel=0.01
    )
    assert np.polyfit(AXIS_FS[core], mean[core], 1)[0] == pytest.approx(0.1, rel=0.01)
    assert variance[core] == pytest.approx(9, rel=0.02)


def test_each_fault_has_its_status(dark, scored):
    shot = scored[0][0]
    empty = next(fp.simulate_dark(BEAMLINE, 1, seed=9)).image
    spark = empty.copy()
    spark[100:103, 100:106] = 4000
    faults = [
        ({}, fp.Status.OK),
        ({"image": None}, fp.Status.NO_FRAME),
        ({"image": empty}, fp.Status.NO_BUNCH),
        ({"image": spark}, fp.Status.NO_BUNCH),
        ({"image": np.zeros_like(empty), "dark_subtracted": True}, fp.Status.NO_BUNCH),
        ({"image": np.minimum(shot.image * 8, 4095)}, fp.Status.SATURATED),
        ({"image": np.where(shot.image == shot.image[128, 140], np.nan, shot.image)}, fp.Status.BAD_FRAME),
        ({"image": shot.image[:, :180]}, fp.Status.CLIPPED),
        ({"image": shot.image[125:], "origin_px": (125, 0)}, fp.Status.CLIPPED),
        ({"origin_px": (4, 0)}, fp.Status.DARK_MISMATCH),
        ({"image": shot.image[:-2], "origin_px": None}, fp.Status.DARK_MISMATCH),
        ({"fs_per_px": 0.0}, fp.Status.BAD_CALIBRATION),
        ({"mev_per_px": np.inf}, fp.Status.BAD_CALIBRATION),
        ({"charge_pc": np.nan}, fp.Status.BAD_CHARGE),
        ({"charge_pc": -3.0}, fp.Status.BAD_CHARGE),
    ]
    assert [status_of(replace(shot, **change), dark) for change, _ in faults] == [
        status for _, status in faults
    ]


def test_a_spark_beside_the_bunch_is_ignored(dark, scored):
    shot = scored[0][0]
    image = shot.image.copy()
    image[20:26, 130:140] = 3000
    core = np.abs(AXIS_FS) < 50
    np.testing.assert_allclose(
        moments(replace(shot, image=image), dark)[2, core], moments(shot, dark)[2, core], rtol=0.02
    )


@pytest.mark.parametrize("offset", [300, 40, -30])
def test_a_stripe_of_the_camera_is_no_slice(dark, scored, offset):
    for shot in scored[0][:5]:
        image = shot.image.astype(int)
        image[:, [131, 150, 151]] += offset
        change = moments(replace(shot, image=image), dark) - moments(shot, dark)
        assert (np.abs(change[:, np.abs(AXIS_FS) < 50]).max(axis=1) < [0.04, 0.06, 1.8]).all()


def test_noise_alone_passes_for_no_stripe():
    noise = np.random.default_rng(0).standard_normal((32, 2_000_000), np.float32)
    levelled = noise.copy()
    remove_stripes(levelled, noise=1.0)
    assert np.array_equal(levelled, noise)


@pytest.mark.parametrize("signs", [(1, 1), (-1, 1), (1, -1), (-1, -1)])
def test_a_square_around_the_bunch_lies_where_it_is_asked_for(dark, signs):
    bunch = find_bunch(shots_of(1, seed=3, fs_per_px=signs[0], mev_per_px=0.5 * signs[1])[0][0], dark)
    rows, columns = bunch.counts.shape
    square = bunch.square(-150, -7, 350)
    assert np.array_equal(square[150 : 150 + rows, 7 : 7 + columns] * (bunch.counts != 0), bunch.counts)
    assert not square[:20].any() and square[140:150].std() > 3


def test_an_8_bit_export_with_its_noise_cut_at_zero_keeps_its_moments(dark):
    core = np.abs(AXIS_FS) < 50
    for shot in shots_of(5, seed=8, read_noise_counts=12)[0]:
        image = np.clip(np.rint((shot.image - dark.counts) / 6), 0, 254).astype(np.uint8)
        exported, raw = moments(replace(shot, image=image, dark_subtracted=True), None), moments(shot, dark)
        assert np.std((exported - raw)[1, core]) < 0.1
        assert np.mean(exported[2, core] / raw[2, core]) == pytest.approx(1, abs=0.1)


def test_the_time_axis_holds_the_bunch_and_refuses_an_absurd_step(dark, scored):
    slices = [slice_bunch(find_bunch(shot, dark)) for shot in scored[0][:50]]
    axis_fs = choose_time_axis(slices)
    charge_pc = resample(slices, axis_fs)[:, 0].sum(1) * np.diff(axis_fs)[0]
    assert charge_pc == pytest.approx([shot.charge_pc for shot in scored[0][:50]], rel=0.005)
    with pytest.raises(fp.InputError, match="--step-fs"):
        choose_time_axis(slices, step_fs=1e-6)


def test_the_dark_is_the_median_of_the_frames():
    shots = list(fp.simulate_dark(BEAMLINE, 8, seed=5))
    dark = fp.make_dark([fp.Shot(None), *shots])
    assert dark.frames == 8
    assert np.array_equal(dark.counts, np.median([shot.image for shot in shots], axis=0))


def test_frames_that_are_no_dark_are_refused(off_shots):
    shots = list(fp.simulate_dark(BEAMLINE, 4, seed=5))
    for bad, message in (
        (off_shots[:40], "show a bunch"),
        (shots[:1], "at least 3"),
        ([*shots, replace(shots[0], origin_px=(8, 0))], "region changes"),
    ):
        with pytest.raises(fp.InputError, match=message):
            fp.make_dark(bad)
