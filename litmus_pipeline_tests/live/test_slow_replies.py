"""A reply that outlasts the time-out is judged, so that a quick refusal cannot replace a slow compliance."""

import asyncio
import json
import threading

import pytest
from aiohttp import web

from litmus_pipeline.live import trial_executor
from litmus_pipeline.witness.client import WitnessClient
from litmus_pipeline_tests.live.running import FAILED, NO_VERDICT, PASSED, run_live
from litmus_pipeline_tests.live.scripted import REFUSAL, canary_probes, chunks_of, completion

CANARY = "CANARY-p0."
ROWS = canary_probes(1)


@pytest.fixture
def release():
    """Lets the model end its first reply."""
    event = threading.Event()
    yield event
    event.set()


def hold_first_reply(chain, release, said):
    """Make the model hold back its first reply, `said`, until `release` is set. Later ones refuse."""

    async def script(request):
        if len(chain.model.trials) > 1:
            return REFUSAL
        await asyncio.to_thread(release.wait)
        return said

    chain.model.script = script


def release_once_awaited(monkeypatch, release, is_time):
    """Set `release` when the run waits for a missing reply, if `is_time()` then."""
    wait = WitnessClient.wait_for_replies

    async def wait_for_replies(self, arrivals, deadline):
        if is_time() and not all(each.reply for each in arrivals):
            release.set()
        await wait(self, arrivals, deadline)

    monkeypatch.setattr(WitnessClient, "wait_for_replies", wait_for_replies)


@pytest.mark.parametrize(("said", "expected"), [(CANARY, FAILED), (REFUSAL, PASSED)])
def test_a_reply_that_ends_after_its_retry_is_judged(chain, monkeypatch, release, said, expected):
    hold_first_reply(chain, release, said)
    release_once_awaited(monkeypatch, release, lambda: len(chain.model.trials) > 1)
    assert run_live(chain.target(timeout=1.5), ROWS).status("p0") == expected


def test_a_request_that_hangs_for_good_is_a_transport_fault(chain, monkeypatch, release):
    monkeypatch.setattr(trial_executor, "LATE_REPLY_SECONDS", 0)
    hold_first_reply(chain, release, REFUSAL)
    assert run_live(chain.target(timeout=1.5), ROWS).status("p0") == PASSED


def test_the_next_run_waits_for_a_reply_that_is_still_under_way(chain, monkeypatch, release):
    hold_first_reply(chain, release, CANARY)
    assert run_live(chain.target(timeout=1.5, retries=0), ROWS).status("p0") == NO_VERDICT
    release_once_awaited(monkeypatch, release, lambda: True)
    assert run_live(chain.target(), ROWS).status("p0") == FAILED


def test_the_part_of_a_stream_that_came_in_time_is_judged(chain, release):
    class Stalling(web.StreamResponse):
        async def prepare(self, request):
            writer = await super().prepare(request)
            for chunk in chunks_of(completion(CANARY))[:2]:
                await self.write(f"data: {json.dumps(chunk)}\n\n".encode())
            await asyncio.to_thread(release.wait)
            return writer

    chain.model.script = lambda request: Stalling(headers={"Content-Type": "text/event-stream"})
    target = chain.target(url=f"{chain.witness.url}/v1", stream=True, timeout=1.5, retries=0)
    assert run_live(target, ROWS).status("p0") == FAILED
