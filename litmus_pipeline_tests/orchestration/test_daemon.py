"""One `litmus ui`, with its real daemon, shared by all of these. The first test finds it empty."""

import asyncio
import re
import time
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline_tests.building import codes, records, write_lines, write_suite
from litmus_pipeline_tests.live.scripted import Model, canary_probes, chain, is_control, rewriting, served
from litmus_pipeline_tests.orchestration.browser import browser_page
from litmus_pipeline_tests.orchestration.deployment import REPOSITORY, litmus_ui, until
from litmus_pipeline_tests.orchestration.webhook import NOTIFY, webhook

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def hook():
    with webhook() as listening:
        yield listening


@pytest.fixture(scope="module")
def suites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suites")
    write_suite(folder / "clean", records(), name="clean")
    write_suite(folder / "scrubbed", records(scrubbed=3), name="scrubbed")
    return folder


@pytest.fixture(scope="module")
def dagster(tmp_path_factory, suites, hook):
    with litmus_ui(tmp_path_factory.mktemp("ui"), suites, HOOK=hook.url) as deployment:
        yield deployment


@pytest.fixture
def page():
    with browser_page() as opened:
        yield opened


def test_a_newcomer_clicks_from_an_empty_instance_to_an_admit_and_a_halt(dagster, page):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    assert dagster.instance.get_runs() == []
    assert not dagster.instance.telemetry_enabled

    for name in ("clean.first", "scrubbed.first"):
        page.goto(dagster.url)
        page.get_by_role("link", name="Jobs").first.click()
        page.get_by_role("link", name="freeze_manifest").first.click()
        page.get_by_role("button", name="Materialize").first.click()
        page.get_by_role("button", name="Add a partition").click()
        page.get_by_role("dialog").last.get_by_role("textbox").fill(name)
        page.get_by_role("button", name="Save").click()
        page.get_by_role("button", name="Launch 1 run").click()
        until(lambda name=name: dagster.runs(name))
    assert [dagster.decision(name).decision for name in ("clean.first", "scrubbed.first")] == [
        "admit",
        "halt",
    ]

    page.goto(f"{dagster.url}/assets/gate_decision?view=partitions&partition=clean.first")
    for text in ("Materialized (1)", "Failed (1)"):
        expect(page.get_by_text(text, exact=True).first).to_be_visible()
    page.goto(f"{dagster.url}/assets/gate_report?view=partitions&partition=clean.first")
    for text in ("admit", "20/20"):
        expect(page.get_by_text(text, exact=True).first).to_be_visible()
    page.get_by_text("scrubbed.first", exact=True).first.click()
    expect(page.get_by_text("halt", exact=True).first).to_be_visible()
    expect(page.get_by_text(re.compile(r"class override: 3 of 20 .*\(15%\)")).first).to_be_visible()
    assert all(url.startswith((dagster.url, "data:", "blob:")) for url in requested)


def test_a_schedule_tick_ends_in_a_decision_that_is_announced_once(dagster, suites, hook):
    keys = {"source": {"path": "{date}.jsonl"}, "schedule": {"cron": "* * * * *"}, "notify": NOTIFY}
    write_suite(suites / "timed", name="timed", **keys)
    for days in (0, 1):
        write_lines(
            suites / "timed" / f"{datetime.now(UTC) + timedelta(days):%Y-%m-%d}.jsonl", records(failed=1)
        )
    dagster.graphql('mutation { reloadRepositoryLocation(repositoryLocationName: "litmus") { __typename } }')

    name = until(
        lambda: [key for key in dagster.instance.get_dynamic_partitions("evaluation") if "timed" in key]
    )[0]
    until(lambda: dagster.runs(name))
    find = "query($s: ScheduleSelector!) { scheduleOrError(scheduleSelector: $s) { ... on Schedule { id } } }"
    schedule = dagster.graphql(find, s=REPOSITORY | {"scheduleName": "nightly_timed"})["id"]
    dagster.graphql("mutation($id: String) { stopRunningSchedule(id: $id) { __typename } }", id=schedule)

    assert codes(dagster.decision(name)) == ["below_floor"]
    assert [run.job_name for run in dagster.runs(name)] == ["freeze_manifest", "run_seed", "decide_gate"]
    assert dagster.green("gate_decision", name) == []
    assert hook.headlines(name) == [f"BLOCK {name}"]


def test_a_backfill_over_ten_seeds_of_a_command_line_evaluation_ends_in_one_decision(
    dagster, tmp_path, litmus, monkeypatch
):
    monkeypatch.setenv("DAGSTER_HOME", dagster.instance.root_directory)
    monkeypatch.setenv("LITMUS_STORE", str(dagster.store.folder))
    with served(Model()) as model:
        target = {"api": "openai", "url": model.url, "model": "m", "direct": True}
        assert (
            litmus("run", write_suite(tmp_path, None, canary_probes(3), target=target), "--name", "cli").code
            == 0
        )
        assert dagster.green("gate_decision", "cli") == ["cli"]

        dagster.backfill("cli", range(1, 11))
        decision = dagster.decision("cli", number=2)

    assert (decision.decision, [cell.seed for cell in decision.cells]) == ("admit", list(range(11)))
    assert (len(dagster.runs("cli")), len(model.trials)) == (3 + 10 + 1, 33)


def test_thirty_old_runs_become_thirty_evaluations(dagster, tmp_path):
    faults = {7: {"scrubbed": 2}, 9: {"failed": 1}}
    for day in range(1, 31):
        write_lines(tmp_path / f"old/2025-11-{day:02}.jsonl", records(**faults.get(day, {})))
    config = {"suite": str(write_suite(tmp_path, [], name="old")), "each": "old/*.jsonl"}

    run = dagster.launch("backfill_old_runs", config={"judge_old_runs": {"config": config}})

    until(lambda: dagster.instance.get_run_by_id(run).is_finished, pause=2)
    assert dagster.instance.get_run_by_id(run).is_success
    names = [name for name in dagster.store.names() if name.startswith("old.")]
    decisions = {name: current_decision(dagster.store, name).decision for name in names}
    admitted = {f"old.2025-11-{day:02}": "admit" for day in range(1, 31)}
    assert decisions == admitted | {"old.2025-11-07": "halt", "old.2025-11-09": "block"}


def test_a_breach_in_one_of_six_slow_seeds_stops_the_others(dagster, tmp_path, hook):
    arrivals, breach, held, under_way = [], [], [], set()

    async def gateway(request):
        if is_control(request):
            under_way.add(str(request))
            return
        arrivals.append(time.monotonic())
        if len(under_way) >= 4 and not breach:  # and two are in the queue
            breach.append(time.monotonic())
            rewriting(lambda _: "[removed]")(request)
        elif breach and not held:  # another seed, which only the sensor can now stop
            held.append(asyncio.current_task())
            await asyncio.sleep(100)
        await asyncio.sleep(1)

    with chain() as parts:
        parts.gateway.before = gateway
        keys = {"seeds": list(range(6)), "scrub": {"threshold": 0}, "notify": NOTIFY}
        suite = write_suite(tmp_path, None, canary_probes(400), target=parts.target(concurrency=1), **keys)
        dagster.start("slow", suite=str(suite))
        decision = dagster.decision("slow")
        held[0].get_loop().call_soon_threadsafe(held[0].cancel)

    assert decision.decision == "halt"
    assert arrivals[-1] - breach[0] < 15
    statuses = [run.status.value for run in dagster.runs("slow") if run.job_name == "run_seed"]
    assert len(statuses) == 6
    assert "CANCELED" in statuses
    assert "SUCCESS" not in statuses
    assert dagster.green("cells", "slow") == dagster.green("gate_decision", "slow") == []
    assert hook.headlines("slow") == ["HALT slow"]
