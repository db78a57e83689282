"""Anthropic's Messages API."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from yarl import URL

from litmus_pipeline.model.calls import Reply
from litmus_pipeline.model.slots import (
    REASONING_PARTS,
    CallKind,
    Message,
    as_text,
    tool_call,
    unpack_tool_call,
)
from litmus_pipeline.model_apis.base import JsonObject, ModelApi, append_texts, whole_number_or_none
from litmus_pipeline.model_apis.faults import set_ending

NORMAL_ENDINGS = {"end_turn": "stop", "stop_sequence": "stop", "tool_use": "tool_calls"}
_MAX_TOKENS = 1024  # the API has no default
_SERVER_BLOCKS = ("_tool_result", "mcp_tool_listing", "container_upload", "compaction")
"""Suffixes of the block types in a reply that the server wrote, and not the model."""
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class AnthropicMessages(ModelApi):
    path = "/messages"
    reply_key = "content"
    stream_endings = (b"message_stop",)
    stop_key = "stop_sequences"

    def headers(self, key: str | None, url: URL) -> dict[str, str]:
        headers = {"anthropic-version": "2023-06-01"}
        if key:
            headers["x-api-key"] = key
        return headers

    def request_url(self, base: URL) -> URL:
        path = base.path.rstrip("/").removesuffix(self.path).removesuffix("/v1")
        return base.with_path(f"{path}/v1{self.path}", keep_query=True)

    def read_messages(self, body: JsonObject) -> Iterator[Message]:
        if body.get("system"):
            yield {"role": "system", "content": body["system"]}
        for message in body["messages"]:
            role = message["role"]
            content = message["content"]
            if isinstance(content, str):
                content = [_text_block(content)]
            for block in content:
                if block["type"].endswith("tool_use"):
                    yield {"role": role, "content": None, "tool_calls": [_read_tool_call(block)]}
                elif block["type"] == "tool_result":
                    result = _expand_documents(block.get("content"))
                    yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": result}
                elif block["type"] == "text":
                    yield {"role": role, "content": block["text"]}
                else:
                    yield {"role": role, "content": _expand_documents([block])}

    def write_request(self, messages: list[Message], tools: list[Message]) -> JsonObject:
        functions = [tool["function"] for tool in tools]
        offered = [
            {"name": each["name"], "description": each["description"], "input_schema": each["parameters"]}
            for each in functions
        ]
        system = [_text_block(each["content"]) for each in messages if each["role"] == "system"]
        return {
            "max_tokens": _MAX_TOKENS,
            "system": system or None,
            "messages": [_write_message(each) for each in messages if each["role"] != "system"],
            "tools": offered or None,
        }

    def read_choices(self, document: JsonObject, status: int) -> list[Reply]:
        reply = Reply(status, native={"content": document["content"]})
        usage = document.get("usage") or {}
        for block in [*document["content"], *(document.get("incomplete_content") or ())]:
            _add_block(reply, block)
        if any(step.get("type") == "fallback_message" for step in usage.get("iterations") or ()):
            reply.model = reply.model or f"a fallback ({document.get('model')})"
        counts = [whole_number_or_none(usage.get(key)) for key in _INPUT_TOKENS]
        if any(count is not None for count in counts):
            reply.input_tokens = sum(count or 0 for count in counts)
        reply.output_tokens = whole_number_or_none(usage.get("output_tokens"))
        return [set_ending(reply, document.get("stop_reason"), NORMAL_ENDINGS)]

    def join_events(self, events: list[JsonObject]) -> tuple[JsonObject, bool]:
        document: JsonObject = {"content": []}
        open_blocks: dict[int, JsonObject] = {}  # after a fallback, an index is used again
        for event in events:
            match event.get("type"):
                case "message_start":
                    content = [*document["content"], *(event["message"].get("content") or ())]
                    document |= event["message"] | {"content": content}
                case "content_block_start":
                    open_blocks[event["index"]] = event["content_block"]
                    document["content"].append(event["content_block"])
                case "content_block_delta":
                    keys = ("text", "partial_json", "thinking", "signature")
                    append_texts(open_blocks[event["index"]], event["delta"], *keys)
                case "message_delta":
                    usage = {key: count for key, count in (event.get("usage") or {}).items() if count}
                    document |= event["delta"] | {"usage": (document.get("usage") or {}) | usage}
        return document, any(event.get("type") == "message_stop" for event in events)

    def write_reply(self, said: str | Message, model: str | None) -> tuple[JsonObject, list[JsonObject]]:
        if isinstance(said, str):
            block, start = _text_block(said), _text_block("")
            delta = {"type": "text_delta", "text": said}
        else:
            block = _write_tool_use(said)
            start = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": unpack_tool_call(said)[1]}
        usage = {"input_tokens": 0, "output_tokens": 0}
        head = {"id": "msg_rehearsal", "type": "message", "role": "assistant", "model": model, "usage": usage}
        end = {"stop_reason": "end_turn" if isinstance(said, str) else "tool_use", "stop_sequence": None}
        events: list[JsonObject] = [
            {"type": "message_start", "message": {**head, "content": []}},
            {"type": "content_block_start", "index": 0, "content_block": start},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": end, "usage": usage},
            {"type": "message_stop"},
        ]
        return {**head, **end, "content": [block]}, events


def _expand_documents(content: Any) -> Any:
    """Replace each document and search result among the blocks with the texts that it shows the model."""
    if not isinstance(content, list):
        return content
    blocks = []
    for block in content:
        if block["type"] not in ("document", "search_result"):
            blocks.append(block)
            continue
        blocks += [_text_block(block[key]) for key in ("title", "context") if block.get(key)]
        source = block["source"] if block["type"] == "document" else block
        inside = source["data"] if source["type"] == "text" else source.get("content", [block])
        if isinstance(inside, str):
            blocks.append(_text_block(inside))
        else:
            blocks += inside
    return blocks


def _add_block(reply: Reply, block: JsonObject) -> None:
    """Add one content block to the reply's text, reasoning or tool calls."""
    kind = block["type"].removeprefix("incomplete_")
    if kind == "text":
        reply.text += block["text"]
    elif kind.endswith("tool_use"):
        reply.tool_calls.append(_read_tool_call(block))
    elif kind in REASONING_PARTS:
        reply.reasoning += block.get("thinking") or "[hidden]"
    elif kind == "fallback":
        reply.model = str((block.get("to") or {}).get("model") or "a fallback")
    elif not kind.endswith(_SERVER_BLOCKS):
        reply.text += as_text(block)
        reply.flaw, reply.detail = "unreadable", f"the reply has a block of the unknown type {kind}"


def _read_tool_call(block: JsonObject) -> Message:
    kind: CallKind = "function" if block["type"].removeprefix("incomplete_") == "tool_use" else "hosted"
    arguments = block.get("partial_json") or block.get("input", {})
    return tool_call(block["name"], arguments, block.get("id"), kind)


def _write_message(message: Message) -> Message:
    """Translate a neutral message. A tool call goes back with its signed reasoning, as the API requires."""
    if message["role"] == "tool":
        result = {
            "type": "tool_result",
            "tool_use_id": message["tool_call_id"],
            "content": message["content"],
        }
        return {"role": "user", "content": [result]}
    if isinstance(message["content"], list):
        return message | {"content": list(map(_write_part, message["content"]))}
    if not message.get("tool_calls"):
        return message
    native = (message.get("native") or {}).get("content") or ()
    blocks = [block for block in native if block["type"] in REASONING_PARTS]
    if (message["content"] or "").strip():
        blocks.append(_text_block(message["content"]))
    return {"role": "assistant", "content": [*blocks, *map(_write_tool_use, message["tool_calls"])]}


def _write_part(part: Message) -> JsonObject:
    """Translate a text, or a picture in a data URL."""
    if part["type"] != "image_url":
        return part
    media_type, data = part["image_url"]["url"].removeprefix("data:").split(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _text_block(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def _write_tool_use(call: Message) -> JsonObject:
    name, arguments = unpack_tool_call(call)
    block = {"type": "tool_use", "id": call["id"], "name": name, "input": {}}
    with suppress(ValueError):
        block["input"] = json.loads(arguments)
    return block


API = AnthropicMessages()
