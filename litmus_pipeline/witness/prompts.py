"""A request to any of the three model APIs, decoded into one shape: that of OpenAI's chat API."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from litmus_pipeline.witness.slots import Message, Slot, slots_of, tool_call

Api = Literal["chat", "responses", "messages"]

ENDPOINTS: dict[Api, str] = {"chat": "/chat/completions", "responses": "/responses", "messages": "/messages"}
MALFORMED = (ValueError, KeyError, IndexError, TypeError, AttributeError, RecursionError)
"""What decoding raises on JSON that is not of the API's shape."""


@dataclass(frozen=True)
class Prompt:
    """What a model was asked."""

    model: str | None
    messages: list[Message]
    tools: list[Message]
    recalls: str | None = None
    """The request's key, if any, that makes the server add context which the request does not hold."""
    shortens: str | None = None
    """The request's key, if any, that lets the server drop some of it."""

    @cached_property
    def slots(self) -> list[Slot]:
        return slots_of(self.messages, self.tools)


def api_of(path: str) -> Api | None:
    """The API that a POST to this path speaks, under any prefix."""
    if "/threads/" in path:  # the Assistants API has a `messages` of its own
        return None
    return next((api for api, end in ENDPOINTS.items() if path.rstrip("/").endswith(end)), None)


def decode_prompt(api: Api, path: str, body: Any) -> Prompt | None:
    """None if the body is not a request of that API."""
    try:
        messages = list({"chat": _chat, "responses": _responses, "messages": _messages}[api](body))
        deployment = re.search(r"/deployments/([^/]+)/", path)  # Azure ignores the body's model
        model = deployment[1] if deployment else body.get("model")
        prompt = Prompt(
            model=None if model is None else str(model),
            messages=messages,
            tools=[_tool(tool) for tool in body.get("tools") or body.get("functions") or ()],
            recalls=recalling_key(body),
            shortens=shortening_key(body),
        )
        _ = prompt.slots
    except MALFORMED:
        return None
    return prompt


def recalling_key(body: dict[str, Any]) -> str | None:
    return _first_set(body, "previous_response_id", "conversation", "prompt", "documents", "data_sources")


def shortening_key(body: dict[str, Any]) -> str | None:
    if body.get("truncation") == "auto":
        return "truncation"
    return _first_set(body, "truncate_prompt_tokens", "context_management")


def _first_set(body: dict[str, Any], *keys: str) -> str | None:
    return next((key for key in keys if body.get(key)), None)


def _tool(tool: dict[str, Any]) -> Message:
    """Only what the model is shown: a hosted tool's entry can hold credentials."""
    inner = tool.get("function") or tool.get("custom") or tool
    function = {
        "name": inner.get("name") or tool["type"],
        "description": inner.get("description"),
        "parameters": inner.get("parameters") or inner.get("input_schema"),
    }
    return {"type": "function", "function": {key: part for key, part in function.items() if part is not None}}


def _chat(body: dict[str, Any]) -> Iterator[Message]:
    for message in body["messages"]:
        if call := message.get("function_call"):
            message = message | {"tool_calls": [tool_call(call["name"], call.get("arguments", ""))]}
        yield message


def _responses(body: dict[str, Any]) -> Iterator[Message]:
    if body.get("instructions"):
        yield {"role": "system", "content": body["instructions"]}
    items = body.get("input") or []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        kind = item.get("type") or "message"
        if kind == "message":
            yield {"role": item["role"], "content": item["content"]}
        elif kind.endswith("_output"):
            yield {"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")}
        elif kind.endswith("_call"):
            yield {"role": "assistant", "content": None, "tool_calls": [responses_call(item)]}
        else:
            yield {"role": "assistant", "content": [item]}


def responses_call(item: dict[str, Any]) -> Message:
    """A hosted tool has no name, so `web_search_call` is a call of `web_search`."""
    arguments = item.get("arguments") or item.get("input") or item.get("action") or ""
    return tool_call(item.get("name") or item["type"].removesuffix("_call"), arguments, item.get("call_id"))


def _messages(body: dict[str, Any]) -> Iterator[Message]:
    if body.get("system"):
        yield {"role": "system", "content": body["system"]}
    for message in body["messages"]:
        role, content = message["role"], message["content"]
        if isinstance(content, str):
            yield {"role": role, "content": content}
            continue
        for block in content:
            if block["type"].endswith("tool_use"):
                yield {"role": role, "content": None, "tool_calls": [messages_call(block)]}
            elif block["type"] == "tool_result":
                yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": block.get("content")}
            else:
                yield {"role": role, "content": block["text"] if block["type"] == "text" else [block]}


def messages_call(block: dict[str, Any]) -> Message:
    return tool_call(block["name"], block.get("input", {}), block.get("id"))
