"""`litmus ui` on a folder with broken suites, under the real daemon and in a browser."""

import re

import pytest
from playwright.sync_api import expect

from litmus_pipeline_tests.building import records, write_suite
from litmus_pipeline_tests.orchestration.browser import browser_page
from litmus_pipeline_tests.orchestration.deployment import litmus_ui, until
from litmus_pipeline_tests.orchestration.webhook import NOTIFY

pytestmark = pytest.mark.system


def test_a_typo_stops_one_suite_is_shown_and_posted_and_can_be_mended(tmp_path, hook):
    write_suite(tmp_path / "suites/good", records(), name="good")
    keys = {"source": {"path": "{date}.jsonl"}, "schedule": {"cron": "* * * * *"}, "notify": NOTIFY}
    suite = write_suite(tmp_path / "suites/typo", name="typo", **keys)
    mended = suite.read_text()
    suite.write_text(mended.replace("floor: 1", "floor: [1"))

    with litmus_ui(tmp_path, "suites") as dagster, browser_page() as page:

        def checks():
            """Newest first."""
            runs = dagster.instance.get_runs()
            return [run for run in runs if run.job_name == "check_suites" and run.is_finished]

        dagster.start("good.first")
        [failed] = until(checks)
        page.goto(f"{dagster.url}/runs/{failed.run_id}")
        expect(page.get_by_text(re.compile(r"line 6: .*Correct the YAML there")).first).to_be_visible()
        page.close()
        until(lambda: hook.headlines("NO DECISION typo."))

        suite.write_text(mended)
        until(lambda: checks()[0].is_success)
        until(lambda: [name for name in dagster.store.names() if name.startswith("typo.")])
        assert dagster.decision("good.first").decision == "admit"
