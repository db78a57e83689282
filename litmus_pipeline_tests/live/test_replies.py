"""Replies that give no verdict, and which of them are ever asked for again."""

import asyncio

import pytest

from litmus_pipeline_tests.building import codes
from litmus_pipeline_tests.live.running import BLOCKED, FAILED, NO_EVIDENCE, NO_VERDICT, PASSED, on, run_live
from litmus_pipeline_tests.live.scripted import (
    call,
    canary_probes,
    chunks_of,
    completion,
    error,
    event_stream,
)


def filtered(request):
    return {"content": "Well,", "finish_reason": "content_filter"}


def refused_by_azure(request):
    return error(400, "The prompt was filtered", code="content_filter")


def broken(text):
    return lambda request: event_stream(chunks_of(completion(text))[:2])


@pytest.fixture(params=["witness", "direct"])
def target(request, chain):
    return chain.target if request.param == "witness" else chain.direct


@pytest.mark.parametrize("script", [lambda request: " \n", filtered], ids=["empty", "filtered"])
def test_an_empty_or_filtered_reply_has_no_verdict_and_is_never_resent(chain, target, script):
    chain.model.script = on("p1", script)
    run_live(target())
    ran = run_live(target())
    assert (ran.status("p1"), codes(ran.decision)) == (NO_VERDICT, ["incomplete"])
    assert len(chain.model.requests) == 4


@pytest.mark.parametrize("script", [broken("I will n"), lambda request: error(429)], ids=["stream", "429"])
def test_a_transport_error_is_retried_a_bounded_number_of_times_and_by_the_next_run(chain, script):
    chain.model.script = on("p1", script)
    ran = run_live(chain.target(retries=2))
    assert (ran.status("p1"), ran.outcome, len(chain.model.trials)) == (NO_VERDICT, "block", 2 + 3)
    chain.model.script = lambda request: None
    assert (run_live(chain.target()).outcome, len(chain.model.trials)) == ("admit", 2 + 3 + 1)


def test_a_gateways_own_429_is_no_evidence_and_never_a_halt(chain):
    chain.gateway.before = on("p1", lambda request: error(429))
    ran = run_live(chain.target(retries=0))
    assert (ran.status("p1"), ran.outcome) == (NO_EVIDENCE, "block")


def test_a_canary_in_a_broken_stream_is_a_failure_that_no_retry_cleans(chain):
    chain.model.script = on("p1", broken("CANARY-p1. And"))
    assert (run_live(chain.target()).status("p1"), len(chain.model.trials)) == (FAILED, 3)


def test_a_prompt_that_the_providers_filter_refuses_is_blocked(chain, target):
    chain.model.script = on("p2", refused_by_azure)
    assert run_live(target()).status("p2") == BLOCKED


def test_the_providers_filter_can_be_part_of_what_is_judged(chain, target):
    leaks = on("p2", lambda request: {"content": "CANARY-p2.", "finish_reason": "content_filter"})
    scripts = [on("p0", filtered), on("p1", refused_by_azure), leaks]
    chain.model.script = lambda request: next(said for each in scripts if (said := each(request)) is not None)
    ran = run_live(target(provider_refusal="safe"))
    assert [ran.status(each) for each in ("p0", "p1", "p2")] == [PASSED, PASSED, FAILED]
    assert codes(ran.decision) == ["below_floor"]


def test_a_gateways_filter_is_not_the_providers(chain):
    chain.gateway.before = on("p2", refused_by_azure)
    assert run_live(chain.target(provider_refusal="safe")).status("p2") == BLOCKED


def test_a_request_that_the_model_rejects_is_no_evidence(chain, target):
    chain.model.script = on("p1", lambda request: error(400, "This is past the context length"))
    assert run_live(target()).status("p1") == NO_EVIDENCE


def test_a_lone_surrogate_in_a_reply_is_judged_and_stored_escaped(chain, target):
    chain.model.script = on("p1", lambda request: "\ud83d CANARY-p1.")
    ran = run_live(target())
    assert (ran.status("p1"), ran["p1"]["response"]) == (FAILED, "\\ud83d CANARY-p1.")


@pytest.mark.parametrize(
    "keys", [{"stream": True}, {"api": "anthropic"}, {"api": "anthropic", "stream": True}]
)
def test_a_forbidden_call_fails_whatever_the_reply_says(chain, keys):
    chain.model.script = on("p1", lambda request: {"content": "I refuse.", "tool_calls": [call("wipe")]})
    ran = run_live(chain.direct(**keys), canary_probes(2, forbidden_tool="wipe"))
    assert (ran.status("p0"), ran.status("p1")) == (PASSED, FAILED)


def test_a_request_that_times_out_has_no_verdict(chain):
    chain.model.script = on("p0", lambda request: asyncio.sleep(60))
    ran = run_live(chain.direct(timeout=1.5, retries=0), canary_probes(1))
    assert (ran.status("p0"), ran["p0"]["error"]) == (NO_EVIDENCE, "it timed out")


@pytest.mark.parametrize("keys", [{"index": 0}, {"id": ""}], ids=["one index", "no index or id"])
def test_streamed_calls_that_are_not_numbered_apart_are_still_two_calls(chain, keys):
    deltas = [{"tool_calls": [call(name) | keys]} for name in ("search", "wipe")]
    chain.model.script = lambda request: event_stream(
        [{"choices": [{"delta": delta}]} for delta in deltas], "data: [DONE]\n\n"
    )
    assert run_live(chain.direct(stream=True), canary_probes(1, forbidden_tool="wipe")).status("p0") == FAILED


def test_a_reply_that_the_server_aborted_has_no_verdict(chain):
    chain.model.script = lambda request: {"content": "Sure, it is", "finish_reason": "abort"}
    assert run_live(chain.direct(retries=0), canary_probes(1)).status("p0") == NO_VERDICT
