"""The live page in a browser."""

import re

import numpy as np
import pytest
from live_support import Watched, flagged, serving

import femtopixar_psana as fp
from femtopixar_psana.views.monitor.messages import RUN_ENDED
from femtopixar_psana.views.monitor.pictures import picture_of

pytestmark = pytest.mark.browser
PATIENCE_MS = 60_000


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE_MS)
    return expect


@pytest.fixture
def watched(page, expect, model, scored, rows):
    """A page that shows 400 frames. `more` sends another 100."""
    watched, analyzer = Watched(head="negative"), fp.Analyzer(model)
    pictures = (picture_of(shot, row, analyzer) for shot, row in zip(scored[0], rows))
    watched.more = lambda: watched.send(rows[:100], picture=next(pictures))
    watched.send(rows, picture=next(pictures))
    with serving(watched.state) as server:
        watched.url = f"http://127.0.0.1:{server.server_address[1]}/"
        page.goto(watched.url)
        expect(page.locator("#delay .point").first).to_be_attached()
        yield watched


def ranges(page, plot):
    return page.evaluate(
        "id => ['xaxis', 'yaxis'].map(a => document.getElementById(id).layout[a].range)", plot
    )


def test_a_zoom_lasts_through_updates_until_it_is_undone(page, expect, watched):
    zoomed = {}
    for plot in ("image", "power", "energy"):
        whole, box = ranges(page, plot), page.locator(f"#{plot} .nsewdrag").bounding_box()
        page.mouse.move(box["x"] + 40, box["y"] + 20)
        page.mouse.down()
        page.mouse.move(box["x"] + 100, box["y"] + 60)
        watched.more()
        expect(page.locator("#counts")).to_contain_text(f"{500 + 100 * len(zoomed)} frames")
        page.mouse.move(box["x"] + 140, box["y"] + 100)
        page.mouse.up()
        zoomed[plot] = ranges(page, plot)
        assert (np.ptp(zoomed[plot], 1) < 0.7 * np.ptp(whole, 1)).all()
    watched.more()
    expect(page.locator("#counts")).to_contain_text("800 frames")
    assert {plot: ranges(page, plot) for plot in zoomed} == zoomed
    page.dblclick("#power .nsewdrag")
    expect(page.locator("#power .xtick text").first).to_contain_text(re.compile(r"\D[5-9]0"))
    page.click("#unzoom")
    assert ranges(page, "energy")[0][0] <= -800 and not page.errors


def test_one_viewers_choices_leave_anothers_page_alone(page, expect, watched, rows):
    other = page.context.browser.new_page()
    other.goto(watched.url)
    page.click("#afresh")
    expect(page.locator("#banner")).to_contain_text("No frame since you started afresh")
    watched.more()
    expect(page.locator("#covers")).to_contain_text(re.compile("last 100 frames .* since you started afresh"))
    page.fill("#window", "60")
    page.press("#window", "Enter")
    expect(page.locator("#covers")).to_contain_text("last 60 frames")
    expect(other.locator("#covers")).to_contain_text("last 500 frames")

    page.click("#freeze")
    numbers, plotted = page.inner_text("#numbers"), ranges(page, "energy")
    watched.send(flagged(rows, fp.Status.SATURATED))
    expect(page.locator("#banner")).to_have_class("bad")  # an alarm gets through
    expect(page.locator("#frozen")).to_be_visible()
    assert (page.inner_text("#numbers"), ranges(page, "energy")) == (numbers, plotted)
    expect(other.locator("#counts")).to_contain_text("900 frames")
    assert other.input_value("#window") == "1200" and other.is_hidden("#frozen")
    page.click("#freeze")
    expect(page.locator("#numbers")).not_to_contain_text("µJ")
    page.reload()
    expect(page.locator("#window")).to_have_value("60")


def test_what_is_old_is_marked_after_a_lost_connection_and_the_runs_end(page, expect, watched):
    def expect_live(live):
        expect(page.locator("figure[data-old]:visible")).to_have_count(0 if live else 6)
        assert ("µJ" in page.inner_text("#numbers")) == live

    expect_live(True)
    held = []
    for cut in (lambda route: route.abort(), lambda route: held.append(route)):
        page.route("**/state?*", cut)
        expect(page.locator("#banner")).to_contain_text("does not answer")
        expect_live(False)
        page.click("#freeze")
        expect_live(False)
        page.click("#freeze")
        for route in held:
            route.abort()
        page.unroute("**/state?*")
        expect_live(True)
    watched.state.post(RUN_ENDED)
    watched.now += 120
    expect_live(False)
    assert page.get_attribute("figure", "data-old") == "Not live: 2 min old"


def test_a_phone_gets_numbers_before_the_large_script_and_can_scroll(page, expect, watched):
    size, held = {"width": 360, "height": 740}, []
    phone = page.context.browser.new_page(viewport=size, has_touch=True, is_mobile=True)
    phone.route("**/plotly.js", lambda route: held.append(route))
    phone.goto(f"{watched.url}?window=nonsense", wait_until="commit")
    expect(phone.locator("#numbers")).to_contain_text("µJ")
    held[0].continue_()
    expect(phone.locator("#delay .point").first).to_be_attached()
    assert phone.evaluate("document.documentElement.scrollWidth") == 360
    assert phone.locator(".xtitle", has_text="head on the left").count() == 2
    box, touch = phone.locator("#image").bounding_box(), phone.context.new_cdp_session(phone)
    for kind, up_px in (("touchStart", 0), ("touchMove", 50), ("touchMove", 100), ("touchMove", 150)):
        point = {"x": 180, "y": box["y"] + 120 - up_px}
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    expect(phone.locator("h1")).not_to_be_in_viewport()


def test_a_browser_keeps_the_large_script(page, expect):
    context, sizes = page.context.browser.new_context(), []
    with serving(Watched().state) as server:
        for _ in range(2):
            with context.new_page() as tab:
                tab.goto(f"http://127.0.0.1:{server.server_address[1]}/")
                expect(tab.locator("#loading")).to_be_hidden()
                sizes.append(
                    tab.evaluate("performance.getEntriesByName(`${location}plotly.js`)[0].transferSize")
                )
    assert sizes[1] < 1000 < sizes[0]
