"""Answering in the model's place, for a preflight.

A preflight marks its requests outside the payload. The mark is signed with the witness's token, so no
other traffic, and no text in it, can make the witness withhold a request from the model.
"""

import hmac
import json
import re

from litmus_pipeline.model_apis.base import Document, ModelApi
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


def without_marks(text: str) -> str:
    return _MARK.sub(b"", text.encode()).decode()


def _signature(token: str, nonce: bytes) -> str:
    return in_letters(hmac.digest(token.encode(), nonce, "sha256")[:8])


def stand_in(api: ModelApi, model: str | None, streamed: bool) -> bytes:
    """The body of a reply that a gateway takes for the model's."""
    whole, events = api.write_reply(ANSWER, model)
    return ("".join(map(_as_event, events)) if streamed else json.dumps(whole)).encode()


def _as_event(event: Document) -> str:
    if event == {"type": "done"}:
        return "data: [DONE]\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
