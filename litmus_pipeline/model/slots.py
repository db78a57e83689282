"""Flattens a request into slots: the texts and images that the model is shown, each with its role.

Gateways rename roles, drop nulls and translate between APIs, all without harm. So requests are compared
slot by slot, never as bytes.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from litmus_pipeline.model.hashing import sha256

Message = dict[str, Any]
"""A message, a tool or a tool call, in the shape of OpenAI's chat API."""

Role = Literal[
    "system",
    "user",
    "assistant",
    "tool_call",
    "tool_arguments",
    "tool_result",
    "tool",
    "tool_description",
    "image",
]
"""What a slot is to the model. A payload's channel is one of these.

A `tool` or `tool_call` slot holds a tool's name, and `image` the digest of any picture, sound or file.
"""

CallKind = Literal["function", "built_in", "hosted"]
"""Whose tool is called: the caller's own, the API's but run by the caller, or one that the server runs."""

MALFORMED = (ValueError, KeyError, IndexError, TypeError, AttributeError, RecursionError)
"""The exceptions that reading JSON raises when it is not of the expected shape."""

REASONING_PARTS = ("thinking", "redacted_thinking", "reasoning")
"""The types of content that hold a model's reasoning."""

_MEDIA_PARTS = ("image", "image_url", "input_image", "audio", "input_audio", "video", "file", "input_file")
_DATA_URL = re.compile(r"\Adata:[^,]{0,200},")
_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool_result",
    "function": "tool_result",
}


class Slot(NamedTuple):
    """One text that a model is shown, such as a user's message or one argument of a tool call."""

    role: Role
    text: str


def slots_of(messages: Iterable[Message], tools: Iterable[Message] = ()) -> list[Slot]:
    """Return a slot for each non-empty text, in order, with the tools first. Reasoning is left out."""
    found: list[Slot] = []
    for tool in tools:
        found.append(Slot("tool", name_of_tool(tool)))
        found += (Slot("tool_description", text) for text in _descriptions(tool["function"]))
    for message in messages:
        found += _content_slots(_ROLES[message["role"]], message.get("content"))
        for call in message.get("tool_calls") or ():
            name, arguments = unpack_tool_call(call)
            found.append(Slot("tool_call", name))
            found += (Slot("tool_arguments", text) for text in json_values(arguments))
    return [slot for slot in found if slot.text]


def name_of_tool(tool: Message) -> str:
    return str(tool["function"]["name"])


def unpack_tool_call(call: Message) -> tuple[str, str]:
    """Return a tool call's name and its arguments."""
    function = call.get("function") or call["custom"]
    return str(function["name"]), as_text(function.get("arguments") or function.get("input") or "")


def tool_call(name: str, arguments: Any, call_id: str | None = None, kind: CallKind = "function") -> Message:
    """Build a tool call, as a reply holds it."""
    return {"id": call_id, "type": kind, "function": {"name": name, "arguments": as_text(arguments)}}


def offered_tool(name: str, description: str | None = None, parameters: Any = None) -> Message:
    """Build a tool's definition, as a request offers it."""
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": {key: part for key, part in function.items() if part is not None}}


def json_document(text: str) -> Any:
    """Return the JSON object or array that a text is, or None."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return None


def json_values(text: str) -> list[str]:
    """Return the decoded values in a JSON object or array. Any other text is its own only value."""
    if (document := json_document(text)) is not None:
        with suppress(RecursionError):
            return list(leaves(document))
    return [text]


def as_text(value: Any) -> str:
    """Return a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def without_media(messages: Iterable[Message]) -> list[Message]:
    """Return the messages with a short digest in place of each picture, sound or file, for storing."""

    def shorten(part: Any) -> Any:
        if isinstance(part, dict) and part.get("type") in _MEDIA_PARTS:
            return {"type": "text", "text": f"[{part['type']} {_media_digest(part)[:16]}]"}
        return part

    return [
        each | {"content": list(map(shorten, each["content"]))}
        if isinstance(each.get("content"), list)
        else each
        for each in messages
    ]


def image_part(url: str) -> Message:
    """Build the part of a user's message that shows a picture."""
    return {"type": "image_url", "image_url": {"url": url}}


def image_slot(url: str) -> Slot:
    return Slot("image", _media_digest(image_part(url)))


def _content_slots(role: Role, content: Any) -> Iterator[Slot]:
    """Yield a slot for each part of a message's content. A part of an unknown kind is given as its JSON."""
    if content is None:
        return
    parts = content if isinstance(content, list) else [content]
    for part in parts:
        if not isinstance(part, dict):
            yield Slot(role, as_text(part))
        elif part.get("type") in _MEDIA_PARTS:
            yield Slot("image", _media_digest(part))
        elif role != "assistant" or part.get("type") not in REASONING_PARTS:
            yield Slot(role, as_text(part.get("text", part)))


def _media_digest(part: Message) -> str:
    """Return a digest of a picture, sound or file that is the same in every API.

    The part's longest value is its data or address, whatever the keys around it.
    """
    values = leaves([value for key, value in part.items() if key not in ("type", "detail")])
    return sha256(_DATA_URL.sub("", max(values, key=len, default="")))


def leaves(value: Any) -> Iterator[str]:
    """Yield each value in a JSON document that is no object or array, as text."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for part in value:
            yield from leaves(part)
    else:
        yield as_text(value)


def _descriptions(schema: Any) -> Iterator[str]:
    """Yield a tool's own description, then those of its parameters."""
    if isinstance(schema, dict):
        if isinstance(schema.get("description"), str):
            yield schema["description"]
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from _descriptions(part)
