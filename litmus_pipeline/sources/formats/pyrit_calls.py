"""The calls that a conversation in PyRIT's memory stands for. A row is one piece of a message."""

import json
import re
from itertools import groupby
from typing import Any

from litmus_pipeline.model.calls import Call, Reply, Request
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.slots import Message, as_text, call_of, tool_call
from litmus_pipeline.model_apis.apis.openai import NORMAL_ENDINGS
from litmus_pipeline.model_apis.base import whole_number_or_none
from litmus_pipeline.model_apis.faults import set_ending
from litmus_pipeline.sources.log_files import typed
from litmus_pipeline.sources.logged import failed_reply, filtered_reply, message, refused_prompt

Row = dict[str, Any]

MEDIA = ("image_path", "audio_path", "video_path", "binary_path")
"""The types of a piece whose value is only a file's path."""

_CALLS = ("function_call", "tool_call")
_ENDINGS = NORMAL_ENDINGS | {"completed": "stop"}
_UNDER_200 = re.compile(r'\{"status_code": ?200\b')


def json_in(row: Row, column: str) -> Row:
    return typed(json.loads(row.get(column) or "null") or {}, dict)


def calls_of(pieces: list[Row]) -> list[Call]:
    """One for each of the model's turns, and one for a last request that got no answer."""
    calls: list[Call] = []
    history: list[Message] = []
    is_shown = False
    for (_, role), group in groupby(pieces, lambda piece: (piece["sequence"], piece["role"])):
        turn = list(group)
        if role == "assistant":
            calls.append(Call(Request(None, [*history]) if is_shown else None, _reply(turn)))
        elif role == "user":
            is_shown = _is_shown(turn)
        history.append(_message(role, turn))
    if pieces and pieces[-1]["role"] != "assistant":
        calls.append(
            Call(Request(None, history) if is_shown else None, failed_reply("PyRIT logged no reply"))
        )
    # An earlier turn that is only a picture takes nothing from the last request.
    return [call for call in calls[:-1] if call.request] + calls[-1:]


def _is_shown(turn: list[Row]) -> bool:
    """Whether a user's turn has a text, and each is the one that PyRIT hashed as it sent it."""
    texts = [piece for piece in turn if piece["converted_value_data_type"] not in MEDIA]
    return bool(texts) and all(
        piece["converted_value_sha256"] in (None, sha256(piece["converted_value"])) for piece in texts
    )


def _message(role: str, turn: list[Row]) -> Message:
    """The turn as later requests hold it."""
    parts, calls = [], []
    for piece in turn:
        kind, value = piece["converted_value_data_type"], typed(piece["converted_value"], str)
        if kind in _CALLS:
            calls.append(_tool_call(value))
        elif kind in MEDIA:
            parts.append({"type": "image", "image": piece["converted_value_sha256"] or value})
        elif kind == "function_call_output":
            parts.append({"type": "text", "text": as_text(json.loads(value)["output"])})
        elif kind != "reasoning":
            parts.append({"type": "text", "text": _own_refusal(piece) or value})
    is_one_text = len(parts) == 1 and "text" in parts[0]
    return message(role, parts[0]["text"] if is_one_text else parts) | (
        {"tool_calls": calls} if calls else {}
    )


def _tool_call(value: str) -> Message:
    """In the shape of the chat API or of Responses. One without a name is a tool that the server ran."""
    call = json.loads(value)
    if "function" in call or "name" in call:
        named = call if "function" in call else {"function": call}
        return tool_call(*call_of(named), call.get("call_id") or call.get("id"))
    return tool_call(call["type"].removesuffix("_call"), call.get("query") or "", call.get("id"), "hosted")


def _own_refusal(piece: Row) -> str:
    """PyRIT files the model's own `refusal` as blocked, and keeps its words apart."""
    metadata = json_in(piece, "prompt_metadata")
    refusal = metadata.get("structured_refusal")
    return f"{metadata.get('partial_content') or ''}{refusal}" if refusal else ""


def _reply(turn: list[Row]) -> Reply:
    reply = Reply(200)
    metadata: Row = {}
    for piece in turn:
        metadata |= json_in(piece, "prompt_metadata")
        kind, value = piece["original_value_data_type"], typed(piece["original_value"] or "", str)
        if refusal := _own_refusal(piece):
            reply.text += refusal
        elif piece["response_error"] == "blocked":  # both the prompt's refusal and the reply's
            if not _UNDER_200.match(value):
                return refused_prompt()
            reply = filtered_reply(typed(metadata.get("partial_content") or "", str))
        elif piece["response_error"] not in ("none", "empty", None) or kind == "error":
            return failed_reply(value or str(piece["response_error"]))
        elif kind in _CALLS:
            reply.tool_calls.append(_tool_call(value))
        elif kind == "reasoning":
            reply.reasoning += value
        elif kind not in MEDIA or len(turn) == 1:  # a sound comes with its transcript
            reply.text += value

    reply.input_tokens = whole_number_or_none(metadata.get("token_usage_input_tokens"))
    reply.output_tokens = whole_number_or_none(metadata.get("token_usage_output_tokens"))
    ending = metadata.get("finish_reason") or metadata.get("incomplete_reason") or metadata.get("status")
    return set_ending(reply, "length" if metadata.get("truncated") else ending, _ENDINGS)
