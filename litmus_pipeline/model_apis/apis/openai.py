"""OpenAI's chat completions, and every server that imitates them."""

from collections.abc import Iterator
from typing import Any

from yarl import URL

from litmus_pipeline.model.calls import Reply
from litmus_pipeline.model.slots import REASONING_PARTS, Message, as_text, call_of, tool_call
from litmus_pipeline.model_apis.base import Document, ModelApi, append_texts, whole_number_or_none
from litmus_pipeline.model_apis.faults import end_in_error, is_known_cut, set_ending

NORMAL_ENDINGS = {
    **dict.fromkeys(("stop", "eos", "eos_token", "stop_sequence", "end_turn"), "stop"),
    **dict.fromkeys(("tool_calls", "function_call", "tool_use"), "tool_calls"),
}
"""OpenAI's own, and those of servers that imitate it."""

_NATIVE_ENDINGS = (*NORMAL_ENDINGS, "completed", "complete", "tool_call")
"""The normal ones of the providers behind a router."""

_LISTS = ("executed_tools", "images", "reasoning_details")
"""Keys of a message whose items a stream brings one by one."""

_SENT_BACK = ("reasoning_content", "reasoning_details", "thinking_blocks")
"""What some servers want back with a tool call, beside the call's own extra keys."""


class ChatCompletions(ModelApi):
    path = "/chat/completions"
    reply_key = "choices"
    end_marks = (b"[DONE]",)
    takes_seed = True

    def headers(self, key: str | None, url: URL) -> dict[str, str]:
        is_azure = "/deployments/" in url.path
        return {"api-key": key} if key and is_azure else super().headers(key, url)

    def holder_of_id(self, document: Document) -> Document | None:
        return document if "choices" in document else None

    def read_messages(self, body: Document) -> Iterator[Message]:
        for message in body["messages"]:
            yield message | {"tool_calls": _calls(message)} if message.get("function_call") else message

    def write_request(self, messages: list[Message], tools: list[Message]) -> Document:
        return {"messages": list(map(_written, messages)), "tools": tools or None}

    def read_choices(self, document: Document, status: int) -> list[Reply]:
        replies = [_choice(choice, status) for choice in document["choices"]]
        usage, ids = document.get("usage") or {}, document.get("prompt_token_ids")
        for reply in replies[:1]:
            reply.input_tokens = whole_number_or_none(usage.get("prompt_tokens"))
            reply.output_tokens = whole_number_or_none(usage.get("completion_tokens"))
        if isinstance(ids, list) and all(type(token) is int for token in ids):
            for reply in replies:
                reply.prompt_token_ids = ids
        return replies

    def join_events(self, events: list[Document]) -> tuple[Document, bool]:
        document: Document = {}
        choices: dict[int, _StreamedChoice] = {}
        for event in events:
            document |= {
                key: event[key] for key in ("id", "model", "prompt_token_ids", "usage") if event.get(key)
            }
            for piece in event.get("choices") or ():
                choices.setdefault(piece.get("index", 0), _StreamedChoice()).add(piece)
        return document | {"choices": [each.choice for each in choices.values()]}, {"type": "done"} in events

    def write_reply(self, text: str, model: str | None) -> tuple[Document, list[Document]]:
        head = {"id": "chatcmpl-rehearsal", "created": 0, "model": model}
        message, choice = {"role": "assistant", "content": text}, {"index": 0, "finish_reason": "stop"}
        usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
        whole = {"object": "chat.completion", "choices": [{**choice, "message": message}], "usage": usage}
        chunk = {"object": "chat.completion.chunk", "choices": [{**choice, "delta": message}]}
        return head | whole, [head | chunk, {"type": "done"}]


def _choice(choice: Document, status: int) -> Reply:
    message = choice.get("message") or {"content": choice.get("text")}
    reply = Reply(status, tool_calls=_calls(message), native=message)
    reply.reasoning = as_text(message.get("reasoning_content") or message.get("reasoning") or "")
    spoken = (message.get("audio") or {}).get("transcript")
    for part in (*_parts(message.get("content")), *_parts(message.get("refusal")), *_parts(spoken)):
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

    set_ending(reply, _ending(choice), NORMAL_ENDINGS)
    if choice.get("error"):
        end_in_error(reply, f"the reply ended in an error: {as_text(choice['error'])}")
    return reply


def _ending(choice: Document) -> object:
    """LiteLLM and OpenRouter write `stop` for an ending that they do not know, and keep the provider's."""
    word = choice.get("finish_reason")
    native = choice.get("native_finish_reason")
    native = native or (choice.get("provider_specific_fields") or {}).get("native_finish_reason")
    if not native or str(native).casefold() in _NATIVE_ENDINGS:
        return word
    return word if is_known_cut(word) and not is_known_cut(native) else native


def _parts(content: Any) -> list[Document]:
    parts = content if isinstance(content, list) else [content]
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts if part]


def _calls(message: Document) -> list[Message]:
    legacy = [{"function": message["function_call"]}] if message.get("function_call") else []
    return [
        tool_call(*call_of(call), call.get("id")) for call in [*(message.get("tool_calls") or ()), *legacy]
    ]


def _written(message: Message) -> Message:
    """The model's own turn goes back with whatever signs its reasoning and its calls."""
    if "native" not in message:
        return message
    native = message["native"] or {}
    extras = {call.get("id"): call.get("extra_content") for call in native.get("tool_calls") or ()}
    calls = [
        call | {"extra_content": extras[call["id"]]} if extras.get(call["id"]) else call
        for call in message["tool_calls"]
    ]
    kept = {key: native[key] for key in _SENT_BACK if native.get(key)}
    return {"role": "assistant", "content": message["content"] or None, "tool_calls": calls, **kept}


class _StreamedChoice:
    def __init__(self) -> None:
        self._message: Document = {"content": [], "tool_calls": [], "audio": {}}
        self._open_calls: dict[int | None, Document] = {}
        self.choice: Document = {"message": self._message}

    def add(self, piece: Document) -> None:
        keys = ("native_finish_reason", "provider_specific_fields", "error")
        self.choice |= {key: piece[key] for key in keys if piece.get(key)}
        if piece.get("finish_reason") and not is_known_cut(self.choice.get("finish_reason")):
            self.choice["finish_reason"] = piece["finish_reason"]
        delta = piece.get("delta") or piece.get("message") or {}
        self._message["content"] += _parts(delta.get("content"))
        append_texts(self._message, delta, "refusal", "reasoning_content", "reasoning")
        append_texts(self._message["audio"], delta.get("audio") or {}, "transcript")
        for key in _LISTS:
            self._message.setdefault(key, []).extend(delta.get(key) or ())
        for call in delta.get("tool_calls") or ():
            self._add_to_call(call)
        if delta.get("function_call"):
            self._add_to_call({"function": delta["function_call"]})

    def _add_to_call(self, piece: Document) -> None:
        """Some servers repeat the name in each piece, and some give every call the same index, or none."""
        part = piece.get("function") or piece.get("custom") or {}
        call, name = self._open_calls.get(piece.get("index")), part.get("name")
        if call is None or (name and _begins_another(call, name, piece.get("id"))):
            call = self._open_calls[piece.get("index")] = {"id": piece.get("id"), "function": {"name": ""}}
            self._message["tool_calls"].append(call)
        if name != call["function"]["name"]:
            append_texts(call["function"], part, "name")
        arguments = part.get("arguments") or part.get("input") or ""
        append_texts(call["function"], {"arguments": as_text(arguments)}, "arguments")
        if piece.get("extra_content"):
            call["extra_content"] = piece["extra_content"]


def _begins_another(call: Document, name: str, call_id: str | None) -> bool:
    has_another_id = bool(call_id and call["id"] and call_id != call["id"])
    return has_another_id or ("arguments" in call["function"] and name != call["function"]["name"])


API = ChatCompletions()
