"""The report, in a browser."""

import re
from copy import deepcopy
from dataclasses import replace

import h5py
import numpy as np
import pytest
from support import command, shots_of, write_frames

import femtopixar_psana as fp
from femtopixar_psana.cli import report
from femtopixar_psana.simulation import beam
from femtopixar_psana.sources.frames import FrameFile
from femtopixar_psana.views.report import figures, scan
from femtopixar_psana.views.report.run import Run
from femtopixar_psana.views.report.shots import choose_rows
from femtopixar_psana.views.verdict import judge

MARKUP = "<img src=x onerror=document.title=1> $a$ &amp;"
PHONE_PX, DESK_PX = 360, 1280


def analysed(folder, shots, model_file, *options, name="on.h5", **datasets):
    source = write_frames(folder / name, shots, **datasets)
    command("analyze", source, "--model", model_file, *options, "-o", folder / "r.h5")
    return folder / "r.h5"


def reported(result):
    command("report", result, "-o", result.with_suffix(".html"), "--overwrite")
    return result.with_suffix(".html")


def visit(page, result):
    """Returns the verdict's headline, once the page has proved legible at both widths."""
    page.goto(reported(result).as_uri())
    page.click("summary")
    for width_px in (PHONE_PX, DESK_PX):
        page.set_viewport_size({"width": width_px, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width_px
        # The plots' letters are 10 points high, at 140 dots an inch.
        scales = page.evaluate("[...document.images].map(image => image.width / image.naturalWidth)")
        assert scales and all(10 <= scale * 10 * 140 / 72 <= 18 for scale in scales)
    assert [url for url in page.asked if not url.startswith("data:")] == [page.url] and not page.errors
    return page.inner_text("#verdict h2")


@pytest.mark.browser
@pytest.mark.parametrize("usable", [True, False])
def test_the_report_stands_alone_and_keeps_text_as_text(usable, page, model_file, scored, tmp_path):
    shots = [replace(shot, charge_pc=shot.charge_pc * usable) for shot in scored[0][:100]]
    result = analysed(tmp_path, shots, model_file, name=f"{MARKUP}.h5")
    with h5py.File(result, "a") as file:
        file["UserDataCfg/femtopixar/dark_source"][()] = f"</td><script>document.title=1</script>{MARKUP}"
    assert visit(page, result).startswith("Two pulses" if usable else "No usable shot")
    assert MARKUP in page.title() and page.inner_text("body").count(MARKUP) == 3
    stamps = re.findall(r"Timestamp (\d+)\s+Row (\d+), 20\d\d-", page.inner_text("#shots"))
    assert len(stamps) == page.locator("#shots img").count() >= (3 if usable else 1)
    assert all(shots[int(row)].timestamp == int(stamp) for stamp, row in stamps)
    if usable:
        assert (
            "intercept" in page.inner_text("#evidence") and page.locator("#evidence .holds img").count() == 4
        )
    else:
        assert "bad_charge" in page.inner_text("#losses") and "bad_charge" in page.inner_text("#shots")


@pytest.mark.browser
@pytest.mark.parametrize(("setup", "headline"), [("taper", "One pulse"), ("twin", "Two pulses")])
def test_whole_and_twin_bunches(setup, headline, request, page, tmp_path):
    mode = request.getfixturevalue(setup)
    fp.save_model(mode.model, tmp_path / "model.h5")
    assert visit(page, analysed(tmp_path, mode.shots[:60], tmp_path / "model.h5")).startswith(headline)
    assert page.locator("#shots img").count() >= 2 and "zero level" in page.inner_text("#verdict")


@pytest.mark.browser
def test_a_lasing_off_run_shows_no_delay_or_duration(page, model_file, off_shots, tmp_path):
    assert visit(page, analysed(tmp_path, off_shots[:300], model_file)).startswith("No lasing")
    assert not re.search("delay|lasts|strongest", page.inner_text("body"), re.I)


@pytest.mark.browser
def test_one_pulse_under_a_model_for_two(page, model_file, tmp_path, monkeypatch):
    fire, first_slot = beam._fire, np.array([1, 0])
    monkeypatch.setattr(
        beam, "_fire", lambda b, fs, pc, lasing, *rest: fire(b, fs, pc, lasing * first_slot, *rest)
    )
    shots = shots_of(300, 6)[0]
    assert visit(page, analysed(tmp_path, shots, model_file)).startswith("One pulse")
    assert not re.search("delay|ratio of", page.inner_text("body"), re.I)
    run = Run(fp.load(tmp_path / "r.h5"))
    odd = [row for title, row in choose_rows(run, 300).items() if "duration" in title]
    assert run.result["pulse_count"].max() == 2 and run.result["pulse_count"][odd].tolist() == [1]


@pytest.mark.browser
def test_a_scan_has_a_line_for_each_step_and_red_plots_are_marked(
    page, model_file, scored, off_shots, tmp_path
):
    lost = [replace(shot, charge_pc=0) for shot in scored[0][60:160]]
    steps = np.repeat(range(4), (50, 30, 5, 100))
    result = analysed(
        tmp_path,
        scored[0][:50] + off_shots[:30] + scored[0][50:55] + lost,
        model_file,
        step=steps,
        timestamp=None,
    )
    assert "flagged" in visit(page, result) and "Unreliable" in page.inner_text("#pulses")
    assert "µJ" not in page.inner_text("#verdict") and "lasts" not in page.inner_text("body")
    lines = [line.split("\t") for line in page.locator("#steps tbody tr").all_inner_texts()]
    assert [line[2] for line in lines] == ["2", "0", "too few to say", "too many flagged"]
    assert (
        float(lines[0][6].split()[0]) == pytest.approx(20, abs=1) and page.locator("#steps img").count() == 5
    )


def test_evidence_that_fails_lowers_the_verdict(model, model_file, rows, scored, tmp_path):
    result = analysed(tmp_path, scored[0][:60], model_file)
    with h5py.File(result, "a") as file:
        file["femtopixar/pulse_s1_energy_uj"][:] *= 2
    page = reported(result).read_text("utf-8")
    assert 'class="doubtful"' in page and "A test on your own data fails" in page
    assert page.count('<figure class="fails"') == 1
    info = deepcopy(model.info)
    assert judge(rows, {"model": info}).level == "good"
    info["evidence"]["null"]["pulses"][0]["energy_uj"]["mean"] = 9.0
    assert "reads 9.0 uJ, and not zero" in judge(rows, {"model": info}).plain()


def test_a_scan_is_drawn_against_its_variable(model_file, scored, tmp_path):
    run = Run(fp.load(analysed(tmp_path, scored[0][:60], model_file, step=np.arange(60) // 30)))
    variables = {n: {"$x^$": 1.5 * n, "step_value": n, "fixed": 1, "note": "a"} for n in range(2)}
    figure = scan._figures(run, run.verdict.steps, variables)["Delay by step"]
    figure.draw_without_rendering()
    assert figure.axes[0].get_xlabel() == "$x^$" and figure.axes[0].lines[0].get_xdata().tolist() == [0, 1.5]


@pytest.mark.parametrize(("datasets", "label"), [({}, "clock time"), ({"timestamp": None}, "event")])
def test_the_history_has_clock_time_if_it_can(datasets, label, model_file, scored, tmp_path):
    run = Run(fp.load(analysed(tmp_path, scored[0][:60], model_file, **datasets)))
    run.result.about["head"] = "negative"
    for figure in figures.history(run).values():
        (ax,) = figure.axes
        assert ax.get_xlabel().startswith(label)
        assert all(ax.get_xlim()[0] < x < ax.get_xlim()[1] for x in ax.lines[0].get_xdata())
    assert all("head on the left" in each.axes[0].get_xlabel() for each in figures.profiles(run).values())


def test_events_without_a_frame_leave_the_history_and_the_choice_alone(model_file, scored, tmp_path):
    result = analysed(tmp_path, scored[0][:300], model_file)
    kept = np.arange(300) % 5 == 0
    with h5py.File(result, "a") as file:
        file["femtopixar/status"][:] = np.where(kept, file["femtopixar/status"], 1)
    run = Run(fp.load(result))
    assert min(figures.history(run)["Usable frames"].axes[0].lines[0].get_ydata()) > 90
    chosen, total_uj = choose_rows(run, 300), run.result["total_energy_uj"]
    assert kept[list(chosen.values())].all() and total_uj[chosen["The strongest shot"]] == np.nanmax(
        total_uj[kept]
    )
    assert total_uj[chosen["A typical shot"]] == pytest.approx(np.nanmedian(total_uj), abs=15)


def test_pictures_are_left_out_if_their_source_is_not_as_it_was(model_file, scored, tmp_path):
    result = analysed(tmp_path, scored[0][:5], model_file)

    def reason():
        return re.search("pictures of shots are left out: (.*?)</p>", reported(result).read_text("utf-8"))[1]

    write_frames(tmp_path / "on.h5", [replace(shot, image=shot.image + 1) for shot in scored[0][:5]])
    assert "no longer has the frame" in reason()
    (tmp_path / "on.h5").unlink()
    assert "is gone" in reason()
    with h5py.File(result, "a") as file:
        file["UserDataCfg/femtopixar/model_sha256"][()] = "other"
    assert "no longer the model" in reason()


def test_a_long_run_is_not_read_through_for_its_pictures(model_file, scored, tmp_path, monkeypatch):
    result, counts, shots = analysed(tmp_path, scored[0][:100], model_file), [], FrameFile.shots
    monkeypatch.setattr(report, "WALKED_EVENTS", 20)
    monkeypatch.setattr(report, "FEWEST_FRAMES", 5)
    monkeypatch.setattr(
        FrameFile, "shots", lambda self, wanted: counts.append(self.count) or shots(self, wanted)
    )
    page = reported(result).read_text("utf-8")
    assert "among the first 20 of 100 events" in page and "A typical shot" in page and counts == [36]


@pytest.mark.parametrize("name", ["x.pdf", "x.PNG"])
def test_a_report_under_another_formats_name_is_refused(name, tmp_path):
    with pytest.raises(fp.InputError, match=r"must end in \.html"):
        command("report", tmp_path / "r.h5", "-o", tmp_path / name)
    assert not list(tmp_path.iterdir())
