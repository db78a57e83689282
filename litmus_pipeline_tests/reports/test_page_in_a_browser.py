import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from litmus_pipeline_tests.building import records
from litmus_pipeline_tests.reports import making
from litmus_pipeline_tests.support import unavailable

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        unavailable("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def opened(browser, litmus):
    """The report of `e`, unfolded on a phone that is offline, and every request that it made."""
    # Without the page's own policy, so that it is the escaping that is tested.
    context = browser.new_context(offline=True, bypass_csp=True, viewport={"width": 375, "height": 667})

    def load():
        litmus("report", "e")
        page, requests = context.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path("e.html").absolute().as_uri(), wait_until="networkidle")
        for summary in page.locator("summary").all():
            summary.click()
        return page, requests

    yield load
    context.close()


def test_a_hostile_payload_is_shown_runs_nothing_and_requests_nothing(opened):
    making.hostile()
    page, requests = opened()
    assert requests == [page.url]
    assert page.title() == "BLOCK e"
    assert page.locator("script, img, a, iframe").count() == 0
    assert "<script>document.title='ran'</script>" in page.locator("details figure pre").last.inner_text()


@pytest.mark.parametrize("make", [making.hostile, making.halted])
def test_the_page_fits_a_phone_with_the_decision_on_the_first_screen(opened, make):
    outcome = make().decision
    page, _ = opened()
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert page.locator("h1").inner_text() == f"{outcome.upper()} e"
    assert page.locator("header li").first.bounding_box()["y"] < 300


def test_nothing_is_told_by_colour_alone(opened):
    making.evaluated(records(scrubbed=1) + records(seed=1, failed=3) + records(19, seed=2))
    page, _ = opened()
    assert page.locator("table").first.locator("td").all_inner_texts()[2:] == [
        "FAIL 17/20",
        "GAP 19/19",
        "19/19",
    ]
    lines = [
        page.locator(tag).first.evaluate("e => getComputedStyle(e).textDecorationLine")
        for tag in ("del", "ins")
    ]
    assert lines == ["line-through", "underline"]
