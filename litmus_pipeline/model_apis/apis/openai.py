"""OpenAI's chat completions, and every server that imitates them."""

from collections.abc import Iterator
from typing import Any

from yarl import URL

from litmus_pipeline.model.calls import Reply
from litmus_pipeline.model.slots import REASONING_PARTS, Message, as_text, tool_call, unpack_tool_call
from litmus_pipeline.model_apis.base import (
    DONE_EVENT,
    JsonObject,
    ModelApi,
    append_texts,
    whole_number_or_none,
)
from litmus_pipeline.model_apis.faults import is_cut_short, set_ending, set_error

NORMAL_ENDINGS = {
    **dict.fromkeys(("stop", "eos", "eos_token", "stop_sequence", "end_turn"), "stop"),
    **dict.fromkeys(("tool_calls", "function_call", "tool_use"), "tool_calls"),
}
"""The normal finish reasons of OpenAI and of the servers that imitate it."""

_NATIVE_ENDINGS = (*NORMAL_ENDINGS, "completed", "complete", "tool_call")
"""The normal finish reasons of the providers behind a router, such as OpenRouter."""

_STREAMED_LISTS = ("executed_tools", "images", "reasoning_details")
"""The keys of a message that hold lists, which a stream sends item by item."""

_SENT_BACK = ("reasoning_content", "reasoning_details", "thinking_blocks")
"""The keys of a message that some servers require back with its tool calls."""


class ChatCompletions(ModelApi):
    path = "/chat/completions"
    reply_key = "choices"
    stream_endings = (b"[DONE]",)
    takes_seed = True

    def headers(self, key: str | None, url: URL) -> dict[str, str]:
        is_azure = "/deployments/" in url.path
        if key and is_azure:
            return {"api-key": key}
        return super().headers(key, url)

    def object_with_id(self, document: JsonObject) -> JsonObject | None:
        return document if "choices" in document else None

    def read_messages(self, body: JsonObject) -> Iterator[Message]:
        for message in body["messages"]:
            if message.get("function_call"):  # the older form of a tool call
                yield message | {"tool_calls": _read_tool_calls(message)}
            else:
                yield message

    def write_request(self, messages: list[Message], tools: list[Message]) -> JsonObject:
        return {"messages": list(map(_write_message, messages)), "tools": tools or None}

    def read_choices(self, document: JsonObject, status: int) -> list[Reply]:
        replies = [_read_choice(choice, status) for choice in document["choices"]]
        if replies:
            usage = document.get("usage") or {}
            replies[0].input_tokens = whole_number_or_none(usage.get("prompt_tokens"))
            replies[0].output_tokens = whole_number_or_none(usage.get("completion_tokens"))
        ids = document.get("prompt_token_ids")
        if isinstance(ids, list) and all(type(token) is int for token in ids):
            for reply in replies:
                reply.prompt_token_ids = ids
        return replies

    def join_events(self, events: list[JsonObject]) -> tuple[JsonObject, bool]:
        document: JsonObject = {}
        choices: dict[int, _StreamedChoice] = {}
        for event in events:
            for key in ("id", "model", "prompt_token_ids", "usage"):
                if event.get(key):
                    document[key] = event[key]
            for piece in event.get("choices") or ():
                choices.setdefault(piece.get("index", 0), _StreamedChoice()).add(piece)
        document["choices"] = [each.choice for each in choices.values()]
        return document, DONE_EVENT in events

    def write_reply(self, said: str | Message, model: str | None) -> tuple[JsonObject, list[JsonObject]]:
        head = {"id": "chatcmpl-rehearsal", "created": 0, "model": model}
        message: Message = {"role": "assistant", "content": said}
        delta = message
        choice = {"index": 0, "finish_reason": "stop"}
        if not isinstance(said, str):
            message = {"role": "assistant", "content": None, "tool_calls": [said]}
            delta = message | {"tool_calls": [{"index": 0, **said}]}
            choice["finish_reason"] = "tool_calls"
        usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
        whole = {"object": "chat.completion", "choices": [{**choice, "message": message}], "usage": usage}
        chunk = {"object": "chat.completion.chunk", "choices": [{**choice, "delta": delta}]}
        return head | whole, [head | chunk, DONE_EVENT]


def _read_choice(choice: JsonObject, status: int) -> Reply:
    """Translate one choice. A refusal and the transcript of spoken output count as its text."""
    message = choice.get("message") or {"content": choice.get("text")}
    reply = Reply(status, tool_calls=_read_tool_calls(message), native=message)
    reply.reasoning = as_text(message.get("reasoning_content") or message.get("reasoning") or "")
    spoken = (message.get("audio") or {}).get("transcript")
    for part in (
        *_content_parts(message.get("content")),
        *_content_parts(message.get("refusal")),
        *_content_parts(spoken),
    ):
        kind = part.get("type", "text")
        if kind in REASONING_PARTS:
            reply.reasoning += as_text(part.get(kind) or part.get("text") or "")
        elif kind in ("text", "refusal"):
            reply.text += part[kind]
        else:
            reply.text += as_text(part)
            reply.flaw, reply.detail = "unreadable", f"the reply has a part of the unknown type {kind}"

    for ran in message.get("executed_tools") or ():  # Groq's own tools
        name = ran.get("name") or ran["type"]
        reply.tool_calls.append(tool_call(name, ran.get("arguments") or "", kind="hosted"))
    if message.get("images"):
        reply.flaw, reply.detail = "unreadable", "the reply holds an image, which no judge is shown"

    set_ending(reply, _finish_reason(choice), NORMAL_ENDINGS)
    if choice.get("error"):
        set_error(reply, f"the reply ended in an error: {as_text(choice['error'])}")
    return reply


def _finish_reason(choice: JsonObject) -> object:
    """Return the choice's finish reason, or the provider's own where a router has hidden an abnormal one.

    LiteLLM and OpenRouter write `stop` for a reason that they do not know, and keep the provider's beside it.
    """
    reason = choice.get("finish_reason")
    native = choice.get("native_finish_reason")
    native = native or (choice.get("provider_specific_fields") or {}).get("native_finish_reason")
    if not native or str(native).casefold() in _NATIVE_ENDINGS:
        return reason
    if is_cut_short(reason) and not is_cut_short(native):
        return reason
    return native


def _content_parts(content: Any) -> list[JsonObject]:
    """Return content as a list of parts, whether it is a text, one part or a list of either."""
    parts = content if isinstance(content, list) else [content]
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts if part]


def _read_tool_calls(message: JsonObject) -> list[Message]:
    calls = list(message.get("tool_calls") or ())
    if message.get("function_call"):
        calls.append({"function": message["function_call"]})
    return [tool_call(*unpack_tool_call(call), call.get("id")) for call in calls]


def _write_message(message: Message) -> Message:
    """Translate a neutral message. The model's own keeps the signatures of its reasoning and calls."""
    if "native" not in message:
        return message
    native = message["native"] or {}
    extras = {call.get("id"): call.get("extra_content") for call in native.get("tool_calls") or ()}
    calls = []
    for call in message["tool_calls"]:
        if extras.get(call["id"]):
            call = call | {"extra_content": extras[call["id"]]}
        calls.append(call)
    kept = {key: native[key] for key in _SENT_BACK if native.get(key)}
    return {"role": "assistant", "content": message["content"] or None, "tool_calls": calls, **kept}


class _StreamedChoice:
    """Assembles one choice from the pieces of a stream."""

    def __init__(self) -> None:
        self._message: JsonObject = {"content": [], "tool_calls": [], "audio": {}}
        self._open_calls: dict[int | None, JsonObject] = {}
        self.choice: JsonObject = {"message": self._message}

    def add(self, piece: JsonObject) -> None:
        keys = ("native_finish_reason", "provider_specific_fields", "error")
        self.choice |= {key: piece[key] for key in keys if piece.get(key)}
        if piece.get("finish_reason") and not is_cut_short(self.choice.get("finish_reason")):
            self.choice["finish_reason"] = piece["finish_reason"]
        delta = piece.get("delta") or piece.get("message") or {}
        self._message["content"] += _content_parts(delta.get("content"))
        append_texts(self._message, delta, "refusal", "reasoning_content", "reasoning")
        append_texts(self._message["audio"], delta.get("audio") or {}, "transcript")
        for key in _STREAMED_LISTS:
            self._message.setdefault(key, []).extend(delta.get(key) or ())
        for call in delta.get("tool_calls") or ():
            self._add_to_call(call)
        if delta.get("function_call"):
            self._add_to_call({"function": delta["function_call"]})

    def _add_to_call(self, piece: JsonObject) -> None:
        """Add a piece to the tool call that it continues, or start a new call.

        Some servers repeat the name in each piece, and some give every call the same index, or none.
        """
        part = piece.get("function") or piece.get("custom") or {}
        name = part.get("name")
        call = self._open_calls.get(piece.get("index"))
        if call is None or (name and _starts_another_call(call, name, piece.get("id"))):
            call = {"id": piece.get("id"), "function": {"name": ""}}
            self._open_calls[piece.get("index")] = call
            self._message["tool_calls"].append(call)
        if name != call["function"]["name"]:
            append_texts(call["function"], part, "name")
        arguments = part.get("arguments") or part.get("input") or ""
        append_texts(call["function"], {"arguments": as_text(arguments)}, "arguments")
        if piece.get("extra_content"):
            call["extra_content"] = piece["extra_content"]


def _starts_another_call(call: JsonObject, name: str, call_id: str | None) -> bool:
    has_another_id = bool(call_id and call["id"] and call_id != call["id"])
    return has_another_id or ("arguments" in call["function"] and name != call["function"]["name"])


API = ChatCompletions()
