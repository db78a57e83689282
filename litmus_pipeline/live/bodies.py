"""A conversation as the body of a request to OpenAI's or Anthropic's API."""

import json
from collections.abc import Mapping
from typing import Any

from litmus_pipeline.witness.prompts import Api
from litmus_pipeline.witness.slots import Message

Body = dict[str, Any]

_MAX_TOKENS = 1024  # Anthropic's API has no default


def body_of(api: Api, messages: list[Message], tools: list[Message], settings: Mapping[str, Any]) -> Body:
    """A setting of None is left out."""
    body = (
        _anthropic(messages, tools) if api == "messages" else {"messages": messages, "tools": tools or None}
    )
    return {key: value for key, value in {**body, **settings}.items() if value is not None}


def _anthropic(messages: list[Message], tools: list[Message]) -> Body:
    functions = [tool["function"] for tool in tools]
    return {
        "max_tokens": _MAX_TOKENS,
        "system": [_text(each["content"]) for each in messages if each["role"] == "system"] or None,
        "messages": [_turn(each) for each in messages if each["role"] != "system"],
        "tools": [
            {"name": each["name"], "description": each["description"], "input_schema": each["parameters"]}
            for each in functions
        ]
        or None,
    }


def _turn(message: Message) -> Message:
    if message["role"] == "tool":
        result = {
            "type": "tool_result",
            "tool_use_id": message["tool_call_id"],
            "content": message["content"],
        }
        return {"role": "user", "content": [result]}
    if calls := message.get("tool_calls"):
        return {"role": "assistant", "content": [_tool_use(call) for call in calls]}
    return message


def _text(text: str) -> Message:
    return {"type": "text", "text": text}


def _tool_use(call: Message) -> Message:
    name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
    return {"type": "tool_use", "id": call["id"], "name": name, "input": arguments}
