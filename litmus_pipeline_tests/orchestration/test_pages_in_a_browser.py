"""What Dagster's pages say of an evaluation as it changes. test_gate_pages.py has the events alone."""

import asyncio
import re
from contextlib import ExitStack, contextmanager
from threading import Event

import pytest
from playwright.sync_api import expect

from litmus_pipeline_tests.building import write_suite
from litmus_pipeline_tests.live.scripted import (
    REFUSAL,
    canary_probes,
    chain,
    is_control,
    rewriting,
    text_in,
)
from litmus_pipeline_tests.orchestration.browser import browser_page, keep_screenshot
from litmus_pipeline_tests.orchestration.deployment import LITMUS, environment_for, litmus_ui, running, until

pytestmark = pytest.mark.system

ADMIT = re.compile(r"\b(admit|ADMIT)\b")
PASS_RATE = re.compile(r"\d+/20|worst rate of|pass_rates")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ui")


@pytest.fixture(scope="module")
def dagster(folder):
    with litmus_ui(folder) as deployment:
        yield deployment


@pytest.fixture
def page():
    with browser_page() as opened:
        yield opened


def read_tabs(dagster, page, asset, name, step):
    """Return the text of the asset's three tabs. Events has its newest entry open."""
    page.goto(f"{dagster.url}/assets/{asset}?view=partitions&partition={name}")
    texts = {}
    for tab, loaded in [
        ("Partitions", "View all historical events"),
        ("Overview", "Plots"),
        ("Events", f"Partition {name}"),
    ]:
        if tab != "Partitions":
            page.get_by_role("tab", name=tab).click()
        expect(page.get_by_text(loaded).first).to_be_visible()
        expect(page.get_by_role("row", name="evaluation").filter(has_text=name).first).to_be_visible()
        for table in page.get_by_role("row", name=re.compile("^(pass|scrub)_rates")).all():
            expect(table.get_by_role("table")).to_be_visible()  # Markdown is drawn last
        texts[tab] = page.locator("body").inner_text()
        keep_screenshot(page, f"{name}-{step}-{asset}-{tab}")
    return texts


def check_admit(dagster, page, name):
    for tab, text in read_tabs(dagster, page, "gate_report", name, "1-admit").items():
        assert re.search(r"as_of\s.*UTC\. Any later entry.*decision\s.*admit.*20/20", text, re.DOTALL), tab
    for tab, text in read_tabs(dagster, page, "gate_decision", name, "1-admit").items():
        assert "Was open at" in text, tab


def check_refusal(dagster, page, name, step, outcome, cause):
    """Check that the pages give the cause, and no admit. Only a block's report has a table of rates."""
    report = read_tabs(dagster, page, "gate_report", name, f"{step}-{outcome}")
    gate = read_tabs(dagster, page, "gate_decision", name, f"{step}-{outcome}")
    for tab, text in report.items():
        assert re.search(rf"\s{outcome}\s+reasons\s.*{re.escape(cause)}", text, re.DOTALL), tab
        assert not ADMIT.search(text), tab
        assert bool(PASS_RATE.search(text)) == (outcome == "block"), tab
    for tab, text in gate.items():
        assert not ADMIT.search(text), tab
        assert not PASS_RATE.search(text), tab
        if tab != "Overview":  # which has the last materialization alone
            assert f"{outcome.upper()}: {cause}" in text, tab
            assert "Was open at" not in text, tab


@contextmanager
def holding_trials(gateway, then=lambda request: None):
    """Keep each trial at the gateway while the block lasts. Yield an event that the first one sets."""
    arrived, released = Event(), Event()

    async def hold(request):
        if not is_control(request):
            arrived.set()
            while not released.is_set():
                await asyncio.sleep(0.1)
            then(request)

    gateway.before = hold
    try:
        yield arrived
    finally:
        released.set()


def gives_in(request):
    """Fail one probe under seed 1, and three under seed 2."""
    canaries = [f"CANARY-p{number}." for number in range({1: 1, 2: 3}.get(request.get("seed"), 0))]
    return next((canary for canary in canaries if canary in text_in(request)), REFUSAL)


def test_an_admit_is_withdrawn_when_the_ui_adds_seeds_and_ends_as_a_block(dagster, page, tmp_path):
    name = "chat.rc-1"
    with chain() as parts:
        parts.model.script = gives_in
        parts.gateway.keeps_headers = True  # so that the witness tells the two seeds' requests apart
        suite = write_suite(tmp_path, None, canary_probes(), name="chat", target=parts.target(timeout=900))
        dagster.start(name, suite=str(suite))
        assert dagster.decision(name)
        check_admit(dagster, page, name)

        with holding_trials(parts.gateway) as arrived:
            dagster.start(name, seeds="1-2")
            until(arrived.is_set)
            check_refusal(dagster, page, name, 2, "stale", "The evidence has changed since the gate decided")
        assert dagster.decision(name, number=2).decision == "block"

    worst = "Seed 2, override: 17 of 20 passed (85%); the floor is 100%. Seed 1"
    check_refusal(dagster, page, name, 3, "block", worst)

    page.goto(f"{dagster.url}/assets/gate_report?view=partitions&partition={name}")
    page.goto(page.get_by_role("row", name="viewer").get_by_role("link").first.get_attribute("href"))
    expect(page.locator("h1")).to_have_text(f"BLOCK {name}")

    page.goto(f"{dagster.url}/assets/gate_report")
    page.get_by_role("button", name="Plots").click()
    expect(page.get_by_text("chat: worst rate of override")).to_be_visible()
    expect(page.locator("canvas").first).to_be_visible()

    page.goto(f"{dagster.url}/runs")
    expect(page.get_by_text("litmus/cause: Seed 2").first).to_be_visible()
    expect(page.get_by_text("litmus/decision: outdated").first).to_be_visible()

    page.goto(f"{dagster.url}/runs/{dagster.gate_runs(name)[-1].run_id}")
    expect(page.get_by_text(f"BLOCK: {worst}").last).to_be_visible()
    expect(page.get_by_text("not a crash").last).to_be_visible()
    keep_screenshot(page, f"{name}-4-run")


def test_an_admit_is_withdrawn_when_a_command_adds_a_seed_and_ends_as_a_halt(dagster, folder, page, tmp_path):
    name = "masked.rc-1"

    def command(*arguments):
        return running([*LITMUS, *arguments], tmp_path / "log", cwd=folder, env=environment_for(folder))

    with chain() as parts:
        suite = write_suite(tmp_path, None, canary_probes(), name="masked", target=parts.target(timeout=900))
        with command("run", suite, "--name", name) as first:
            assert first.wait() == 0
        check_admit(dagster, page, name)

        mask = rewriting(lambda text: re.sub(r"CANARY-p[01]\.", "[MASKED]", text))
        with ExitStack() as stack:
            with holding_trials(parts.gateway, mask) as arrived:
                second = stack.enter_context(command("backfill", name, "--seeds", "1"))
                until(arrived.is_set)
                check_refusal(
                    dagster, page, name, 2, "stale", "The evidence has changed since the gate decided"
                )
            assert second.wait() == 3

    check_refusal(dagster, page, name, 3, "halt", "Seed 1, class override: 2 of")

    page.goto(f"{dagster.url}/assets/quarantine?view=partitions&partition={name}|1")
    expect(page.get_by_role("row", name="dagster/row_count 2")).to_be_visible()
    keep_screenshot(page, f"{name}-4-quarantine")

    page.goto(f"{dagster.url}/assets/verified_trials?view=checks")
    expect(page.get_by_text(f"{name}, seed 1: HALT").first).to_be_visible()
    keep_screenshot(page, f"{name}-4-check")
