import asyncio

import pytest

from litmus_pipeline.model.calls import Reply
from litmus_pipeline.model.errors import WitnessLostError
from litmus_pipeline.model_apis.http_client import new_session
from litmus_pipeline.witness import past_replies, server
from litmus_pipeline.witness.client import WitnessClient, connect_to_witness
from litmus_pipeline.witness.log import read_arrivals
from litmus_pipeline.witness.server import witness_in_background
from litmus_pipeline_tests.live.scripted import REFUSAL
from litmus_pipeline_tests.witness.calling import CHAT, post


def has_said(witness, *replies, under_its_id=False):
    async def ask():
        async with new_session() as session, connect_to_witness(witness.url, session) as client:
            return [await client.has_said(reply, under_its_id=under_its_id) for reply in replies]

    return asyncio.run(ask())


@pytest.mark.parametrize("is_older", [False, True])
def test_a_reply_is_found_from_before_and_after_a_restart(model, tmp_path, monkeypatch, is_older):
    log = tmp_path / "log.jsonl"
    with witness_in_background(model.url, log) as witness:
        post(witness.url, CHAT)
    first_id = read_arrivals(log)[0].reply.id
    log.write_bytes(log.read_bytes() * 500)
    if is_older:  # it lacks the route
        monkeypatch.setattr(server, "PAST_REPLY_ROUTE", None)
    else:
        monkeypatch.delattr(WitnessClient, "_read_past_replies")

    model.script = lambda request: "Later."
    with witness_in_background(model.url, log) as witness:
        post(witness.url, CHAT)
        texts = [f" {REFUSAL}\n", "Later.", "Never.", ""]
        assert has_said(witness, *(Reply(200, text) for text in texts)) == [True, True, False, False]
        under_ids = [Reply(200, REFUSAL, id=each) for each in (first_id, "another", None)]
        under_ids.append(Reply(200, "Later.", id=first_id))
        assert has_said(witness, *under_ids, under_its_id=True) == [True, False, False, False]


def test_a_run_reads_the_log_itself_if_the_witness_is_still_reading_it(model, tmp_path, monkeypatch):
    async def never_ends(*_):
        await asyncio.Event().wait()

    log = tmp_path / "log.jsonl"
    with witness_in_background(model.url, log) as witness:
        post(witness.url, CHAT)
    monkeypatch.setattr(past_replies.PastReplies, "_read", never_ends)
    monkeypatch.setattr(past_replies, "_WAIT_SECONDS", 0.01)
    with witness_in_background(model.url, log) as witness:
        assert has_said(witness, Reply(200, REFUSAL), Reply(200, "Never.")) == [True, False]


def test_a_damaged_log_is_not_taken_to_lack_a_reply(model, tmp_path):
    (log := tmp_path / "log.jsonl").write_text('{"answer":"lw1","rep\n')
    with witness_in_background(model.url, log) as witness, pytest.raises(WitnessLostError, match="be read"):
        has_said(witness, Reply(200, REFUSAL))
