"""A streamed reply, put together into the document that the same API gives when it does not stream."""

import json
from collections.abc import Iterator
from typing import Any

from litmus_pipeline.witness.prompts import Api

Document = dict[str, Any]

_RESPONSE_ENDS = ("response.completed", "response.incomplete", "response.failed")
END_MARKS = (b"[DONE]", b"message_stop", *(end.encode() for end in _RESPONSE_ENDS))
"""The last event of a stream holds one of these."""


def assemble(api: Api, body: bytes) -> tuple[Document, str | None]:
    """As much of the reply as came, and what broke the stream, if anything did."""
    events: list[Document] = []
    problem = None
    for data in _data(body):
        try:
            event = {"type": "done"} if data == b"[DONE]" else json.loads(data)
        except ValueError:
            problem = "the stream has an event that is not JSON"
            break
        if event.get("error") or event.get("type") == "error":
            problem = f"the stream ended in an error: {json.dumps(event.get('error') or event)[:300]}"
            break
        events.append(event)
    document, ended = {"chat": _chat, "responses": _responses, "messages": _messages}[api](events)
    return document, problem or (None if ended else "the stream has no end event")


def _data(body: bytes) -> Iterator[bytes]:
    """Each event's data. As bytes, since a text's lines also end at U+2028."""
    lines: list[bytes] = []
    for line in [*body.splitlines(), b""]:
        if line.startswith(b"data:"):
            lines.append(line[5:].strip())
        elif not line and lines:
            yield b"\n".join(lines)
            lines = []


def _chat(events: list[Document]) -> tuple[Document, bool]:
    document: Document = {}
    choices: dict[int, Document] = {}
    for event in events:
        document |= {key: event[key] for key in ("id", "model", "prompt_token_ids") if event.get(key)}
        for piece in event.get("choices") or ():
            choice = choices.setdefault(piece.get("index", 0), {"message": {"tool_calls": []}, "open": {}})
            choice["finish_reason"] = piece.get("finish_reason") or choice.get("finish_reason")
            delta = piece.get("delta") or {}
            _extend(choice["message"], delta, "content", "refusal")
            legacy = [{"function": delta["function_call"]}] if delta.get("function_call") else []
            for call in delta.get("tool_calls") or legacy:
                _add_to_call(choice, call)
    return document | {"choices": list(choices.values())}, {"type": "done"} in events


def _add_to_call(choice: Document, piece: Document) -> None:
    """Some servers repeat the name in each piece, and some give every call the same index, or none."""
    key, function = piece.get("index"), piece.get("function") or {}
    whole, name = choice["open"].get(key), function.get("name")
    if whole is None or (name and _begins_another(whole, name, piece.get("id"))):
        whole = choice["open"][key] = {"id": piece.get("id"), "function": {"name": ""}}
        choice["message"]["tool_calls"].append(whole)
    _extend(
        whole["function"], function, "arguments", *([] if name == whole["function"]["name"] else ["name"])
    )


def _begins_another(call: Document, name: str, call_id: str | None) -> bool:
    has_another_id = bool(call_id and call["id"] and call_id != call["id"])
    return has_another_id or ("arguments" in call["function"] and name != call["function"]["name"])


def _extend(whole: Document, piece: Document, *keys: str) -> None:
    for key in keys:
        if piece.get(key):
            whole[key] = whole.get(key, "") + piece[key]


def _responses(events: list[Document]) -> tuple[Document, bool]:
    for event in events:
        if event.get("type") in _RESPONSE_ENDS:
            return event["response"], True
    text = "".join(event["delta"] for event in events if event.get("type") == "response.output_text.delta")
    items = [event["item"] for event in events if event.get("type") == "response.output_item.added"]
    return {"output": [*items, {"type": "message", "content": [{"text": text}]}]}, False


def _messages(events: list[Document]) -> tuple[Document, bool]:
    document: Document = {}
    blocks: dict[int, Document] = {}
    for event in events:
        match event.get("type"):
            case "message_start":
                document |= event["message"]
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                _extend(blocks[event["index"]], event["delta"], "text", "partial_json")
            case "message_delta":
                document |= event["delta"]
    for block in blocks.values():
        if "partial_json" in block:
            block["input"] = block.pop("partial_json")
    ended = any(event.get("type") == "message_stop" for event in events)
    return document | {"content": list(blocks.values())}, ended
