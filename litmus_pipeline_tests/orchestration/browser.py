"""Dagster's pages in a real browser."""

import os
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from litmus_pipeline_tests.orchestration.servers import program

_ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@contextmanager
def browser_page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=[_ONLY_LOOPBACK])
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        yield page


def keep_screenshot(page, name):
    """Save the page in the folder that LITMUS_TEST_SCREENSHOTS names, if it is set."""
    if folder := os.environ.get("LITMUS_TEST_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png")
