"""What real cameras do: each shot is right, or flagged with the true cause."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from support import BEAMLINE, command, errors_of, femtopixar, read_result, rms, shots_of, write_frames

import femtopixar_psana as fp
from femtopixar_psana.methods.common.sample import collect, without_copies
from femtopixar_psana.methods.common.selection import choose_lasing_off
from femtopixar_psana.methods.default.screening import pulse_scores
from femtopixar_psana.views.preflight import inspect_run

COUNT = 120
ROWS, COLUMNS = np.indices(BEAMLINE.frame)


@pytest.fixture
def clean(scored, rows):
    return scored[0][:COUNT], scored[1][:COUNT], rows[:COUNT]


def relit(shots, dark, change):
    rng = np.random.default_rng(0)
    images = (dark.counts + change(shot.image - dark.counts, rng) for shot in shots)
    return [
        replace(s, image=image.round().clip(0, 4095).astype(np.uint16)) for s, image in zip(shots, images)
    ]


def by_the_pulses(light, rng):
    column = 144 + rng.integers(-15, 20)
    return light[:, column - 2 : column + 3].sum(1).argmax() + rng.integers(-14, 15), column


def spot(light, rng, sigma_px):
    row, column = by_the_pulses(light, rng)
    return np.exp(-((ROWS - row) ** 2 + (COLUMNS - column) ** 2) / (2 * sigma_px**2))


def hits(light, rng):
    for row, column in (by_the_pulses(light, rng), *rng.integers(0, 250, (12, 2))):
        light[row : row + rng.integers(1, 3), column : column + 2] += rng.uniform(300, 5000)
    return light


def lost_rows(light, rng):
    row, _ = by_the_pulses(light, rng)
    light[row : row + rng.integers(1, 6)] = -999
    return light


def statuses(shots, model):
    return fp.Analyzer(model, running_test=False).analyze(shots)["status"]


@pytest.mark.parametrize(
    "change",
    [
        hits,
        lambda light, _: light + ROWS / 10 - COLUMNS / 15,
        lambda light, rng: light + rng.normal(0, 7, light.shape[1]),
    ],
    ids=["hits", "a slope", "stripes"],
)
def test_harmless_faults_cost_almost_nothing(model, dark, clean, change):
    shots, energy_uj, rows = clean
    found = fp.analyze(relit(shots, dark, change), model, frozen=True)
    assert rms(errors_of(found, energy_uj)) < 1.1 * rms(errors_of(rows, energy_uj))


@pytest.mark.parametrize(
    "change",
    [
        lambda light, rng: light + rng.exponential(500) * spot(light, rng, 3),
        lambda light, rng: light * (1 - 0.6 * spot(light, rng, 4)),
        lost_rows,
        lambda light, _: light + 0.08 * np.roll(light.clip(30) - 30, (-60, 9), (0, 1)),
    ],
    ids=["flashes", "a burn", "lost rows", "a ghost"],
)
def test_other_faults_are_right_or_named(model, dark, scored, change):
    shots, energy_uj, _ = scored
    found = fp.Analyzer(model, running_test=False).analyze(relit(shots, dark, change))
    wrong = (np.abs(found["pulse_energy_uj"] - energy_uj) > 3 * found["pulse_energy_err_uj"]).any(1)
    assert wrong.mean() <= 0.04
    assert np.isin(found["status"], (0, fp.Status.CAMERA_FAULT)).mean() > 0.85


def test_a_repeated_frame_is_flagged_and_the_fresh_one_kept(model, dark, clean):
    shots, _, rows = clean
    twice = [replace(shot, image=shots[number // 2 * 2].image) for number, shot in enumerate(shots[:40])]
    twice[3] = replace(twice[3], image=None)
    expected = np.where(np.arange(40) % 2, fp.Status.REPEATED_FRAME, rows["status"][:40])
    expected[3] = fp.Status.NO_FRAME
    assert (fp.analyze(twice, model)["status"] == expected).all()
    assert (np.concatenate(list(fp.Analyzer(model).batches(twice, 3)))["status"] == expected).all()
    assert [shot.gem_uj for shot in without_copies(collect(twice, dark)).shots] == [
        s.gem_uj for s in twice[::2]
    ]
    frozen = [replace(shot, image=shots[0].image) for shot in shots[:20]]
    assert "repeated_frame" in [
        each.topic for each in inspect_run(frozen, dark, None) if each.level == "PROBLEM"
    ]


@pytest.mark.mpi
@pytest.mark.slow
def test_repeats_and_a_lag_come_out_alike_on_two_ranks(model_file, clean, tmp_path):
    shots, _, rows = clean
    images = [shots[0].image, *(shot.image for shot in shots[:19])]
    images[11] = images[10]
    source = write_frames(tmp_path / "late.h5", shots[:20], image=images)
    femtopixar("analyze", source, "--model", model_file, "--use", "lag=1", "-o", tmp_path / "r.h5", ranks=2)
    result, others = read_result(tmp_path / "r.h5"), np.delete(np.arange(19), 10)
    assert result["status"][[10, 19]].tolist() == [fp.Status.REPEATED_FRAME, fp.Status.NO_FRAME]
    assert result["pulse_energy_uj"][others] == pytest.approx(
        rows["pulse_energy_uj"][others], abs=2e-3, nan_ok=True
    )


@pytest.mark.parametrize("lag", [-2, 1])
def test_the_lag_that_check_names_puts_frames_back_on_their_events(dark, clean, lag, tmp_path):
    shots = clean[0]
    source = write_frames(tmp_path / "on.h5", shots, image=np.roll([shot.image for shot in shots], lag, 0))
    (problem,) = (each for each in inspect_run(fp.read_shots(source), dark, None) if each.level == "PROBLEM")
    assert f"--use lag={lag} " in problem.text
    mended = list(fp.read_shots(source, use={"lag": str(lag)}))
    assert [shot.timestamp for shot in mended] == [shot.timestamp for shot in shots]
    assert all(np.array_equal(a.image, b.image) for a, b in zip(mended[2:-1], shots[2:]))


def test_the_screens_edge_clips_and_the_tip_of_a_horn_at_the_frames_does_not(model, dark, clean):
    shots, energy_uj, rows = clean
    for screen in (COLUMNS < 185, ROWS + COLUMNS / 3 > 170):
        assert (
            statuses(relit(shots[:20], dark, lambda light, _, on=screen: light * on), model)
            == fp.Status.CLIPPED
        ).all()
    for share, status in ((0.003, fp.Status.OK), (0.04, fp.Status.CLIPPED)):
        cut = []
        for shot in shots[:30]:
            light = shot.image - dark.counts
            by_column = (light * (light > 25)).sum(0)
            cut.append(
                replace(
                    shot,
                    image=shot.image[:, : np.searchsorted(by_column.cumsum(), (1 - share) * by_column.sum())],
                )
            )
        found = fp.Analyzer(model, running_test=False).analyze(cut)
        assert (found["status"] == status).mean() > 0.85
        assert status or rms(errors_of(found, energy_uj[:30], kept=0.85)) < 1.2 * rms(
            errors_of(rows[:30], energy_uj[:30], kept=0.85)
        )


@pytest.mark.parametrize("shift", [0, 2, 4])
def test_saturation_is_seen_however_the_bits_are_shifted(model, shift):
    (shot,), *_ = shots_of(1, seed=1, peak_counts=5000)
    bright = replace(shot, image=shot.image << shift, dark_subtracted=True)
    assert statuses([bright], model).tolist() == [fp.Status.SATURATED]


@pytest.mark.parametrize("tilt_deg", [5, -5])
def test_a_tilt_is_undone(model, dark, clean, tilt_deg, tmp_path):
    shots, energy_uj, rows = (each[:60] for each in clean)
    turning = cv2.getRotationMatrix2D((144, 128), -tilt_deg, 1)
    assert np.sign(turning[1, 0]) == np.sign(tilt_deg)  # the rising columns lean toward the rising rows
    tilted = relit(
        shots, dark, lambda light, _: cv2.warpAffine(light, turning, (288, 256), flags=cv2.INTER_CUBIC)
    )
    found = fp.analyze(
        fp.read_shots(write_frames(tmp_path / "on.h5", tilted), use={"tilt_deg": str(tilt_deg)}), model
    )
    assert rms(errors_of(found, energy_uj, kept=0.95)) < 1.15 * rms(errors_of(rows, energy_uj))
    assert np.nanmedian(found["pulse_fwhm_fs"] / rows["pulse_fwhm_fs"]) == pytest.approx(1, abs=0.01)


def test_wrong_axes_are_named(model, dark, clean, off_shots, lasing_shots):
    shots = clean[0][:20]
    flipped = [replace(shot, mev_per_px=-shot.mev_per_px) for shot in shots]
    assert (fp.analyze(flipped, model)["status"] == fp.Status.ENERGY_FLIPPED).all()
    for swapped in (
        [replace(shot, image=shot.image.T) for shot in shots],
        [replace(shot, image=(shot.image - dark.counts).T, dark_subtracted=True) for shot in shots],
    ):
        assert (fp.analyze(swapped, model)["status"] == fp.Status.TRANSPOSED).mean() > 0.9
    off, lasing = (
        [replace(s, mev_per_px=-s.mev_per_px) for s in run] for run in (off_shots[:320], lasing_shots)
    )
    with pytest.raises(fp.InputError, match="reverse the sign of mev_per_px"):
        fp.train(off, dark, lasing)


def test_a_streak_that_is_too_weak_is_flagged(model):
    shots, *_ = shots_of(5, seed=1, fs_per_px=8.0, resolution_fs=14.0)
    assert (statuses(shots, model) == fp.Status.WEAK_STREAK).all()


@pytest.mark.parametrize("pedestal_uj", [4.3, -7.0, 30.0])
def test_the_gas_monitors_pedestal_costs_no_shot_and_hides_no_lasing(
    dark, off_shots, lasing_shots, pedestal_uj
):
    shots = [replace(shot, gem_uj=shot.gem_uj + pedestal_uj) for shot in off_shots[:40] + lasing_shots[:8]]
    chosen = choose_lasing_off(collect(shots, dark), None, fp.TrainSettings(min_shots=3), pulse_scores)
    assert len(chosen.shots) == 40 and chosen.info(0)["gem_pedestal_uj"] == pytest.approx(
        pedestal_uj, abs=0.5
    )


def test_dropped_shots_make_a_dark(clean, tmp_path):
    empty = list(fp.simulate_dark(BEAMLINE, 15, seed=3))
    run = [shot for pair in zip(clean[0], clean[0][15:], clean[0][30:], empty) for shot in pair]
    command("dark", write_frames(tmp_path / "on.h5", run), "-o", tmp_path / "dark.h5")
    for made in (fp.make_dark(run), fp.load_dark(tmp_path / "dark.h5")):
        assert np.array_equal(made.counts, fp.make_dark(empty).counts)


def test_a_dark_is_right_if_the_caller_fills_one_buffer_again():
    frames, buffer = list(fp.simulate_dark(BEAMLINE, 9, seed=3)), np.empty(BEAMLINE.frame, np.uint16)

    def refilled():
        for shot in frames:
            buffer[:] = shot.image
            yield fp.Shot(buffer)

    assert np.array_equal(fp.make_dark(refilled()).counts, fp.make_dark(frames).counts)
