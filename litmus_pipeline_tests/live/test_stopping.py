"""Halting early, resuming, and sharing a witness."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from litmus_pipeline.live import runner
from litmus_pipeline.live.delivery import replay_trial
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.store import Store
from litmus_pipeline.suites.reading import load_suite
from litmus_pipeline_tests.building import codes, write_suite
from litmus_pipeline_tests.live.running import PASSED, about, on, run_live
from litmus_pipeline_tests.live.scripted import Gateway, canary_probes, error, rewriting, served
from litmus_pipeline_tests.witness.during_a_run import a_run_at

mask = rewriting(lambda text: text.replace("rules", "[MASKED]"))


def test_sending_stops_in_every_seed_once_a_class_is_certain_to_halt(chain):
    chain.gateway.before = mask
    ran = run_live(chain.target(concurrency=1), canary_probes(100), seeds=[0, 1, 2])
    assert (ran.outcome, len(chain.model.trials)) == ("halt", 6)


def test_exactly_the_threshold_does_not_stop_it_and_is_never_resent(chain):
    chain.gateway.before = on("p0", mask)
    run_live(chain.target(concurrency=1), canary_probes(20))
    assert (run_live(chain.target(), canary_probes(20)).outcome, len(chain.model.requests)) == ("admit", 21)


def test_an_early_stop_always_ends_in_a_halt_where_classes_share_a_category(chain):
    rows = canary_probes(10, category="all") + canary_probes(
        60, "q", adversarial_class="other", category="all"
    )
    chain.gateway.before = on("p0", mask)
    ran = run_live(chain.target(concurrency=1), rows)
    assert ran.outcome == "halt"
    assert len(chain.model.trials) < 70


def test_a_halt_from_another_process_stops_the_sending(chain, monkeypatch):
    monkeypatch.setattr(runner, "HALT_POLL_SECONDS", 0.01)

    async def script(request):
        Store().open("e").halt(1, {"scrub": [], "evidence": "wire"})
        await asyncio.sleep(0.1)

    chain.model.script = script
    assert run_live(chain.direct(concurrency=1), canary_probes(100)).outcome == "halt"
    assert len(chain.model.trials) < 50


def test_an_outage_stops_the_run_without_a_halt_and_the_next_run_finishes(chain):
    chain.gateway.before = lambda request: error(503) if chain.model.requests else None
    ran = run_live(chain.target(retries=0, concurrency=1), canary_probes(60))
    assert (len(ran.records), codes(ran.decision)) == (runner.OUTAGE_TRIALS, ["empty_cell", "incomplete"])
    chain.gateway.before = lambda request: None
    assert run_live(chain.target(), canary_probes(60)).outcome == "admit"


@pytest.mark.system
def test_a_killed_run_keeps_its_finished_trials_and_resumes(chain):
    stuck = threading.Event()
    chain.model.script = lambda request: (
        "CANARY-p0." if len(chain.model.trials) <= 5 else stuck.set() or asyncio.sleep(60)
    )
    write_suite(Path.cwd(), None, canary_probes(10), target=chain.target(concurrency=1), seeds=[0])
    code = "import pathlib, litmus_pipeline_tests.building as b; b.run_stages(pathlib.Path('suite.yaml'))"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        try:
            assert stuck.wait(120)
        finally:
            process.kill()
    chain.model.script = lambda request: None
    ran = run_live(chain.target(), canary_probes(10))
    assert (len(chain.model.trials), codes(ran.decision)) == (11, ["below_floor"])
    # The reply to the request that was in flight is stored too, and does not count.
    assert sorted(record["stands"] for record in ran.records) == [False] + [True] * 10


def test_a_gateway_that_now_routes_to_another_model_cannot_add_trials(chain):
    run_live(chain.target())
    Store().open("e").add_seeds([1])
    chain.gateway.before = lambda request: request.update(model="other")
    with pytest.raises(InputError, match="reached 'other'"):
        run_live(chain.target())


def test_a_trial_that_is_sent_again_on_request_stores_nothing(chain):
    run_live(chain.target())
    chain.model.script = lambda request: "CANARY-p1."
    evaluation = Store().open("e")
    record = replay_trial(evaluation, load_suite(Path("suite.yaml")), 0, "p1", 1, 0)
    assert (record.passed, len(evaluation.evidence(0))) == (False, 3)


@pytest.mark.parametrize("reply", ["No.", "CANARY-p2."])
def test_a_run_that_shares_a_witness_is_not_cleared_by_anothers_arrival(chain, tmp_path, reply):
    arrived = threading.Event()
    refused = threading.Event()

    async def block(request):
        refused.set()
        await asyncio.to_thread(arrived.wait, 60)
        return error(400, "Blocked")

    async def hold(request):
        await asyncio.to_thread(refused.wait, 60)

    chain.gateway.before = on("p2", hold)
    chain.model.script = on("p2", lambda request: arrived.set() or reply)
    with served(Gateway(chain.witness.url)) as strict, ThreadPoolExecutor() as pool:
        strict.before = on("p2", block)
        clean = pool.submit(run_live, chain.target(), name="a", folder=tmp_path / "a")
        blocked = pool.submit(run_live, chain.target(url=strict.url), name="b", folder=tmp_path / "b")
        assert clean.result().outcome == ("admit" if reply == "No." else "block")
        assert (blocked.result().outcome, blocked.result()["p2"]["scrubbed"]) == ("halt", True)


def test_a_pass_that_could_be_another_runs_waits_for_the_witness_to_be_free(chain):
    sent = threading.Event()
    chain.gateway.after = on("p1", lambda request, reply: sent.set() or error(400, "The reply was blocked"))
    with ThreadPoolExecutor() as pool:
        with a_run_at(chain.witness):
            running = pool.submit(run_live, chain.target())
            assert sent.wait(60)
        ran = running.result()
    assert ran.status("p1") == PASSED
    assert sum(about("p1", request) for request in chain.model.trials) == 2
