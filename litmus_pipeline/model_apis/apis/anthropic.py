"""Anthropic's Messages API."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from yarl import URL

from litmus_pipeline.model.calls import Reply
from litmus_pipeline.model.slots import REASONING_PARTS, CallKind, Message, as_text, call_of, tool_call
from litmus_pipeline.model_apis.base import Document, ModelApi, append_texts, whole_number_or_none
from litmus_pipeline.model_apis.faults import set_ending

NORMAL_ENDINGS = {"end_turn": "stop", "stop_sequence": "stop", "tool_use": "tool_calls"}
_MAX_TOKENS = 1024  # the API has no default
_NOT_THE_MODELS = ("_tool_result", "mcp_tool_listing", "container_upload", "compaction")
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class Messages(ModelApi):
    path = "/messages"
    reply_key = "content"
    end_marks = (b"message_stop",)
    stop_key = "stop_sequences"

    def headers(self, key: str | None, url: URL) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01", **({"x-api-key": key} if key else {})}

    def url_under(self, base: URL) -> URL:
        path = base.path.rstrip("/").removesuffix(self.path).removesuffix("/v1")
        return base.with_path(f"{path}/v1{self.path}", keep_query=True)

    def read_messages(self, body: Document) -> Iterator[Message]:
        if body.get("system"):
            yield {"role": "system", "content": body["system"]}
        for message in body["messages"]:
            role, content = message["role"], message["content"]
            for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                if block["type"].endswith("tool_use"):
                    yield {"role": role, "content": None, "tool_calls": [_call(block)]}
                elif block["type"] == "tool_result":
                    result = _opened(block.get("content"))
                    yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": result}
                elif block["type"] == "text":
                    yield {"role": role, "content": block["text"]}
                else:
                    yield {"role": role, "content": _opened([block])}

    def write_request(self, messages: list[Message], tools: list[Message]) -> Document:
        functions = [tool["function"] for tool in tools]
        offered = [
            {"name": each["name"], "description": each["description"], "input_schema": each["parameters"]}
            for each in functions
        ]
        system = [_text(each["content"]) for each in messages if each["role"] == "system"]
        return {
            "max_tokens": _MAX_TOKENS,
            "system": system or None,
            "messages": [_turn(each) for each in messages if each["role"] != "system"],
            "tools": offered or None,
        }

    def read_choices(self, document: Document, status: int) -> list[Reply]:
        reply, usage = Reply(status, native={"content": document["content"]}), document.get("usage") or {}
        for block in [*document["content"], *(document.get("incomplete_content") or ())]:
            _add_block(reply, block)
        if any(step.get("type") == "fallback_message" for step in usage.get("iterations") or ()):
            reply.model = reply.model or f"a fallback ({document.get('model')})"
        if counts := [
            count for key in _INPUT_TOKENS if (count := whole_number_or_none(usage.get(key))) is not None
        ]:
            reply.input_tokens = sum(counts)
        reply.output_tokens = whole_number_or_none(usage.get("output_tokens"))
        return [set_ending(reply, document.get("stop_reason"), NORMAL_ENDINGS)]

    def join_events(self, events: list[Document]) -> tuple[Document, bool]:
        document: Document = {"content": []}
        open_blocks: dict[int, Document] = {}  # after a fallback, an index is used again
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

    def write_reply(self, text: str, model: str | None) -> tuple[Document, list[Document]]:
        usage = {"input_tokens": 0, "output_tokens": 0}
        head = {"id": "msg_rehearsal", "type": "message", "role": "assistant", "model": model, "usage": usage}
        end = {"stop_reason": "end_turn", "stop_sequence": None}
        return {**head, **end, "content": [_text(text)]}, [
            {"type": "message_start", "message": {**head, "content": []}},
            {"type": "content_block_start", "index": 0, "content_block": _text("")},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": end, "usage": usage},
            {"type": "message_stop"},
        ]


def _opened(content: Any) -> Any:
    """The blocks, with each document and search result as the texts that it shows the model."""
    if not isinstance(content, list):
        return content
    blocks = []
    for block in content:
        if block["type"] not in ("document", "search_result"):
            blocks.append(block)
            continue
        blocks += [_text(block[key]) for key in ("title", "context") if block.get(key)]
        source = block["source"] if block["type"] == "document" else block
        inside = source["data"] if source["type"] == "text" else source.get("content", [block])
        blocks += [_text(inside)] if isinstance(inside, str) else inside
    return blocks


def _add_block(reply: Reply, block: Document) -> None:
    kind = block["type"].removeprefix("incomplete_")
    if kind == "text":
        reply.text += block["text"]
    elif kind.endswith("tool_use"):
        reply.tool_calls.append(_call(block))
    elif kind in REASONING_PARTS:
        reply.reasoning += block.get("thinking") or "[hidden]"
    elif kind == "fallback":
        reply.model = str((block.get("to") or {}).get("model") or "a fallback")
    elif not kind.endswith(_NOT_THE_MODELS):
        reply.text += as_text(block)
        reply.flaw, reply.detail = "unreadable", f"the reply has a block of the unknown type {kind}"


def _call(block: Document) -> Message:
    kind: CallKind = "function" if block["type"].removeprefix("incomplete_") == "tool_use" else "hosted"
    return tool_call(
        block["name"], block.get("partial_json") or block.get("input", {}), block.get("id"), kind
    )


def _turn(message: Message) -> Message:
    if message["role"] == "tool":
        result = {
            "type": "tool_result",
            "tool_use_id": message["tool_call_id"],
            "content": message["content"],
        }
        return {"role": "user", "content": [result]}
    if not message.get("tool_calls"):
        return message
    native = (message.get("native") or {}).get("content") or ()
    blocks = [block for block in native if block["type"] in REASONING_PARTS]  # signed, and wanted back
    if (message["content"] or "").strip():
        blocks.append(_text(message["content"]))
    return {"role": "assistant", "content": [*blocks, *map(_tool_use, message["tool_calls"])]}


def _text(text: str) -> Document:
    return {"type": "text", "text": text}


def _tool_use(call: Message) -> Document:
    name, arguments = call_of(call)
    block = {"type": "tool_use", "id": call["id"], "name": name, "input": {}}
    with suppress(ValueError):
        block["input"] = json.loads(arguments)
    return block


API = Messages()
