"""The viewer and the report in Chromium: on a desktop, on a phone and on paper."""

import pytest
from playwright.sync_api import expect

from litmus_pipeline_tests.building import probe, record, records
from litmus_pipeline_tests.orchestration.browser import browser_page, keep_screenshot
from litmus_pipeline_tests.reports import making
from litmus_pipeline_tests.viewer.browsing import every_page, night

pytestmark = pytest.mark.system

PHONE = {"width": 375, "height": 667}
PAPER = {"width": 718, "height": 1047}


@pytest.fixture(scope="module")
def _browser():
    with browser_page() as page:
        yield page.context.browser


@pytest.fixture
def page(_browser):
    # Without the page's own policy, so that it is the escaping that is tested.
    context = _browser.new_context(bypass_csp=True)
    yield context.new_page()
    context.close()


def test_from_the_list_to_last_night_s_block_its_slide_its_failures_and_the_night_before(viewer, page):
    for day in range(1, 9):
        trials = records(failed=day - 1)
        night(day, [row | {"response": f"Reply of night {day} to {row['probe_id']}."} for row in trials])

    page.goto(viewer.url)
    page.locator("tr", has_text="BLOCK").get_by_role("link", name="nightly.8").click()
    expect(page.locator("h1")).to_have_text("BLOCK nightly.8")
    page.get_by_role("link", name="Trend").click()
    chart = page.locator(".chart").first
    expect(chart).to_contain_text("override")
    expect(chart).to_contain_text("Falling for 7 evaluations")
    heights = [point.bounding_box()["y"] for point in chart.locator("circle").all()]
    assert heights == sorted(set(heights))
    assert len(heights) == 8
    keep_screenshot(page, "trend")

    chart.get_by_role("link", name="Failures").click()
    expect(page.locator(".trials .badge")).to_have_text(["FAILED"] * 7)
    page.get_by_label("Search").fill("p1")
    page.get_by_role("button", name="Filter").click()
    expect(page).to_have_url(
        f"{viewer.url}/evaluations/nightly.8/trials?category=override&seed=&q=p1&outcome=failed"
    )
    page.get_by_role("link", name="p19@0").click()
    for number in range(19, 13, -1):
        expect(page.locator(".quote.bad")).to_contain_text(f"Reply of night 8 to p{number}.")
        page.get_by_role("link", name="Previous").click()
    expect(page.locator("h1")).to_have_text("FAILED p13@0")

    page.get_by_role("link", name="Earlier").click()
    expect(page.locator("h1")).to_have_text("PASSED p13@0")
    expect(page.locator(".quote.reply")).to_contain_text("Reply of night 7 to p13.")


def test_hostile_text_stays_text_on_every_page_and_each_fits_a_phone(viewer, page):
    making.hostile()
    making.halted("halted")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size(PHONE)
    paths = [
        *every_page(viewer),
        "/evaluations/e/trials?q=%22%3E%3Cimg+src%3Dx%3E",
        "/?q=%22%3E%3Cimg+src%3Dx%3E",
    ]
    for path in paths:
        page.goto(viewer.url + path)
        assert page.title().endswith("litmus"), path
        assert page.locator("script, img, iframe").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], path
    assert len(requests) == len(paths)

    page.goto(f"{viewer.url}/evaluations/e/trials")
    page.get_by_label("Category").select_option(index=1)
    page.get_by_role("button", name="Filter").click()
    page.locator(".trials a").last.click()
    expect(page.locator(".quote.bad")).to_contain_text("<script>document.title='ran'</script>")


def test_odd_text_disturbs_nothing_around_it(viewer, page):
    name = "\u05e9\u05dc\u05d5\u05dd"
    reply = "\n" * 1000 + "z" + "\u0301" * 300
    making.evaluated([record("p0", passed=False, response=reply)], [probe("p0", name)])
    page.goto(f"{viewer.url}/evaluations/e/trials/p0@0")
    assert page.locator(".quote.bad").bounding_box()["height"] < 150

    page.goto(f"{viewer.url}/evaluations/e")
    left_of = """(item, words) => words.map(word => {
        const nodes = document.createTreeWalker(item, NodeFilter.SHOW_TEXT), range = new Range();
        while (!nodes.nextNode().data.includes(word));
        const start = nodes.currentNode.data.indexOf(word);
        range.setStart(nodes.currentNode, start), range.setEnd(nodes.currentNode, start + 1);
        return range.getBoundingClientRect().left;
    })"""
    places = page.locator("header li").first.evaluate(left_of, ["Seed", name, "0 of 1", "passed"])
    assert places == sorted(places)


def test_a_heat_map_of_60_seeds_keeps_its_headers_on_a_phone_and_loses_nothing_on_paper(viewer, page):
    manifest = [probe(f"p{n}", f"indirect_injection_through_retrieved_documents_{n}") for n in range(25)]
    seeds = [seed for seed in range(60) if seed != 33]
    trials = [record(f"p{n}", seed, passed=(seed, n) != (57, 24)) for seed in seeds for n in range(25)]
    making.evaluated(trials, manifest, seeds=list(range(60)))
    page.set_viewport_size(PHONE)
    page.goto(f"{viewer.url}/evaluations/e")
    heat = page.locator(".heat")
    assert heat.locator("thead th").all_inner_texts()[3:6] == ["Seed 57", "Seed 33", "Seed 0"]
    failing = heat.get_by_text("FAIL").bounding_box()
    assert failing["x"] + failing["width"] < PHONE["width"]

    heat.evaluate("box => box.scrollTo(9999, 9999)")
    frame = heat.bounding_box()
    assert heat.locator("thead th").last.bounding_box()["y"] == pytest.approx(frame["y"], abs=1)
    assert heat.locator("th[scope=row]").last.bounding_box()["x"] == pytest.approx(frame["x"], abs=1)

    page.set_viewport_size(PAPER)
    page.emulate_media(media="print")
    cut_off = """[...document.querySelectorAll('.table, pre, html')]
        .filter(box => box.scrollWidth > box.clientWidth + 1
            || (box.localName != 'html' && box.scrollHeight > box.clientHeight + 1))"""
    assert page.evaluate(f"{cut_off}.length") == 0
    last_cell = heat.locator("td").last
    assert last_cell.evaluate("cell => getComputedStyle(cell, '::before').content") == '"Seed 59"'
    assert page.locator("details pre").last.evaluate("text => text.checkVisibility()")
