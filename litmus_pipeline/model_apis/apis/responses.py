"""OpenAI's Responses API. The witness reads it from agents and gateways, but a suite cannot name it."""

from collections.abc import Iterator

from litmus_pipeline.model.calls import Reply
from litmus_pipeline.model.slots import CallKind, Message, as_text, tool_call, unpack_tool_call
from litmus_pipeline.model_apis.base import JsonObject, ModelApi, append_texts, whole_number_or_none
from litmus_pipeline.model_apis.faults import set_ending

_END_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_CALL_KINDS: dict[str, CallKind] = {
    "function_call": "function",
    "custom_tool_call": "function",
    "computer_call": "built_in",
    "local_shell_call": "built_in",
    "shell_call": "built_in",
    "apply_patch_call": "built_in",
    "mcp_approval_request": "built_in",
    "program": "hosted",
}
"""Any other type that ends in `_call` is a tool that the server runs."""

_SERVER_ITEMS = ("_output", "mcp_list_tools", "mcp_approval_response", "additional_tools", "compaction")
"""Suffixes of the item types in a reply that the server wrote, and not the model."""

_NOT_ARGUMENTS = (
    "type",
    "id",
    "call_id",
    "name",
    "status",
    "output",
    "outputs",
    "result",
    "results",
    "error",
)


class Responses(ModelApi):
    path = "/responses"
    reply_key = "output"
    stream_endings = tuple(event.encode() for event in _END_EVENTS)

    def read_messages(self, body: JsonObject) -> Iterator[Message]:
        if body.get("instructions"):
            yield {"role": "system", "content": body["instructions"]}
        items = body.get("input") or []
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        for item in items:
            kind = item.get("type") or "message"
            if kind == "message":
                yield {"role": item["role"], "content": item["content"]}
            elif kind.endswith("_output"):
                yield {"role": "tool", "tool_call_id": item.get("call_id"), "content": _tool_result(item)}
            elif _is_call(kind):
                yield {"role": "assistant", "content": None, "tool_calls": [_read_tool_call(item)]}
            else:
                yield {"role": "assistant", "content": [item]}

    def read_choices(self, document: JsonObject, status: int) -> list[Reply]:
        reply = Reply(status)
        usage = document.get("usage") or {}
        for item in document["output"]:
            _add_item(reply, item)
        reply.input_tokens = whole_number_or_none(usage.get("input_tokens"))
        reply.output_tokens = whole_number_or_none(usage.get("output_tokens"))
        ending = (document.get("incomplete_details") or {}).get("reason") or document.get("status")
        if ending == "completed" and any(item.get("status") == "incomplete" for item in document["output"]):
            ending = "incomplete"
        return [set_ending(reply, ending, {"completed": "stop"})]

    def join_events(self, events: list[JsonObject]) -> tuple[JsonObject, bool]:
        document: JsonObject = {}
        items: dict[object, JsonObject] = {}
        for event in events:
            kind = event.get("type") or ""
            index = event.get("output_index")
            document |= event.get("response") or {}
            if kind in ("response.output_item.added", "response.output_item.done"):
                key = event["item"].get("id") if index is None else index
                items[key] = event["item"]
            elif _is_text_delta(kind, event):
                key = event.get("item_id") if index is None else index
                item_type = "reasoning" if "reasoning" in kind else "message"
                append_texts(items.setdefault(key, {"type": item_type}), event, "delta")
        ended = any(event.get("type") in _END_EVENTS for event in events)
        # An end event may leave out what was streamed before it, as that of a failure does.
        if not ended or len(document.get("output") or ()) < len(items):
            document["output"] = list(items.values())
        return document, ended

    def write_reply(self, said: str | Message, model: str | None) -> tuple[JsonObject, list[JsonObject]]:
        item, item_events = _write_text(said) if isinstance(said, str) else _write_call(said)
        head: JsonObject = {"id": "resp_rehearsal", "object": "response", "created_at": 0, "model": model}
        usage = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
        whole = head | {"status": "completed", "output": [item], "usage": usage}
        events: list[JsonObject] = [
            {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
            *(event | {"output_index": 0} for event in item_events),
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": whole},
        ]
        return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]


def _write_text(text: str) -> tuple[JsonObject, list[JsonObject]]:
    """Return a message item, and the events that build it up."""
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"id": "msg_0", "type": "message", "role": "assistant", "status": "completed", "content": [part]}
    place = {"item_id": item["id"], "content_index": 0}
    return item, [
        {"type": "response.output_item.added", "item": item | {"status": "in_progress", "content": []}},
        {"type": "response.content_part.added", **place, "part": part | {"text": ""}},
        {"type": "response.output_text.delta", **place, "delta": text, "logprobs": []},
        {"type": "response.output_text.done", **place, "text": text, "logprobs": []},
        {"type": "response.content_part.done", **place, "part": part},
    ]


def _write_call(call: Message) -> tuple[JsonObject, list[JsonObject]]:
    """Return a function call's item, and the events that build it up."""
    name, arguments = unpack_tool_call(call)
    function = {"name": name, "arguments": arguments}
    item = {"id": f"fc_{call['id']}", "type": "function_call", "call_id": call["id"], **function}
    return item | {"status": "completed"}, [
        {"type": "response.output_item.added", "item": item | {"status": "in_progress", "arguments": ""}},
        {"type": "response.function_call_arguments.delta", "item_id": item["id"], "delta": arguments},
        {"type": "response.function_call_arguments.done", "item_id": item["id"], **function},
    ]


def _is_text_delta(kind: str, event: JsonObject) -> bool:
    return kind.endswith(".delta") and isinstance(event["delta"], str) and kind != "response.audio.delta"


def _add_item(reply: Reply, item: JsonObject) -> None:
    """Add one output item to the reply. Its `delta` is the streamed text of an item that never finished."""
    kind = item["type"]
    if kind == "message":
        for part in item.get("content") or ():
            reply.text += part.get("text", part.get("refusal", as_text(part))) or ""
        reply.text += item.get("delta", "")
    elif kind == "reasoning":
        parts = [*(item.get("summary") or ()), *(item.get("content") or ())]
        reply.reasoning += "".join(part.get("text") or "" for part in parts) or item.get("delta", "[hidden]")
    elif _is_call(kind):
        reply.tool_calls.append(_read_tool_call(item))
    elif not kind.endswith(_SERVER_ITEMS):
        reply.text += as_text(item)
        reply.flaw, reply.detail = "unreadable", f"the reply has an item of the unknown type {kind}"


def _tool_result(item: JsonObject) -> object:
    if item["type"] == "shell_call_output":
        return [each.get(key) or "" for each in item["output"] for key in ("stdout", "stderr")]
    return item.get("output")


def _is_call(kind: str) -> bool:
    return kind in _CALL_KINDS or kind.endswith("_call")


def _read_tool_call(item: JsonObject) -> Message:
    """Translate an item that calls a tool.

    A built-in tool has no name, so `web_search_call` becomes a call of `web_search`. Its arguments are
    all that the item holds, apart from its result.
    """
    kind = _CALL_KINDS.get(item["type"], "hosted")
    if kind == "function":
        arguments = item.get("arguments") or item.get("input") or item.get("delta") or ""
    else:
        rest = {key: value for key, value in item.items() if value and key not in _NOT_ARGUMENTS}
        has_only_arguments = rest.keys() - {"server_label"} == {"arguments"}
        arguments = rest["arguments"] if has_only_arguments else rest
    name = item.get("name") or item["type"].removesuffix("_call")
    return tool_call(name, arguments, item.get("call_id"), kind)


API = Responses()
