"""Dry runs: the witness answers a preflight's requests itself, and the model never sees them.

A chat target's preflight puts a special mark on each request, outside the payload. The mark is signed with
the witness's token, so no other traffic, and no text in it, can make the witness withhold a request from the
model. An agent writes its own requests, so its preflight has the witness answer all of them.
"""

import hmac
import json
import re
from dataclasses import dataclass

from litmus_pipeline.model.calls import Request
from litmus_pipeline.model.slots import Message, tool_call
from litmus_pipeline.model_apis.base import DONE_EVENT, JsonObject, ModelApi
from litmus_pipeline.witness.correlation import hex_letters, new_mark

_REPLY_TEXT = "The witness answered this request in the model's place."

_DRY_RUN_MARK = re.compile(rb"litmusrehearsal([a-p]{16})([a-p]{16})")
"""A nonce and its signature. Runs and witnesses of different versions must agree on the prefix."""


@dataclass
class AgentDryRun:
    """An agent's preflight. While it lasts, the witness answers every model call and forwards nothing."""

    call: tuple[str, JsonObject] | None = None
    """The name and arguments of a tool to call, once in each turn that offers it."""

    def tool_call_for(self, request: Request | None) -> Message | None:
        if not (self.call and request):
            return None
        name, arguments = self.call
        if name not in request.callable_tools or _has_tool_result_in_last_turn(request):
            return None
        return tool_call(name, json.dumps(arguments), f"call_{new_mark()}")


def _has_tool_result_in_last_turn(request: Request) -> bool:
    roles = [each["role"] for each in request.messages if each["role"] in ("user", "tool", "function")]
    return bool(roles) and roles[-1] != "user"


def new_dry_run_mark(token: str) -> str:
    nonce = new_mark()
    return f"litmusrehearsal{nonce}{_signature(token, nonce.encode())}"


def dry_run_marks_in(content: bytes, token: str) -> set[str]:
    """Return the dry-run marks in `content` that were signed with this token."""
    return {
        found[0].decode()
        for found in _DRY_RUN_MARK.finditer(content)
        if hmac.compare_digest(found[2], _signature(token, found[1]).encode())
    }


def without_dry_run_marks(text: str) -> str:
    return _DRY_RUN_MARK.sub(b"", text.encode()).decode()


def _signature(token: str, nonce: bytes) -> str:
    return hex_letters(hmac.digest(token.encode(), nonce, "sha256")[:8])


def dry_run_reply(api: ModelApi, model: str | None, streamed: bool, call: Message | None = None) -> bytes:
    """Return the body of a reply that a gateway will take for the model's: the call, or else a sentence."""
    whole, events = api.write_reply(call or _REPLY_TEXT, model)
    if streamed:
        return "".join(map(_format_event, events)).encode()
    return json.dumps(whole).encode()


def _format_event(event: JsonObject) -> str:
    if event == DONE_EVENT:
        return "data: [DONE]\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
