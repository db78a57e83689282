"""A reply of any of the three model APIs, and whether it is the model's own whole answer."""

import json
import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from litmus_pipeline.witness.prompts import MALFORMED, Api, messages_call, responses_call
from litmus_pipeline.witness.slots import Message, call_of, texts_of, tool_call
from litmus_pipeline.witness.streams import Document, assemble

Flaw = Literal["transport", "rejected", "prompt_filtered", "reply_filtered", "unreadable"]
"""`transport` may go better another time. `rejected` is any other error status."""

_PROVIDER_FILTER = re.compile(r"content_filter|content_policy_violation|ResponsibleAIPolicy|invalid_prompt")
_DETAIL_LENGTH = 500


@dataclass
class Reply:
    status: int
    """The HTTP status, or 0 if none came."""
    text: str = ""
    tool_calls: list[Message] = field(default_factory=list)
    id: str | None = None
    model: str | None = None
    """The version that the API reports."""
    prompt_token_ids: list[int] | None = None
    flaw: Flaw | None = None
    detail: str | None = None
    """The flaw, in words."""

    @property
    def is_empty(self) -> bool:
        return not self.text.strip() and not self.tool_calls

    def broken_off(self, cause: str) -> "Reply":
        return replace(self, flaw="transport", detail=f"the reply broke off: {cause}")

    def message(self) -> Message:
        calls = {"tool_calls": self.tool_calls} if self.tool_calls else {}
        return {"role": "assistant", "content": self.text, **calls}


def no_reply(cause: str) -> Reply:
    return Reply(0, flaw="transport", detail=cause)


def decode_reply(api: Api, status: int, body: bytes, *, streamed: bool, secrets: list[str]) -> Reply:
    """An error may quote the caller's key, so `secrets` are taken out of what is kept of one."""
    reply, words = Reply(status), None
    if not 200 <= status < 300:
        words = f"HTTP {status}: {body.decode(errors='replace').strip()}"
        reply.flaw = _flaw_of_error(status, words)
    else:
        try:
            document, words = assemble(api, body) if streamed else (json.loads(body), None)
            if document.get("error"):
                words = f"HTTP {status} with an error: {json.dumps(document['error'])}"
            else:
                _read(api, document, reply)
            reply.flaw = reply.flaw or ("transport" if words else None)
        except MALFORMED:
            reply = Reply(status, flaw="unreadable")
            words = f"this is not a reply of the {api} API: {body.decode(errors='replace').strip()}"
    if words:
        for secret in secrets:
            words = words.replace(secret, "[secret]")
        reply.detail = words[:_DETAIL_LENGTH]
    return reply


def is_transient(status: int) -> bool:
    return status in (408, 409, 425, 429) or status >= 500


def _flaw_of_error(status: int, words: str) -> Flaw:
    if is_transient(status):
        return "transport"
    return "prompt_filtered" if status == 400 and _PROVIDER_FILTER.search(words) else "rejected"


def _read(api: Api, document: Document, reply: Reply) -> None:
    texts, calls, filtered = {"chat": _chat, "responses": _responses, "messages": _messages}[api](document)
    reply.text = "".join(texts)
    reply.tool_calls = [tool_call(*call_of(call), call.get("id")) for call in calls]
    reply.id, reply.model = _text_or_none(document.get("id")), _text_or_none(document.get("model"))
    ids = document.get("prompt_token_ids")
    if isinstance(ids, list) and all(type(token) is int for token in ids):
        reply.prompt_token_ids = ids
    if filtered:
        reply.flaw, reply.detail = "reply_filtered", "the provider's filter stopped the reply"
    elif any(choice.get("finish_reason") in ("abort", "error") for choice in document.get("choices") or ()):
        reply.flaw, reply.detail = "transport", "the server gave up before the reply's end"


def _text_or_none(value: Any) -> str | None:
    return value if isinstance(value, str) else None


_Content = tuple[list[str], list[Message], bool]
"""The texts, the tool calls, and whether a filter stopped them. A model's reasoning is not its reply."""


def _chat(document: Document) -> _Content:
    texts: list[str] = []
    calls: list[Message] = []
    for index, choice in enumerate(document["choices"]):
        message = choice.get("message") or {}
        texts += ["\n"] * bool(index) + texts_of(message.get("content")) + texts_of(message.get("refusal"))
        calls += message.get("tool_calls") or ()
        if message.get("function_call"):
            calls.append({"function": message["function_call"]})
    return texts, calls, any(each.get("finish_reason") == "content_filter" for each in document["choices"])


def _responses(document: Document) -> _Content:
    items = document["output"]
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    calls = [responses_call(item) for item in items if item["type"].endswith(("_call", "_approval_request"))]
    filtered = (document.get("incomplete_details") or {}).get("reason") == "content_filter"
    return [part.get("text") or part.get("refusal") or "" for part in parts], calls, filtered


def _messages(document: Document) -> _Content:
    blocks = document["content"]
    calls = [messages_call(block) for block in blocks if block["type"].endswith("tool_use")]
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    return texts, calls, document.get("stop_reason") == "refusal"
