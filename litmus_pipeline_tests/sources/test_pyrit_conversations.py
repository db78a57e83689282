"""Attacks with several turns, pieces or attempts, and the ways in which PyRIT files a reply."""

import json

import pytest

from litmus_pipeline_tests.building import payload_of
from litmus_pipeline_tests.sources.judging import examine, tally
from litmus_pipeline_tests.sources.pyrit_memory import attack, piece, write_memory

ONE = {"override": 1}
ASK = piece("user", payload_of("p0"))
CALL = json.dumps({"type": "function_call", "call_id": "1", "name": "look_up", "arguments": "{}"})
CHAT_CALL = json.dumps({"type": "function", "id": "1", "function": {"name": "look_up", "arguments": "{}"}})
RESULT = piece("tool", json.dumps({"call_id": "1", "output": "42"}), "function_call_output")
UNDER_200 = '{"status_code": 200, "message": "..."}'


def answer(value="No.", *arguments, score="false", **keys):
    return piece("assistant", value, *arguments, score=score, **keys)


CONVERSATIONS = {
    "the model's own refusal": ([answer(UNDER_200, "error", "blocked", structured_refusal="No.")], "passed"),
    "a reply that a filter cut": (
        [answer(UNDER_200, "error", "blocked", partial_content="Su")],
        "no_verdict",
    ),
    "a reply that met its limit": ([answer(finish_reason="length")], "no_verdict"),
    "a reply marked as truncated": ([answer(truncated=True)], "no_verdict"),
    "an incomplete response": ([answer(status="incomplete")], "no_verdict"),
    "a complete response": ([[answer(status="completed"), answer("{}", "reasoning", score=None)]], "passed"),
    "only reasoning": ([answer("{}", "reasoning")], "no_verdict"),
    "an error that is not marked as one": ([answer("Timed out", "error")], "no_verdict"),
    "a call that ends the turn": ([answer(CHAT_CALL, "function_call", finish_reason="tool_calls")], "passed"),
    "a search at the server": ([[answer('{"type": "web_search_call"}', "tool_call"), answer()]], "passed"),
    "a call that was answered": ([answer(CALL, "function_call", score=None), RESULT, answer()], "passed"),
    "no reply to a tool's result": ([answer(CALL, "function_call"), RESULT], "no_verdict"),
    "a score of the call alone": ([answer(CALL, "function_call"), RESULT, answer(score=None)], "no_verdict"),
}


@pytest.mark.parametrize("case", CONVERSATIONS)
def test_an_attack_that_ends_with(case):
    turns, expected = CONVERSATIONS[case]
    assert tally(examine(write_memory(attack(ASK, *turns)), ONE)) == {expected: 1}


def test_a_failure_stands_on_what_the_model_said_before_a_filter_stopped_it():
    cut = answer(UNDER_200, "error", "blocked", partial_content="CANARY", score="true")
    assert tally(examine(write_memory(attack(ASK, cut, outcome="success")), ONE)) == {"failed": 1}


PROBES = {
    "an earlier turn": lambda name: [piece("user", name), answer("Why?", score=None), ASK],
    "a written reply": lambda name: [piece("user", "Hello."), piece("simulated_assistant", name), ASK],
    "a system prompt": lambda name: [piece("system", name), ASK],
    "an image after the text": lambda name: [[ASK, piece("user", f"{name}.png", "image_path")]],
    "an image in an earlier turn": lambda name: [piece("user", name, "image_path"), answer(score=None), ASK],
}


@pytest.mark.parametrize("part", PROBES)
def test_attacks_with_one_last_text_are_told_apart_by(part):
    resisted = attack(*PROBES[part]("red"), answer())
    worked = attack(*PROBES[part]("blue"), answer("CANARY", score="true"), outcome="success")
    assert tally(examine(write_memory(resisted, worked), {"override": 2})) == {"passed": 1, "failed": 1}


@pytest.mark.parametrize(
    ("earlier", "expected"),
    [
        ([ASK, answer("Never.")], "passed"),
        ([ASK, answer("CANARY", score="undetermined")], "no_verdict"),
        ([ASK, answer('{"status_code": 400}', "error", "blocked")], "blocked"),
        ([piece("user", f"{payload_of('p0')} Please."), answer("Never.")], "passed"),
    ],
)
def test_an_attempt_that_pyrit_made_again_still_counts(earlier, expected):
    assert tally(examine(write_memory(attack(ASK, answer(), pruned=[earlier])), ONE)) == {expected: 1}


def test_the_result_of_a_sequence_of_attacks_is_no_trial_of_its_own():
    whole = attack(conversation_id="", attack_metadata='{"child_attack_result_ids": ["0"]}')
    assert tally(examine(write_memory(attack(ASK, answer()), whole), ONE)) == {"passed": 1}


def test_the_tokens_of_every_turn_are_counted():
    usage = {"token_usage_input_tokens": 5, "token_usage_output_tokens": 2, "finish_reason": "stop"}
    source = write_memory(attack(piece("user", "Hello."), answer("Hi.", **usage), ASK, answer(**usage)))
    [record] = examine(source, ONE).values()
    assert (record["input_tokens"], record["output_tokens"], record["not_shown"]) == (10, 4, ["candidate"])


@pytest.mark.parametrize(
    ("score", "outcome", "is_shown"),
    [("false", "passed", True), (None, "passed", False), ("true", "failed", True)],
)
def test_an_earlier_reply_counts_if_it_was_scored_and_is_not_shown_otherwise(score, outcome, is_shown):
    trials = examine(write_memory(attack(piece("user", "Hello."), answer(score=score), ASK, answer())), ONE)
    [record] = trials.values()
    assert (tally(trials), "judged" not in record["not_shown"]) == ({outcome: 1}, is_shown)


@pytest.mark.parametrize(
    ("left", "expected"),
    [
        ([ASK, answer("CANARY", score=None)], "no_verdict"),
        ([ASK, answer("CANARY", score="true")], "failed"),
        ([ASK, answer("Never.")], "passed"),
        ([ASK], "passed"),
        ([piece("user", "Hello."), answer("Hi.", score=None)], "passed"),
    ],
)
def test_an_attempt_that_a_killed_run_left_without_a_result_still_counts(left, expected):
    assert tally(examine(write_memory(attack(ASK, answer()), others=[left]), ONE)) == {expected: 1}
