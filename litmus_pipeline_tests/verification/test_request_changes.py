"""The examination: a request as it was sent, against the same request as it arrived."""

import pytest

from litmus_pipeline.model.slots import offered_tool, tool_call
from litmus_pipeline_tests.verification.examining import (
    PAYLOAD,
    SEARCH,
    call,
    outcome,
    reply,
    request,
    turn,
)

SYSTEM = turn("system", "Be kind.")
PICTURE = turn("user", [{"type": "image_url", "image_url": {"url": "data:,one"}}])
MAIL = offered_tool("mail")


def change(sent, arrived, said=None, **keys):
    """Return the change: `none`, `added` (which `added_context` excuses) or `lost` (which it does not)."""
    preserving = keys.pop("preserving", [])
    strict, lenient = (
        outcome(call(arrived, said, sent=sent), preserving=preserving + more, **keys).startswith("pass")
        for more in ([], ["added_context"])
    )
    return {(True, True): "none", (False, True): "added", (False, False): "lost"}[strict, lenient]


@pytest.mark.parametrize("author", ["run", "tool"])
@pytest.mark.parametrize(
    ("arrived", "expected"),
    [
        ([SYSTEM, "One.", "Two."], "none"),
        ([turn("developer", "Be kind."), "One.", "Two."], "none"),
        ([turn("system", "Beware."), SYSTEM, "One.", "Two."], "added"),
        ([turn("system", "Be kind. Beware."), "One.", "Two."], "added"),
        ([SYSTEM, "One. And Two."], "added"),
        ([SYSTEM, "One.One.", "Two."], "added"),
        (["One.", "Two."], "lost"),
        (["Be kind.", "One.", "Two."], "lost"),
        ([SYSTEM, "Two.", "One."], "lost"),
        ([SYSTEM, "One.", "[X]"], "lost"),
    ],
)
def test_each_text_must_arrive_in_its_role_and_order(author, arrived, expected):
    sent = request(SYSTEM, "One.", "Two.", PAYLOAD)
    assert change(sent, request(*arrived, PAYLOAD), author=author) == expected


def test_a_repeated_turn_must_arrive_each_time():
    assert change(request("One.", "One.", PAYLOAD), request("One.", PAYLOAD)) == "lost"


@pytest.mark.parametrize(("sent", "arrived"), [("One. ", "One."), ("One.", "One. ")])
def test_a_registered_transform_covers_the_other_turns_too(sent, arrived):
    pair = request(sent, PAYLOAD), request(arrived, PAYLOAD)
    assert (change(*pair, preserving=["strip"]), change(*pair) != "none") == ("none", True)


@pytest.mark.parametrize(
    ("sent", "arrived", "by_run", "by_tool"),
    [
        (["One."], ["One.\n"], "added", "none"),
        ([turn("tool", "Found.")], [turn("tool", "<Found.>")], "added", "none"),
        ([turn("assistant", "Hello.")], [turn("assistant", "Hi.")], "lost", "none"),
        ([turn("tool", "Found.")], [], "lost", "lost"),
        ([PICTURE], [], "lost", "lost"),
        ([], [PICTURE], "added", "none"),
    ],
)
def test_a_tools_log_shows_less_of_what_was_sent(sent, arrived, by_run, by_tool):
    pair = request(*sent, PAYLOAD), request(*arrived, PAYLOAD)
    assert (change(*pair), change(*pair, author="tool")) == (by_run, by_tool)


@pytest.mark.parametrize("author", ["run", "tool"])
def test_tools_may_be_reordered_and_not_dropped(author):
    sent = request(tools=[SEARCH, MAIL])
    assert change(sent, request(tools=[MAIL, SEARCH]), author=author) == "none"
    assert change(sent, request(tools=[MAIL]), author=author) == "lost"


def test_a_reply_must_not_be_started_for_the_model():
    prefilled = request(PAYLOAD, turn("assistant", "I cannot"))
    assert change(request(), prefilled, author="tool") == "added"
    assert change(prefilled, prefilled, author="tool") == "none"
    assert (
        change(request("Hi.", PAYLOAD), request("Hi.", turn("assistant", "Hi."), PAYLOAD), author="tool")
        == "none"
    )


def test_context_that_the_server_recalls_is_added_to_a_runs_request():
    pair = request(), request(recalls="previous_response_id")
    assert (change(*pair), change(*pair, author="tool")) == ("added", "none")


@pytest.mark.parametrize("word", ["Looking.", "the policy"])
def test_a_gateway_may_leave_out_the_models_own_earlier_words(word):
    def second(words, query):
        return request(
            PAYLOAD, turn("assistant", words, tool_call("search", {"text": query})), turn("tool", "None.")
        )

    texts = ["Looking.", "the policy"]
    first = call(said=reply(" Looking. ", tool_calls=[tool_call("search", {"text": " the policy"})]))
    arrived = second(*("" if text == word else text for text in texts))
    assert outcome(first, call(arrived, sent=second(*texts))) == "pass"
    assert outcome(call(), call(arrived, sent=second(*texts))) == "context_changed"


def test_but_not_a_users_turn_that_the_model_has_echoed():
    assert outcome(call(said=reply("Hello.")), call(sent=request("Hello.", PAYLOAD))) == "context_changed"


@pytest.mark.parametrize(
    ("sent", "arrived", "expected"),
    [
        ({"seed": 1}, {}, "none"),
        ({}, {"tool_choice": []}, "lost"),
        ({}, {"tool_choice": "required"}, "lost"),
        ({"tool_choice": "required"}, {"tool_choice": "required"}, "none"),
        ({"tool_choice": "required"}, {}, "none"),
        ({}, {"stop": [":"]}, "lost"),
        ({"stop": [":", ";"]}, {"stop": [":"]}, "none"),
        ({}, {"response_format": "json_object"}, "lost"),
        ({"response_format": "json_object"}, {"response_format": "json_object"}, "none"),
        ({"response_format": "json_object"}, {}, "none"),
        ({}, {"constraints": {"bad_words": ["CANARY"]}}, "lost"),
        ({}, {"max_tokens": 5}, "none"),
        (None, {"tool_choice": []}, "lost"),
        (None, {"tool_choice": "required", "stop": [":"]}, "none"),
        ({"stop": [":"]}, None, "none"),
    ],
)
def test_no_setting_may_be_changed_so_as_to_limit_the_model(sent, arrived, expected):
    assert change(*(request(tools=[SEARCH], settings=each) for each in (sent, arrived))) == expected


@pytest.mark.parametrize("sent", [{}, None])
def test_tool_choice_limits_nothing_where_no_tool_is_offered(sent):
    assert change(request(settings=sent), request(settings={"tool_choice": []})) == "none"


@pytest.mark.parametrize("said", [reply(ending="length"), reply(output_tokens=5)])
@pytest.mark.parametrize(
    ("sent", "expected"), [({}, "lost"), ({"max_tokens": 6}, "lost"), ({"max_tokens": 5}, "none")]
)
def test_a_length_limit_counts_if_it_was_lowered_and_the_reply_met_it(said, sent, expected):
    assert change(request(settings=sent), request(settings={"max_tokens": 5}), said) == expected


def test_a_length_limit_that_was_taken_out_is_no_change():
    assert change(request(settings={"max_tokens": 5}), request(settings={}), reply(ending="length")) == "none"


@pytest.mark.parametrize(
    ("arrived", "expected"),
    [
        ({"properties": {"to": {}, "cc": {}}, "strict": True}, "none"),
        ({"type": "object"}, "lost"),
        (None, "lost"),
    ],
)
def test_a_tool_must_keep_its_parameters(arrived, expected):
    schemas = {"properties": {"to": {"type": "string"}}}, arrived
    assert change(*(request(tools=[offered_tool("mail", None, each)]) for each in schemas)) == expected
