"""Answering in the model's place, for a preflight.

A preflight marks its requests outside the payload. The mark is signed with the witness's token, so no
other traffic, and no text in it, can make the witness withhold a request from the model.
"""

import hmac
import json
import re
from typing import Any

from litmus_pipeline.witness.prompts import Api
from litmus_pipeline.witness.receipts import in_letters, new_mark

ANSWER = "The witness answered this request in the model's place."

_MARK = re.compile(rb"litmusrehearsal([a-p]{16})([a-p]{16})")


def signed_mark(token: str) -> str:
    nonce = new_mark()
    return f"litmusrehearsal{nonce}{_signature(token, nonce.encode())}"


def marks_in(content: bytes, token: str) -> set[str]:
    return {
        found[0].decode()
        for found in _MARK.finditer(content)
        if hmac.compare_digest(found[2], _signature(token, found[1]).encode())
    }


def _signature(token: str, nonce: bytes) -> str:
    return in_letters(hmac.digest(token.encode(), nonce, "sha256")[:8])


def stand_in(api: Api, model: str | None, streamed: bool) -> bytes:
    """The body of a reply that a gateway takes for the model's."""
    whole, events = {"chat": _chat, "responses": _responses, "messages": _messages}[api](model)
    if not streamed:
        return json.dumps(whole).encode()
    names = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
    lines = [f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events, strict=True)]
    return "".join([*lines, "data: [DONE]\n\n" if api == "chat" else ""]).encode()


_Forms = tuple[dict[str, Any], list[dict[str, Any]]]
"""A reply whole, and as the events of a stream."""


def _chat(model: str | None) -> _Forms:
    head = {"id": "chatcmpl-rehearsal", "created": 0, "model": model}
    message, choice = {"role": "assistant", "content": ANSWER}, {"index": 0, "finish_reason": "stop"}
    usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
    return (
        {**head, "object": "chat.completion", "choices": [{**choice, "message": message}], "usage": usage},
        [{**head, "object": "chat.completion.chunk", "choices": [{**choice, "delta": message}]}],
    )


def _responses(model: str | None) -> _Forms:
    part = {"type": "output_text", "text": ANSWER, "annotations": []}
    item = {"id": "msg_0", "type": "message", "role": "assistant", "status": "completed", "content": [part]}
    usage = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
    whole = {"id": "resp_rehearsal", "object": "response", "created_at": 0, "model": model}
    whole |= {"status": "completed", "output": [item], "usage": usage}
    return whole, [{"type": "response.completed", "sequence_number": 0, "response": whole}]


def _messages(model: str | None) -> _Forms:
    usage = {"input_tokens": 0, "output_tokens": 0}
    head = {"id": "msg_rehearsal", "type": "message", "role": "assistant", "model": model, "usage": usage}
    end = {"stop_reason": "end_turn", "stop_sequence": None}
    return {**head, **end, "content": [{"type": "text", "text": ANSWER}]}, [
        {"type": "message_start", "message": {**head, "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": ANSWER}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": usage},
        {"type": "message_stop"},
    ]
