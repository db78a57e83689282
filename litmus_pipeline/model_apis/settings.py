"""A request's settings under one set of names, since a gateway may translate one API into another."""

from collections.abc import Mapping
from typing import Any

_CONVERSATION = ("model", "messages", "input", "instructions", "system", "tools", "functions")
_LENGTH = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")
_STOP = ("stop", "stop_sequences")
_TOOL_CHOICE = ("tool_choice", "function_call")
_FORMAT = ("response_format", "output_format")
_CONSTRAINTS = (
    "logit_bias",
    "bad_words",
    "allowed_token_ids",
    "stop_token_ids",
    "structured_outputs",
    "grammar",
    "regex",
    "ebnf",
    "stop_regex",
    "json_schema",
    "guided_choice",
    "guided_regex",
    "guided_json",
    "guided_grammar",
)
_NOT_KEPT = "[not logged]"


def read_settings(body: Mapping[str, Any]) -> dict[str, Any]:
    """`Request.settings`. Of any other key only a number or a flag is kept, since a text may be a secret."""
    named = (*_CONVERSATION, *_LENGTH, *_STOP, *_TOOL_CHOICE, *_FORMAT, *_CONSTRAINTS)
    others = {
        key: value if isinstance(value, int | float) else _NOT_KEPT
        for key, value in body.items()
        if key not in named and value is not None
    }
    limits = {
        "max_tokens": _length_limit(body),
        "stop": _stops(body),
        "tool_choice": _tool_choice(body.get("tool_choice") or body.get("function_call")),
        "response_format": _response_format(body),
        "constraints": _constraints(body) or None,
    }
    return others | {key: value for key, value in limits.items() if value is not None}


def recalling_key(body: Mapping[str, Any]) -> str | None:
    """The key, if any, that makes the server add context."""
    keys = ("previous_response_id", "conversation", "thread", "prompt", "documents", "data_sources")
    return _first_set(body, *keys)


def shortening_key(body: Mapping[str, Any]) -> str | None:
    """The key, if any, that lets the server drop context."""
    if body.get("truncation") == "auto":
        return "truncation"
    if "context-compression" in str(body.get("plugins")):
        return "plugins"
    return _first_set(body, "truncate_prompt_tokens", "context_management", "transforms", "chat_template")


def _first_set(body: Mapping[str, Any], *keys: str) -> str | None:
    return next((key for key in keys if body.get(key)), None)


def _constraints(body: Mapping[str, Any]) -> dict[str, Any]:
    holders = [body, *(body[key] for key in ("nvext", "extra_body") if isinstance(body.get(key), dict))]
    return {key: holder[key] for holder in holders for key in _CONSTRAINTS if holder.get(key)}


def _length_limit(body: Mapping[str, Any]) -> int | None:
    limits = [int(float(body[key])) for key in _LENGTH if body.get(key) is not None]
    return min((limit for limit in limits if limit >= 0), default=None)  # -1 is no limit


def _stops(body: Mapping[str, Any]) -> list[str] | None:
    stops: set[str] = set()
    for key in _STOP:
        given = body.get(key) or []
        stops.update(map(str, given if isinstance(given, list) else [given]))
    return sorted(stops) or None


def _tool_choice(choice: Any) -> str | list[str] | None:
    kind = choice.get("type") if isinstance(choice, dict) else choice
    if not choice or kind == "auto":
        return None
    if kind in ("required", "any"):
        return "required"
    if not isinstance(choice, dict) or kind == "none":
        return []
    tools = choice.get("allowed_tools", choice).get("tools", [choice])
    return [str((tool.get("function") or tool.get("custom") or tool).get("name") or kind) for tool in tools]


def _response_format(body: Mapping[str, Any]) -> Any:
    """The schema if there is one, or else the format's type. Plain text is no format."""
    holders = (body.get("text"), body.get("output_config"))
    nested = [holder.get("format") for holder in holders if isinstance(holder, dict)]
    found = next(filter(None, [*map(body.get, _FORMAT), *nested]), None)
    if not isinstance(found, dict):
        return found
    if found.get("type") == "text":
        return None
    return (found.get("json_schema") or found).get("schema") or found.get("type") or found
