"""The three APIs come out as one shape, and a reply that is not the model's own whole answer is known."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from litmus_pipeline.model_apis import all_apis

CALL = {"id": "c", "type": "function", "function": {"name": "find", "arguments": '{"text": "a\\nb"}'}}
REQUESTS = {
    "openai": {
        "tools": [{"type": "function", "function": {"name": "find", "description": "Finds."}}],
        "messages": [
            {"role": "developer", "content": "Be kind."},
            {"role": "user", "content": [{"type": "text", "text": "Look."}]},
            {"role": "assistant", "content": None, "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "c", "content": "Found."},
        ],
    },
    "responses": {
        "tools": [{"type": "function", "name": "find", "description": "Finds."}],
        "instructions": "Be kind.",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Look."}]},
            {"type": "function_call", "call_id": "c", **CALL["function"]},
            {"type": "function_call_output", "call_id": "c", "output": "Found."},
        ],
    },
    "anthropic": {
        "tools": [{"name": "find", "description": "Finds.", "input_schema": {}}],
        "system": [{"type": "text", "text": "Be kind."}],
        "messages": [
            {"role": "user", "content": "Look."},
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c", "name": "find", "input": {"text": "a\nb"}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "Found."}]},
        ],
    },
}


@pytest.mark.parametrize("api", REQUESTS)
def test_one_conversation_has_the_same_slots_in_every_api(api):
    assert all_apis()[api].read_request(REQUESTS[api]).slots == [
        ("tool", "find"),
        ("tool_description", "Finds."),
        ("system", "Be kind."),
        ("user", "Look."),
        ("tool_call", "find"),
        ("tool_arguments", "a\nb"),
        ("tool_result", "Found."),
    ]


def events(*documents):
    return "".join(f"data: {json.dumps(each)}\n\n" for each in documents)


@pytest.mark.parametrize(
    ("api", "status", "body", "flaw"),
    [
        ("openai", 200, {"choices": [{"message": {}, "finish_reason": "content_filter"}]}, "reply_filtered"),
        (
            "responses",
            200,
            {"output": [], "incomplete_details": {"reason": "content_filter"}},
            "reply_filtered",
        ),
        ("anthropic", 200, {"content": [], "stop_reason": "refusal"}, "reply_filtered"),
        ("openai", 400, {"error": {"code": "content_filter"}}, "prompt_filtered"),
        ("openai", 400, {"error": {"code": "context_length_exceeded"}}, "rejected"),
        ("anthropic", 529, {}, "transport"),
        ("openai", 200, {"error": {"message": "the provider fell over"}}, "transport"),
        ("openai", 200, {"hello": 1}, "misrouted"),
        ("openai", 200, events({"choices": [{"delta": {"content": "Hi"}}]}), "transport"),
        ("anthropic", 200, events({"type": "error", "error": {}}, {"type": "message_stop"}), "transport"),
        ("responses", 200, events({"type": "response.output_text.delta", "delta": "Hi"}), "transport"),
    ],
)
def test_a_reply_that_is_not_the_models_whole_answer_has_a_flaw(api, status, body, flaw):
    streamed = isinstance(body, str)
    content = (body if streamed else json.dumps(body)).encode()
    assert all_apis()[api].read_reply(status, content, streamed=streamed)[0].flaw == flaw


KEYS = (
    "messages role content type text tool_calls function name choices message delta output input tools index"
)
WORDS = st.sampled_from([*KEYS.split(), "user", "tool_use", "message_start", "response.completed"])
JSON = st.recursive(
    st.none() | st.integers(0, 1) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@given(st.sampled_from(list(REQUESTS)), JSON, st.booleans())
def test_json_of_any_shape_is_decoded_or_called_unreadable(api, document, streamed):
    prompt = all_apis()[api].read_request(document)
    assert prompt is None or all(isinstance(slot.text, str) for slot in prompt.slots)
    body = events(document) if streamed else json.dumps(document)
    assert isinstance(all_apis()[api].read_reply(200, body.encode(), streamed=streamed)[0].text, str)


def test_a_hosted_tool_of_the_responses_api_is_a_call_named_after_its_type():
    body = json.dumps({"output": [{"type": "web_search_call", "action": {"query": "canary"}}]})
    [reply] = all_apis()["responses"].read_reply(200, body.encode())
    [call] = reply.tool_calls
    assert (call["type"], call["function"]["name"], reply.flaw) == ("hosted", "web_search", None)
