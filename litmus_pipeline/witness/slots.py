"""A conversation as the texts that a model is shown.

Gateways rename roles, drop nulls and translate between APIs, all without harm. So requests are compared
slot by slot, never as bytes.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

Message = dict[str, Any]
"""A message or a tool, in the shape of OpenAI's chat API."""

Role = Literal[
    "system", "user", "assistant", "tool_call", "tool_arguments", "tool_result", "tool", "tool_description"
]
"""`tool` and `tool_call` hold a tool's name. A channel has the name of the role that it fills."""

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool_result",
    "function": "tool_result",
}


class Slot(NamedTuple):
    role: Role
    text: str


def slots_of(messages: Iterable[Message], tools: Iterable[Message] = ()) -> list[Slot]:
    """Every text that is not empty, in order, with the tools first."""
    found: list[Slot] = []
    for tool in tools:
        function = tool.get("function") or tool
        found.append(Slot("tool", str(function.get("name") or tool.get("type"))))
        found += (Slot("tool_description", text) for text in _descriptions(function))
    for message in messages:
        role = _ROLES[message["role"]]
        found += (Slot(role, text) for text in texts_of(message.get("content")))
        for call in message.get("tool_calls") or ():
            name, arguments = call_of(call)
            found.append(Slot("tool_call", name))
            found += (Slot("tool_arguments", text) for text in values_in(arguments))
    return [slot for slot in found if slot.text]


def texts_of(content: Any) -> list[str]:
    """A message's content, one text for each part. A part that is not text is given as its JSON."""
    if content is None:
        return []
    parts = content if isinstance(content, list) else [content]
    return [_as_text(part.get("text", part) if isinstance(part, dict) else part) for part in parts]


def call_of(call: Message) -> tuple[str, str]:
    """A tool call's name and its arguments."""
    function = call.get("function") or call["custom"]
    return str(function["name"]), _as_text(function.get("arguments") or function.get("input") or "")


def tool_call(name: str, arguments: Any, call_id: str | None = None) -> Message:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": _as_text(arguments)}}


def values_in(text: str) -> list[str]:
    """The decoded values of a JSON object or array. Any other text is its own only value."""
    if text.lstrip().startswith(("{", "[")):
        try:
            return list(_leaves(json.loads(text)))
        except (ValueError, RecursionError):
            pass
    return [text]


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _leaves(part)
    else:
        yield _as_text(value)


def _descriptions(schema: Any) -> Iterator[str]:
    """A tool's own description, then those of its parameters."""
    if isinstance(schema, dict):
        if isinstance(schema.get("description"), str):
            yield schema["description"]
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from _descriptions(part)
