"""The verdict says only what is so. The rows are drawn at random, so the truth is known."""

import re
import sys

import numpy as np
import pytest
from support import ROOT, execute, succeeded

from femtopixar_psana.core.columns import blank_rows, row_dtype
from femtopixar_psana.core.status import ADVICE, Status
from femtopixar_psana.views.clock import unix_seconds
from femtopixar_psana.views.numbers import Numbers
from femtopixar_psana.views.verdict import JUDGED_COLUMNS, REMEDIES, judge

NOISE_UJ, THRESHOLD = 2.0, 2.33
SEEDS = range(40)


def drawn(
    count=1000, means_uj=(30, 30), seed=0, jitter=0.6, lasing=1.0, true_noise=1.0, monitor_noise_uj=1.0
):
    """`true_noise` is in error bars."""
    rng, pulses = np.random.default_rng(seed), len(means_uj)
    true_uj = means_uj * rng.gamma(jitter**-2, jitter**2, (count, pulses))
    true_uj[round(lasing * count) :] = 0
    rows = blank_rows(count, row_dtype(pulses, 1))
    rows["status"] = rows["step"] = 0
    rows["pulse_energy_uj"] = true_uj + rng.normal(0, true_noise * NOISE_UJ, true_uj.shape)
    rows["pulse_energy_err_uj"], rows["total_energy_err_uj"] = NOISE_UJ, NOISE_UJ * np.sqrt(pulses)
    rows["total_energy_uj"] = rows["pulse_energy_uj"].sum(1)
    rows["pulse_count"] = (rows["pulse_energy_uj"] > THRESHOLD * NOISE_UJ).sum(1)
    rows["delay_fs"] = rng.normal(20, 1.5, count) if pulses > 1 else np.nan
    rows["duration_fs"] = np.where(true_uj.any(1), rng.normal(25, 2, count), rng.uniform(0, 90, count))
    rows["gem_uj"] = true_uj.sum(1) * rng.normal(1, 0.04, count) + rng.normal(0, monitor_noise_uj, count)
    return rows


def flagged(rows, which, status=Status.SATURATED):
    blank = blank_rows(1, rows.dtype)
    blank["status"] = status
    steps = rows["step"].copy()
    rows[which] = blank
    rows["step"] = steps
    return rows


def pulls(estimates, truth):
    return np.array([(each.value - truth) / each.error for each in estimates])


@pytest.mark.parametrize("count", [30, 1000, 50_000])
@pytest.mark.parametrize("means_uj", [(30, 0), (0, 30)])
def test_noise_that_passes_the_threshold_is_no_second_pulse(count, means_uj):
    for seed in SEEDS[: 3 if count > 1000 else None]:
        verdict = judge(drawn(count, means_uj, seed, true_noise=1.15))
        numbers = verdict.numbers
        assert verdict.level == "good" and verdict.headline.startswith("One pulse")
        assert [bool(each) for each in numbers.energy_uj] == [bool(each) for each in means_uj]
        assert numbers.ratio is numbers.delay_fs is None and "Delay" not in verdict.plain()


def test_one_pulse_that_takes_either_place_is_one_pulse():
    numbers = judge(np.concatenate([drawn(500, (30, 0)), drawn(500, (0, 30), 1)])).numbers
    assert numbers.pulses == 1 and numbers.ratio is numbers.delay_fs is None


@pytest.mark.parametrize("means_uj", [(40, 4), (4, 40), (30, 30)])
def test_the_ratio_is_that_of_the_means_and_its_error_is_right(means_uj):
    found = [judge(drawn(means_uj=means_uj, seed=seed)).numbers for seed in range(100)]
    for each in (
        pulls([numbers.ratio for numbers in found], means_uj[1] / means_uj[0]),
        pulls([numbers.energy_uj[1] for numbers in found], means_uj[1]),
        pulls([numbers.delay_fs for numbers in found], 20),
    ):
        assert abs(each.mean()) < 0.35 and 0.75 < each.std() < 1.25


def test_a_zero_level_that_all_shots_share_stays_in_the_error():
    about = {"model": {"zero_level": "beam energy", "zero_error_uj": 7.0}}
    assert judge(drawn(50_000, (800,), jitter=0.1), about).numbers.energy_uj[0].error == pytest.approx(
        7, 0.01
    )


@pytest.mark.parametrize(("count", "share"), [(200, 0.06), (1000, 0.06), (20_000, 0.01)])
def test_rare_lasing_is_named_with_its_share(count, share):
    for seed in SEEDS[:10]:
        verdict = judge(drawn(count, seed=seed, lasing=share, jitter=0.3))
        assert (verdict.level, verdict.headline) == (
            "doubtful",
            f"{share:.0%} of the shots lase above the noise",
        )
        assert verdict.numbers.pulses == 2 and verdict.numbers.duration_fs.value == pytest.approx(25, abs=2)


def test_weak_lasing_is_found_though_no_shot_is_strong():
    numbers = judge(drawn(means_uj=(2.5, 2.5), jitter=0.1)).numbers
    assert numbers.pulses == 2 and 0.15 < numbers.lasing_share < 0.35
    assert numbers.total_uj.value == pytest.approx(5, abs=0.3)


@pytest.mark.parametrize("count", [20, 300, 20_000])
def test_noise_alone_is_no_lasing(count):
    for seed in SEEDS:
        verdict = judge(drawn(count, seed=seed, lasing=0, true_noise=1.15, monitor_noise_uj=1 + seed))
        assert [each.headline for each in verdict.concerns] == ["No lasing stands above the noise"]
        assert verdict.numbers == Numbers(0, 0.0, (None, None)) and not verdict.answer


@pytest.mark.parametrize("offset_uj", [-15, 15, 100])
@pytest.mark.parametrize("lasing", [1.0, 0.0])
def test_the_gas_monitors_offset_is_named(offset_uj, lasing):
    rows = drawn(lasing=lasing)
    rows["gem_uj"] += offset_uj
    verdict = judge(rows)
    named = re.fullmatch(r"The gas monitor has an offset of (\S+) µJ", verdict.headline)
    assert verdict.level == "doubtful" and float(named[1]) == pytest.approx(offset_uj, abs=1)


def test_the_line_allows_for_noise_in_both():
    found = [judge(drawn(seed=seed, monitor_noise_uj=20)).gas_monitor for seed in SEEDS]
    assert np.mean([each.slope.value for each in found]) == pytest.approx(1, abs=0.02)
    assert np.mean([each.intercept_uj.value for each in found]) == pytest.approx(0, abs=1)
    assert all(each.outcome == "agrees" and each.slope.low < 1 < each.slope.high for each in found)


@pytest.mark.parametrize("jitter", [0.001, 0.03, 0.1])
@pytest.mark.parametrize("count", [25, 3000])
def test_a_steady_beam_agrees_with_the_gas_monitor(jitter, count):
    assert {judge(drawn(count, seed=seed, jitter=jitter, true_noise=1.3)).level for seed in SEEDS} == {"good"}


@pytest.mark.parametrize("glitch_uj", [-1e3, 1e3, 1e30, np.inf])
@pytest.mark.parametrize("lasing", [1.0, 0.06, 0.0])
def test_a_glitch_in_the_gas_monitor_changes_nothing(glitch_uj, lasing):
    rows = drawn(300, lasing=lasing)
    before = judge(rows)
    rows["gem_uj"][rows["total_energy_uj"].argmax()] = glitch_uj
    after = judge(rows)
    assert after.headline == before.headline and after.gas_monitor.outcome == "agrees"
    assert after.gas_monitor.kept.sum() == 299


@pytest.mark.parametrize(
    ("changes", "reading"),
    [
        ({}, lambda uj: 2 * uj),
        ({}, lambda uj: uj / 1000),
        ({}, lambda uj: -uj),
        ({}, lambda uj: np.roll(uj, 1)),
        ({"jitter": 0.001}, lambda uj: 2 * uj),
        ({"lasing": 0.06}, lambda uj: np.roll(uj, 100)),
        ({"lasing": 0.0}, lambda uj: drawn(lasing=0.06)["gem_uj"]),
        ({"lasing": 0.0}, lambda uj: drawn()["gem_uj"]),
    ],
)
def test_a_gas_monitor_that_does_disagree_is_named(changes, reading):
    rows = drawn(seed=1, **changes)
    rows["gem_uj"] = reading(rows["gem_uj"])
    assert judge(rows).headline == "The gas monitor disagrees"


def test_a_monitor_that_is_absent_stuck_or_the_scale_is_no_check():
    for reading, about in ((np.nan, {}), (0.0, {}), (drawn()["gem_uj"], {"scaled_to_gas_monitor": 1})):
        rows = drawn()
        rows["gem_uj"] = reading
        verdict = judge(rows, about)
        assert verdict.level == "good" and verdict.gas_monitor is None


def test_a_red_verdict_gives_no_numbers():
    rows = drawn()
    for verdict in (judge(rows, {"fault": "cut short"}), judge(flagged(rows, rows["total_energy_uj"] > 45))):
        assert verdict.level == "bad" and verdict.numbers == Numbers()
        assert not re.search(r"µJ| fs", " ".join(verdict.sentences))
    assert ADVICE[Status.SATURATED] in verdict.plain()


def test_a_few_shots_are_too_few_to_say():
    for rows in (drawn(3), drawn(3, lasing=0), flagged(drawn(750), slice(3, None), Status.NO_FRAME)):
        verdict = judge(rows)
        assert (verdict.level, verdict.headline, verdict.numbers) == (
            "doubtful",
            "Too few shots to say",
            Numbers(),
        )
    assert judge(drawn(3)[:0]).headline == "No usable shot"


def test_events_without_a_frame_do_not_count():
    rows = flagged(drawn(25_000), np.arange(25_000) % 250 > 0, Status.NO_FRAME)
    verdict = judge(rows)
    assert verdict.level == "good" and verdict.numbers == judge(rows[::250]).numbers
    assert "Of 25,000 events, 100 have a frame" in verdict.plain()
    assert "reason is no_bunch" in judge(flagged(rows, slice(None, None, 250), Status.NO_BUNCH)).plain()


def test_each_step_of_a_scan_is_judged_by_itself():
    steps = [drawn(300), drawn(300, seed=1), drawn(300, (30, 0), 2), drawn(5), flagged(drawn(100), slice(60))]
    steps[1]["delay_fs"] += 10
    rows = np.concatenate(steps)
    rows["step"] = np.repeat(range(5), list(map(len, steps)))
    verdict = judge(np.random.default_rng(0).permutation(rows))
    assert [step.numbers.pulses for step in verdict.steps] == [2, 2, 1, None, None]
    assert verdict.numbers.delay_fs is None and verdict.numbers.duration_fs
    low, high = re.fullmatch(r"Two pulses, (\S+) to (\S+) fs apart, over 5 steps", verdict.headline).groups()
    assert (float(low), float(high)) == pytest.approx((20, 30), abs=0.4)


def test_the_named_columns_suffice_and_nothing_heavy_is_imported():
    assert judge(drawn()[list(JUDGED_COLUMNS)]).plain() == judge(drawn()).plain()
    code = "import sys, femtopixar_psana.views.verdict; assert not {'torch', 'matplotlib'} & set(sys.modules)"
    succeeded(execute(sys.executable, "-c", code))


def test_the_docs_give_the_same_remedies():
    docs = (ROOT / "docs" / "report.md").read_text("utf-8").replace("`", "")

    def table(heading):
        lines = re.findall(r"^\| (.*) \|$", docs.split(f"## {heading}\n")[1].split("\n#")[0], re.M)
        return [line.split(" | ") for line in lines[1:]]

    assert ADVICE.keys() == set(Status) - {Status.OK}
    assert dict(table("Flagged shots")) == {s.label: text.replace("`", "") for s, text in ADVICE.items()}
    given = {line[-1] for line in table("The verdict")} - {"See [flagged shots](#flagged-shots).", "Nothing."}
    assert given == {text.replace("`", "") for text in REMEDIES.values()}


def test_only_psanas_timestamps_give_a_clock_time():
    noon_s, offsets = 1_592_222_400, np.arange(100) * 8_333_333  # of 15 June 2020
    for epoch_s, psana1 in ((631_152_000, False), (0, True), (0, False)):
        seconds = unix_seconds((noon_s - epoch_s << 32) + offsets, psana1)
        np.testing.assert_allclose(seconds - noon_s, offsets / 1e9, atol=1e-6)
    for other in (np.arange(100), noon_s * 10**9 + 9 * offsets, np.zeros(3, int), -offsets, offsets[:0]):
        assert unix_seconds(other) is None
