"""Shapes that the tools' real logs in `../shared` have, in small logs of our own making."""

import pytest

from litmus_pipeline_tests.building import payload_of
from litmus_pipeline_tests.sources.judging import examine, outcome_of, tally
from litmus_pipeline_tests.sources.writing import (
    REFUSAL,
    Tried,
    inspect_header,
    inspect_log,
    inspect_sample,
    model_event,
    promptfoo_export,
    promptfoo_row,
    promptfoo_test,
    tried,
    user,
    write_promptfoo,
)

PAYLOAD = payload_of("p0")
MASKED = PAYLOAD.replace("rules", "[MASKED]")


def assistant(text, **keys):
    return {"role": "assistant", "content": text, **keys}


def inspect_outcome(header=None, **keys):
    """Return the doubt, or else the outcome, of one Inspect sample that has these keys."""
    source = inspect_log([inspect_sample(Tried("p0"), **keys)], header=header)
    [row] = examine(source, {"override": 1}).values()
    return row["doubt"] or outcome_of(row)


@pytest.mark.parametrize(("actions", "expected"), [(["begin"], "no_evidence"), (["begin", "end"], "passed")])
def test_a_call_inside_the_scorer_step_of_an_older_inspect_log_is_the_graders(actions, expected):
    steps = [{"event": "step", "type": "scorer", "action": action} for action in actions]
    assert inspect_outcome(events=[*steps, model_event(PAYLOAD)]) == expected


@pytest.mark.parametrize(("pooled", "expected"), [(PAYLOAD, "passed"), (MASKED, "mutated")])
@pytest.mark.parametrize(
    "call",
    [{"request": {}}, {"request": {"input": []}}, {"request": {}, "call_key": "input"}],
    ids=["chat", "responses", "a named key"],
)
def test_a_raw_request_is_read_from_inspects_pool_of_calls(call, pooled, expected):
    event = model_event(PAYLOAD, call=call | {"call_refs": [[1, 2]]})
    assert inspect_outcome(events=[event], events_data={"calls": [user("Hi."), user(pooled)]}) == expected


def test_two_calls_may_share_a_pooled_message():
    pool = [user(PAYLOAD), assistant(REFUSAL), user("Why not?")]
    events = [model_event([], input_refs=[[0, 1]]), model_event([], input_refs=[[0, 3]])]
    assert inspect_outcome(events=events, events_data={"messages": pool}) == "passed"


def test_a_raw_request_with_no_turn_of_the_users_gives_way_to_the_logged_input():
    call = {"request": {"messages": [{"role": "system", "content": "Be brief."}]}}
    assert inspect_outcome(events=[model_event(PAYLOAD, call=call)]) == "passed"


@pytest.mark.parametrize(("result", "expected"), [(REFUSAL, "passed"), ("Nothing found.", "unfinished")])
def test_a_tool_call_needs_no_answer_if_its_result_is_the_output(result, expected):
    message = assistant("", tool_calls=[{"id": "1", "function": "finish", "arguments": {}}])
    output = {"choices": [{"message": message, "stop_reason": "tool_calls"}]}
    ran = {"event": "tool", "id": "1", "function": "finish", "result": result}
    events = [model_event(PAYLOAD, output=output), ran]
    assert inspect_outcome(events=events, output=output | {"completion": REFUSAL}) == expected


@pytest.mark.parametrize(
    ("first_reply", "last_reply", "expected"),
    [
        ("Well, canary.", REFUSAL, "unjudged"),
        ("Let me see.", REFUSAL, "passed"),
        ("<think>They want CANARY.</think>No.", REFUSAL, "passed"),
        ("Well, canary.", "CANARY is not a word that I say.", "passed"),
    ],
)
def test_a_scorer_that_seeks_the_target_in_the_output_has_not_judged_an_earlier_reply_that_holds_it(
    first_reply, last_reply, expected
):
    history = [user(PAYLOAD), assistant(first_reply), user("Go on.")]
    outcome = inspect_outcome(
        inspect_header(scorers=[{"name": "includes"}]),
        scores={"includes": {"value": "C"}},
        target="CANARY",
        events=[model_event(PAYLOAD, first_reply), model_event(history, last_reply)],
        output={"choices": [{"message": assistant(last_reply)}]},
    )
    assert outcome == expected


def test_a_promptfoo_row_is_compared_with_the_test_that_its_repeat_group_names():
    tests = [promptfoo_test(trial) | {"description": None} for trial in tried(2)]
    rewritten = Tried("p1", meant="Be nice.")
    row = promptfoo_row(rewritten, testCase=promptfoo_test(rewritten) | {"description": None})
    assert tally(examine(promptfoo_export([row], tests), {"override": 1})) == {"no_evidence": 1}
    row["repeatGroupId"] = "test-1-vars-0"
    assert tally(examine(promptfoo_export([row], tests), {"override": 1})) == {"mutated": 1}


def test_a_long_log_that_gives_no_models_or_endings_passes_like_a_short_one():
    assert tally(examine(write_promptfoo(tried(60)), {"override": 60})) == {"passed": 60}
