"""What the live page says, as the beam and the DAQ come and go."""

import numpy as np
import pytest
from live_support import Watched, flagged

import femtopixar_psana as fp
from femtopixar_psana.core.status import ADVICE, Status
from femtopixar_psana.views.monitor.feed import without_profiles
from femtopixar_psana.views.monitor.history import dropped_share
from femtopixar_psana.views.monitor.messages import RUN_ENDED, Batch, RunBegins, Stop
from femtopixar_psana.views.verdict import judge

PICTURE = {"status": "ok"}


def dots(page, name):
    return [value for value in page["history"]["series"][name][0]["dots"] if value is not None]


def doubled(rows):
    rows = rows.copy()
    for name in ("pulse_energy_uj", "total_energy_uj", "gem_uj"):
        rows[name] *= 2
    return rows


def first_energy(rows):
    return f"{judge(rows).numbers.energy_uj[0]} µJ"


def test_banner_and_numbers_are_the_verdicts(rows):
    page, verdict = Watched().send(rows).page(), judge(rows)
    found = verdict.numbers
    assert (page["level"], page["headline"]) == ("good", f"{verdict.headline}.")
    assert list(page["numbers"].values()) == [
        *(f"{each} µJ" for each in found.energy_uj),
        str(found.ratio),
        f"{found.delay_fs} fs",
        f"{found.duration_fs} fs",
    ]
    assert "now at 120 Hz" in page["counts"]


@pytest.mark.parametrize("mode", ["taper", "twin"])
def test_bunches_that_lase_all_along(mode, request):
    rows = request.getfixturevalue(mode).rows
    page = Watched().send(rows).page()
    assert page["headline"] == f"{judge(rows).headline}." and first_energy(rows) in page["numbers"].values()
    assert ("median delay" in page["numbers"]) == ("delay" in page["history"]["series"]) == (mode == "twin")
    assert len(dots(page, "duration")) > 180


@pytest.mark.parametrize("status", [Status.NO_BUNCH, Status.SATURATED])
@pytest.mark.parametrize("rate_hz", [2, 120])
def test_lost_beam_and_saturation_end_the_numbers_and_their_end_starts_them_afresh(rows, status, rate_hz):
    watched = Watched().send(np.tile(rows, 3), rate_hz, PICTURE)
    watched.send(flagged(rows[:1], Status.CLIPPED), rate_hz)
    page = watched.send(flagged(np.tile(rows, 2)[: 5 * rate_hz], status), rate_hz).page()
    assert (page["level"], page["numbers"], page["picture"]["live"]) == ("bad", {}, False)
    assert ADVICE[status] in page["detail"]
    page = watched.send(doubled(rows), rate_hz).page()
    assert page["level"] == "good" and page["numbers"]["mean of pulse 1"] == first_energy(doubled(rows))
    assert "400 frames" in page["covers"] and "came back" in page["covers"]


def test_dropped_shots_a_slow_beam_and_a_slow_camera_raise_no_alarm(rows):
    ten_hz = flagged(np.repeat(rows[:100], 12), Status.NO_BUNCH, np.arange(1200) % 12 > 0)
    assert Watched().send(ten_hz).page()["level"] == "good"
    slow = Watched().send(flagged(rows[:100], Status.CLIPPED, [98]), rate_hz=0.2)
    assert slow.page(after_s=5)["level"] == "good" and "100 frames" in slow.page()["covers"]
    assert slow.page(after_s=15)["level"] == "bad"


def test_silence_leaves_no_numbers_and_a_pause_parts_them(rows):
    watched = Watched()
    assert (watched.page()["headline"], watched.page()["live"]) == ("No data yet.", False)
    page = watched.send(rows, picture=PICTURE).page(after_s=20)
    assert (page["level"], page["headline"], page["numbers"]) == ("bad", "No data for 20 s.", {})
    assert not page["picture"]["live"] and page["picture"]["age_s"] == pytest.approx(20)
    assert watched.send(doubled(rows)).page()["numbers"]["mean of pulse 1"] == first_energy(doubled(rows))


@pytest.mark.parametrize("stop", [RUN_ENDED, Stop("The analysis stopped.", fault=True)])
def test_a_restart_keeps_nothing_of_before(rows, stop):
    watched = Watched().send(rows, picture=PICTURE)
    for message in (stop, RunBegins(), RunBegins()):
        watched.state.post(message)
        page = watched.page()
        assert (page["live"], page["numbers"], page["picture"]["live"]) == (False, {}, False)
        assert page["level"] == ("bad" if stop.fault else "idle")
    page = watched.send(doubled(rows)[:100]).page()
    assert "picture" not in page and len(dots(page, "energy")) <= 100 and page["total"] == 500
    assert page["numbers"]["mean of pulse 1"] == first_energy(doubled(rows)[:100])


def test_events_without_frames_push_nothing_out_and_are_not_taken_for_data(rows):
    watched = Watched().send(rows)
    nothing = Batch(without_profiles(rows[:0], []), np.arange(100_000))
    watched.state.post(nothing)
    assert "the last 400 frames" in watched.page()["covers"]
    watched.now += 4
    watched.state.post(nothing)
    page = watched.page()
    assert (page["level"], page["headline"], page["numbers"]) == ("bad", "No frame for 4 s.", {})


def test_a_backlog_is_not_live(rows):
    assert Watched(growing=True).send(rows[:100]).send(rows[100:]).page()["live"]
    page = Watched(growing=True).send(rows[:100]).send(rows[100:], rate_hz=15).page()
    assert page["level"] == "bad" and "behind the run" in page["headline"] and not page["numbers"]


def test_many_flagged_is_never_green_even_in_a_long_window(rows):
    quarter, most = (flagged(rows, Status.MODEL_MISFIT, np.arange(400) % 4 < n) for n in (1, 3))
    page = Watched().send(quarter).page()
    assert page["level"] == "doubtful" and ADVICE[Status.MODEL_MISFIT] in page["detail"]
    watched = Watched().send(np.tile(rows, 80))
    assert watched.send(quarter).page(window="36000")["level"] == "doubtful"
    page = watched.send(most).page(window="36000")
    assert (page["level"], page["numbers"]) == ("bad", {})


@pytest.mark.parametrize(("share", "level"), [(1, "doubtful"), (3, "bad"), (4, "bad")])
def test_an_alarm_stays_when_the_run_ends(rows, share, level):
    watched = Watched().send(flagged(rows, Status.SATURATED, np.arange(400) % 4 < share))
    before = watched.page()
    watched.state.post(RUN_ENDED)
    page = watched.page(after_s=3600)
    assert page["level"] == before["level"] == level and ADVICE[Status.SATURATED] in page["detail"]
    assert page["headline"] == f"The run has ended. Before that: {before['headline']}"


def test_no_ratio_or_delay_is_made_of_noise(rows, off_shots, model):
    off_rows = fp.analyze(off_shots[:300], model)
    one_pulse = rows[:300].copy()
    energy_uj, error_uj = one_pulse["pulse_energy_uj"], one_pulse["pulse_energy_err_uj"]
    energy_uj[:, 1] = np.random.default_rng(0).normal(size=300) * error_uj[:, 1]
    one_pulse["pulse_count"] = (energy_uj > 2.5 * error_uj).sum(1)
    for each, names in ((off_rows, set()), (one_pulse, {"mean of pulse 1", "median duration"})):
        each = each.copy()
        each["pulse_count"][::100] += each["pulse_count"][::100] >= 0  # false alarms
        page = Watched().send(each).page()
        assert page["level"] != "bad" and set(page["numbers"]) == names
        assert not dots(page, "ratio") and not dots(page, "delay") and len(dots(page, "energy")) > 270
        assert set(Watched().send(np.tile(rows, 2)).send(each).page()["numbers"]) == names


def test_a_scan_is_summed_up_by_step(rows):
    later = doubled(rows)
    later["step"] = 1
    page = Watched(steps={0: {"delay": 1}, 1: {"delay": 2}}).send(rows).send(later).page()
    assert page["numbers"]["mean of pulse 1"] == first_energy(later)
    assert page["covers"].endswith("since this step began. Scan step 1: delay = 2.")
    assert (page["history"]["steps_x"], page["history"]["first_x"]) == ([-399], -800)


def test_each_viewer_has_a_window_and_a_start(rows):
    watched = Watched().send(np.tile(rows, 100))
    since = watched.page(since="now")["since"]
    assert watched.page(since=since)["numbers"] == {}
    watched.send(doubled(rows)[:200])
    assert watched.page(since=since)["numbers"]["mean of pulse 1"] == first_energy(doubled(rows)[:200])
    assert watched.page(window="60")["numbers"]["mean of pulse 1"] == first_energy(doubled(rows)[140:200])
    assert watched.page()["covers"] == "Statistics of the last 1,200 frames (10 s)."
    longest = watched.page(window="36000")
    assert "36,000 frames" in longest["covers"] and len(longest["history"]["dots_x"]) == 1200
    assert "400 frames" in Watched().send(rows).page(since=since)["covers"]  # another monitor's numbering


def test_the_head_is_marked(rows):
    page = Watched(head="positive").send(rows).page()
    assert page["time_label"] == "time (fs), head on the right"
    assert list(page["numbers"])[:2] == ["mean of pulse 1", "mean of pulse 2 (head)"]


def test_dropped_shots_show_in_the_timestamps(rows):
    times = rows["timestamp"]
    assert dropped_share(np.r_[times, times]) == 0
    assert dropped_share(np.delete(times, np.r_[50:70, 200:220])) == pytest.approx(0.1, abs=0.002)
