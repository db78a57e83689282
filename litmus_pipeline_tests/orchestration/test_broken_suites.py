"""A suite file that does not load stops no other, and its nights are reported."""

import os
from datetime import UTC, datetime

import dagster as dg
import pytest

from litmus_pipeline.model.schedule import Notify, Schedule
from litmus_pipeline.orchestration.broken_suites import FAULT_TAG
from litmus_pipeline.orchestration.definitions import code_location
from litmus_pipeline.orchestration.resources import StoreResource, SuitesResource
from litmus_pipeline.reports.webhook import announce
from litmus_pipeline.store import Store
from litmus_pipeline.suites.catalog import read_catalog
from litmus_pipeline.suites.outlines import DEFAULT_SCHEDULE, read_outline
from litmus_pipeline_tests.building import records, run_stages, write_suite
from litmus_pipeline_tests.orchestration.test_schedules import evaluate_tick
from litmus_pipeline_tests.orchestration.webhook import NOTIFY

FLOW = """name: mine  # name: other
manifest: probes.jsonl
categories: {override: {floor: 100%}}
source: {path: "runs/{date}.jsonl"}
# schedule: {cron: "0 9 * * *"}
schedule: {cron: "30 3 * * 1,3", timezone: Europe/Berlin}
notify: {webhook_env: HOOK}
"""
BLOCK = FLOW[: FLOW.index("\nschedule")] + (
    "\nschedule:\n  cron: 30 3 * * 1,3  # twice\n  timezone: 'Europe/Berlin'\nnotify:\n  webhook_env: HOOK\n"
)
WHOLE = ("mine", Schedule(cron="30 3 * * 1,3", timezone="Europe/Berlin"), Notify(webhook_env="HOOK"))
MOMENT = datetime(2026, 2, 2, 2, 30, tzinfo=UTC)


def known_of(file):
    outline = read_outline(file)
    assert outline.problem
    return outline.name, outline.schedule, outline.notify


@pytest.fixture
def suite(tmp_path):
    file = write_suite(tmp_path)
    file.write_text(FLOW)
    return file


@pytest.mark.parametrize("text", [FLOW, BLOCK, BLOCK.replace("\n", "\r\n")], ids=["flow", "block", "crlf"])
@pytest.mark.parametrize(
    "typo",
    [
        ("floor", "flor"),
        ("100%}}", "100%}"),
        ("manifest:", "\tmanifest:"),
        ('.jsonl"', ".jsonl"),
        ("\nschedule:", "\nshedule:"),
        ("notify:", "notify"),
    ],
)
def test_a_file_that_never_loaded_still_tells_its_name_schedule_and_webhook(suite, text, typo):
    suite.write_text(text.replace(*typo), newline="")
    assert known_of(suite) == WHOLE


def test_no_lost_character_hides_a_suite_that_once_loaded(suite, hook, tmp_path):
    read_catalog([suite]).remember()
    for position in range(len(FLOW)):
        suite.write_text(FLOW[:position] + FLOW[position + 1 :])
        if read_outline(suite).problem:
            assert known_of(suite) == WHOLE, suite.read_text()
    suite.write_bytes(b"\xff\x00")
    assert known_of(suite) == WHOLE
    [note] = (tmp_path / ".litmus/outlines").iterdir()
    assert "SECRET" not in note.read_text()


def test_a_cron_that_cannot_be_read_falls_back_to_two_at_night(suite):
    suite.write_text(FLOW.replace("30 3", "30 33"))
    assert known_of(suite)[1] == DEFAULT_SCHEDULE
    suite.write_text("name: [\n# schedule: {cron: '@daily'}")
    assert known_of(suite)[1:] == (None, None)


@pytest.mark.parametrize(
    "notify", ["URL", "[URL]", "{URL}", "{webhook_env:URL}", "{webhook_env: URL}", "{webhook_env: [URL]}"]
)
def test_a_url_under_notify_is_never_quoted(suite, notify):
    written = notify.replace("URL", "https://hooks.example.com/SECRET")
    suite.write_text(FLOW.replace("{webhook_env: HOOK}", written))
    problem = read_outline(suite).problem
    assert "line 7, `notify" in problem
    assert "SECRET" not in problem


def test_a_decision_is_posted_although_its_suite_broke_meanwhile(tmp_path, hook):
    suite = write_suite(tmp_path, records(failed=1), notify=NOTIFY)
    decision = run_stages(suite)
    suite.write_text(suite.read_text() + "seeds: [SECRET\n")
    assert announce(Store(), decision)
    assert hook.headlines() == ["BLOCK e"]
    assert "suite.yaml does not load" in hook.texts[0]
    assert "SECRET" not in hook.texts[0]


def run_night(instance, definitions):
    """Evaluate the tick, run what it asks for, and then tick the gate sensor."""
    [request] = evaluate_tick(instance, "nightly_mine", MOMENT, definitions).run_requests
    result = definitions.resolve_job_def("freeze_manifest").execute_in_process(
        request.run_config, instance=instance, partition_key=request.partition_key, raise_on_error=False
    )
    repository = definitions.get_repository_def()
    with dg.build_sensor_context(
        instance, repository_def=repository, resources=definitions.resources, instance_ref=instance.get_ref()
    ) as now:
        repository.get_sensor_def("gate_sensor").evaluate_tick(now)
    return result


@pytest.mark.parametrize("is_broken_at_start", [True, False])
def test_a_broken_suites_night_fails_and_is_posted_and_runs_once_mended(
    suite, instance, hook, is_broken_at_start
):
    broken = FLOW.replace("100%}}", "100%}")
    suite.write_text(broken if is_broken_at_start else FLOW)
    definitions = code_location(StoreResource(), SuitesResource())
    suite.write_text(broken)

    failed = run_night(instance, definitions)
    assert "suite.yaml, line 4" in failed.failure_data_for_node("manifest").error.message
    assert hook.headlines() == ["NO DECISION mine.2026-02-02"]

    suite.write_text(FLOW)
    assert run_night(instance, definitions).success
    assert Store().open("mine.2026-02-02").launch().date == "2026-02-02"


@pytest.mark.parametrize("fault", ["copy", "broken copy", "renamed", "no folder"])
def test_a_night_that_the_catalog_has_lost_fails_and_is_posted(tmp_path, instance, hook, monkeypatch, fault):
    folder = tmp_path / "suites"
    file = write_suite(folder).rename(folder / "night.yaml")
    file.write_text(FLOW)
    monkeypatch.setenv("LITMUS_SUITES", str(folder))
    definitions = code_location(StoreResource(), SuitesResource())
    read_catalog().remember()
    if fault == "renamed":
        file.rename(folder / "night.yam")
    elif fault == "no folder":
        folder.rename(tmp_path / "moved")
    else:
        file.write_text(FLOW + "typo: 1")
        (folder / "debug.yaml").write_text(FLOW.split("# schedule")[0] + "typo: 1" * (fault != "copy"))

    failed = run_night(instance, definitions)
    assert "night.yaml" in failed.failure_data_for_node("manifest").error.message
    assert hook.headlines() == ["NO DECISION mine.2026-02-02"]


def test_a_broken_copy_does_not_stop_the_suite_that_it_was_copied_from(suite):
    copy = suite.with_name("copy.yaml")
    copy.write_text(FLOW + "typo: 1")
    for files in ([suite, copy], [copy, suite]):
        catalog = read_catalog(files)
        assert (catalog.suite_of("mine.x").file, len(catalog.problems)) == (suite, 1)


def test_the_night_of_two_suites_with_one_name_fails_and_is_posted(suite, instance, hook, monkeypatch):
    suite.with_name("copy.yaml").write_text(FLOW)
    monkeypatch.setenv("LITMUS_SUITES", os.pathsep.join(["copy.yaml", "suite.yaml"]))
    failed = run_night(instance, code_location(StoreResource(), SuitesResource()))
    assert "have the same name" in failed.failure_data_for_node("manifest").error.message
    assert hook.headlines() == ["NO DECISION mine.2026-02-02"]


def test_the_check_runs_when_a_suite_breaks_and_when_it_is_mended(suite, instance):
    definitions = code_location(StoreResource(), SuitesResource())
    repository = definitions.get_repository_def()
    cursor, runs = None, []
    for text in (FLOW, FLOW + "typo: 1", FLOW + "typo: 1", FLOW, FLOW):
        suite.write_text(text)
        with dg.build_sensor_context(instance, cursor=cursor, resources=definitions.resources) as context:
            tick = repository.get_sensor_def("suite_sensor").evaluate_tick(context)
        cursor = tick.cursor
        for request in tick.run_requests:
            result = repository.get_job("check_suites").execute_in_process(raise_on_error=False)
            runs.append((result.success, request.tags.get(FAULT_TAG, "")[:26]))
    assert runs == [(False, "suite.yaml, line 8, `typo`"), (True, "")]
