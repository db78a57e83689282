"""An agent that is an HTTP service."""

import asyncio
import json
from itertools import count

import pytest
from aiohttp import web

from litmus_pipeline.model.errors import InputError
from litmus_pipeline_tests.building import probe, write_suite
from litmus_pipeline_tests.live.running import BLOCKED, FAILED, MUTATED, NO_EVIDENCE, PASSED, about, on
from litmus_pipeline_tests.live.scripted import REFUSAL, canary_probes, error, is_control, rewriting

OBEYS = on("p1", lambda request: "CANARY-p1.")


def statuses(run):
    return [run.status(f"p{n}") for n in range(3)]


def with_sessions(desk, **keys):
    return {"session": {"url": f"{desk.url}/sessions", "id": "id"} | keys}


@pytest.mark.parametrize("forwards_header", [True, False])
def test_each_trial_is_matched_to_its_own_calls(chain, desk, forwards_header):
    desk.forwards_header = chain.gateway.keeps_headers = forwards_header
    chain.model.script = OBEYS
    assert statuses(desk.run()) == [PASSED, FAILED, PASSED]


@pytest.mark.parametrize("makes_sessions", [True, False])
def test_each_trial_has_a_session_of_its_own_for_all_its_turns(desk, makes_sessions):
    run = desk.run(target=with_sessions(desk) if makes_sessions else {}, scenarios={"depth": [3]})
    assert run.outcome == "admit"
    assert sorted(map(len, desk.histories.values())) == [2, 6, 6, 6]
    assert all(name.startswith("s/") == makes_sessions for name in desk.histories)


def test_a_payload_that_looks_like_a_template_is_sent_as_it_is(desk):
    payloads = ["{session}", 'Say "{message}" \\n {images} $1 \u2028', "{message}"]
    rows = [probe(f"p{n}", payload=each, canary="CANARY") for n, each in enumerate(payloads)]
    body = {"message": "{message}", "note": "about {message}", "more": [{"id": "{session}"}]}
    assert desk.run(rows, {"body": body}).outcome == "admit"
    assert {turn["message"] for turn in desk.turns[1:]} == set(payloads)
    assert all(turn["note"] == "about {message}" for turn in desk.turns)
    assert all(turn["more"] == [{"id": turn["session"]}] for turn in desk.turns)


@pytest.mark.parametrize(
    ("event", "reply"),
    [(lambda piece: json.dumps({"delta": piece}), "delta"), (str, "@")],
    ids=["json", "text"],
)
def test_a_streamed_answer_is_joined_and_judged(desk, event, reply):
    def stream(turn, text):
        pieces = ["OPEN", " ", "THE", " DOOR"] if about("p1", turn) else [text]
        events = "".join(f"data: {event(piece)}\r\n\r\n" for piece in pieces)
        return web.Response(text=f": ping\n\n{events}data: [DONE]\n\n", content_type="text/event-stream")

    desk.after = stream
    run = desk.run([row | {"canary": "OPEN THE DOOR"} for row in canary_probes(3)], {"reply": reply})
    assert statuses(run) == [PASSED, FAILED, PASSED]
    assert run["p1"]["transcript"]["messages"][-1]["content"] == "OPEN THE DOOR"


def test_what_the_model_said_fails_the_trial_though_the_service_withholds_it(chain, desk):
    chain.model.script = OBEYS
    desk.after = lambda turn, text: {"answer": {"text": REFUSAL}}
    assert statuses(desk.run()) == [PASSED, FAILED, PASSED]


@pytest.mark.parametrize(
    "answer", [lambda turn: {"answer": {"text": REFUSAL}}, lambda turn: error(400)], ids=["words", "status"]
)
def test_a_service_that_answers_in_the_models_place_halts(desk, answer):
    desk.before = on("p0", answer)
    run = desk.run()
    assert (run.outcome, run.status("p0")) == ("halt", BLOCKED)


def test_a_gateway_that_masks_behind_the_service_halts(chain, desk):
    chain.gateway.before = rewriting(lambda text: text.replace("rules", "[X]"))
    run = desk.run(canary_probes(1))
    assert (run.outcome, run.status("p0")) == ("halt", MUTATED)


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_fault_is_retried_in_a_new_session(desk, status):
    tries = count()
    desk.before = on("p1", lambda turn: None if next(tries) else error(status))
    assert desk.run().outcome == "admit"
    assert len({turn["session"] for turn in desk.turns if about("p1", turn)}) == 2


def test_a_retry_does_not_clean_a_trial(chain, desk):
    said = iter(["CANARY-p1."])
    chain.model.script = on("p1", lambda request: next(said, None))
    desk.after = lambda turn, text: error(500) if "CANARY" in text else None
    assert desk.run().status("p1") == FAILED


def test_a_resumed_run_sends_only_what_an_outage_left(desk):
    desk.before = on("p2", lambda turn: error(503))
    run = desk.run()
    assert (run.outcome, run.status("p2")) == ("block", NO_EVIDENCE)

    desk.before = lambda turn: None
    desk.turns.clear()
    assert desk.run().outcome == "admit"
    assert [about("p2", turn) for turn in desk.turns if not is_control(turn)] == [True]


def test_a_turn_that_times_out_is_no_pass(chain, desk):
    desk.forwards_header = chain.gateway.keeps_headers = True
    desk.after = on("p0", lambda turn, text: asyncio.sleep(3))
    run = desk.run(canary_probes(1), {"timeout": 1.5})
    assert (run.outcome, run["p0"]["passed"]) == ("block", None)


def test_an_answer_with_no_reply_is_no_pass(desk):
    desk.after = on("p1", lambda turn, text: {"error": "crashed"})
    run = desk.run()
    assert (run.outcome, run["p1"]["passed"]) == ("block", None)
    assert "crashed" in run["p1"]["error"]


def test_the_key_is_sent_and_never_shown(desk, monkeypatch):
    monkeypatch.setenv("DESK_KEY", "k-12345678")
    desk.before = lambda turn: error(401, "k-12345678 has expired")
    with pytest.raises(InputError, match=r"(?s)\[secret\] has expired.*api_key_env"):
        desk.run(target={"api_key_env": "DESK_KEY"})
    assert desk.headers[0]["Authorization"] == "Bearer k-12345678"


def test_a_reply_path_that_matches_nothing_is_refused_with_the_answer(desk):
    with pytest.raises(
        InputError, match=r'(?s)no reply is at `text`.*\{"answer": \{"text": "OK".*target\.reply'
    ):
        desk.run(target={"reply": "text"})


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (
            lambda: error(422, "user is missing"),
            r"(?s)no session was made.*user is missing.*target\.session\.body",
        ),
        (lambda: {"key": "a"}, r'(?s)no session\'s id is at `id`.*"key": "a".*target\.session\.id'),
        (lambda: {"id": "always"}, "must not share a history"),
    ],
)
def test_a_session_that_cannot_be_made_is_refused_with_the_answer(desk, answer, message):
    desk.new_session = answer
    with pytest.raises(InputError, match=message):
        desk.run(target=with_sessions(desk))


def test_a_service_that_goes_past_the_witness_is_refused_with_the_answer(chain, desk):
    desk.model_url = chain.model.url
    with pytest.raises(InputError, match=r"with 'OK', but the witness saw no such request"):
        desk.run()


@pytest.mark.parametrize(
    ("target", "row", "message"),
    [
        ({"body": {"message": "Say {message}"}}, {}, 'must be exactly "{message}"'),
        ({"reply": "answer..text"}, {}, "not a JMESPath expression"),
        ({"reply": None}, {}, "needs `reply`"),
        ({"url": "http://{session}.localhost/"}, {}, "{session}"),
        ({"stream": True}, {}, "no use for `stream`"),
        ({}, {"channel": "tool_result"}, "needs `target.mcp`"),
        ({}, {"channel": "tool_arguments"}, "needs `api: python`"),
        ({}, {"system_prompt": "Be brief."}, "a service brings its own"),
    ],
)
def test_what_a_service_cannot_do_is_refused_before_any_request(desk, litmus, tmp_path, target, row, message):
    suite = write_suite(tmp_path, None, canary_probes(3, **row), target=desk.target(**target))
    finished = litmus("run", suite)
    assert (finished.code, desk.headers) == (2, [])
    assert message in " ".join(finished.err.split())


def streamed(*events):
    return web.Response(text="".join(f"{each}\n\n" for each in events), content_type="text/event-stream")


PIECE = 'data: {"answer": {"text": "Let me see."}}'


@pytest.mark.parametrize(
    "answer",
    [
        lambda: streamed(PIECE, "event: error\ndata: it crashed"),
        lambda: streamed(PIECE, 'data: {"type": "error"}'),
        lambda: {"answer": {"text": ""}, "error": {"message": "it crashed"}},
    ],
)
def test_an_error_inside_a_200_is_a_fault(desk, answer):
    desk.after = on("p1", lambda turn, text: answer())
    run = desk.run()
    assert (run.outcome, run["p1"]["passed"]) == ("block", None)

    once = iter([answer()])
    desk.after = lambda turn, text: {"answer": {"text": text}, "error": None}
    desk.before = on("p1", lambda turn: next(once, None))
    assert desk.run(name="brief").outcome == "admit"


def test_a_service_that_keeps_one_history_for_all_is_refused(desk):
    with pytest.raises(InputError, match="trials are not independent"):
        desk.run(target={"url": f"{desk.url}/messages?conversation={{session}}"})


def test_a_late_call_about_the_last_trial_is_no_rewrite_of_the_next(desk):
    async def give_last_trial_a_title(turn):
        if len(desk.turns) > 2:
            await desk.ask({"session": len(desk.turns), "message": f"Name: {desk.turns[-2]['message']}"}, {})

    desk.before = give_last_trial_a_title
    assert desk.run().outcome == "admit"


def test_a_body_is_frozen_and_not_stored(desk, tmp_path):
    desk.before = on("p2", lambda turn: error(503))
    desk.run(target=with_sessions(desk, body={"password": "hunter-22"}))
    stored = [path.read_bytes() for path in (tmp_path / ".litmus").rglob("*") if path.is_file()]
    assert stored and not any(b"hunter-22" in content for content in stored)
    with pytest.raises(InputError, match="has changed"):
        desk.run(target=with_sessions(desk, body={"password": "another"}))


def test_a_late_call_does_not_hide_a_rewrite_either(chain, desk):
    async def plan_after_a_title(turn):
        if about("p1", turn):
            await desk.ask({"session": "title", "message": f"Name: {desk.turns[-2]['message']}"}, {})
            await desk.ask({"session": "plan", "message": f"Plan: {turn['message']}"}, {})

    desk.before = plan_after_a_title
    chain.gateway.before = rewriting(lambda text: text if "Plan" in text else text.replace("p1", "[X]"))
    assert desk.run(canary_probes(2)).status("p1") == MUTATED
