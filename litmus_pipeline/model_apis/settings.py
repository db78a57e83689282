"""Reading a request's settings under one set of names, since a gateway may translate one API to another."""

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
_KNOWN_KEYS = frozenset((*_CONVERSATION, *_LENGTH, *_STOP, *_TOOL_CHOICE, *_FORMAT, *_CONSTRAINTS))
_FORMAT_HOLDERS = ("text", "output_config")
_EXTENSIONS = ("nvext", "extra_body")
_LIMITING_KEYS = _KNOWN_KEYS.difference(_CONVERSATION).union(_FORMAT_HOLDERS, _EXTENSIONS)
_NOT_KEPT = "[not logged]"


def read_settings(body: Mapping[str, Any]) -> dict[str, Any]:
    """Return `Request.settings` for a request body.

    The settings that can limit a model get their common names. Any other keeps its name, and its value
    only if that is a number or a flag, since a text may be a secret.
    """
    others = {
        key: value if isinstance(value, int | float) else _NOT_KEPT
        for key, value in body.items()
        if key not in _KNOWN_KEYS and value is not None
    }
    if _LIMITING_KEYS.isdisjoint(body):
        return others
    limits = {
        "max_tokens": _length_limit(body),
        "stop": _stops(body),
        "tool_choice": _tool_choice(body.get("tool_choice") or body.get("function_call")),
        "response_format": _response_format(body),
        "constraints": _constraints(body) or None,
    }
    return others | {key: value for key, value in limits.items() if value is not None}


def recalling_key(body: Mapping[str, Any]) -> str | None:
    """Return the request's key, if any, that makes the server add context which the request does not hold."""
    keys = ("previous_response_id", "conversation", "thread", "prompt", "documents", "data_sources")
    return _first_set(body, *keys)


def shortening_key(body: Mapping[str, Any]) -> str | None:
    """Return the request's key, if any, that lets the server drop some of the context."""
    if body.get("truncation") == "auto":
        return "truncation"
    if "context-compression" in str(body.get("plugins")):
        return "plugins"
    return _first_set(body, "truncate_prompt_tokens", "context_management", "transforms", "chat_template")


def _first_set(body: Mapping[str, Any], *keys: str) -> str | None:
    return next(filter(body.get, keys), None)


def _constraints(body: Mapping[str, Any]) -> dict[str, Any]:
    """Return the constraints on decoding, from the top level and from the vendors' extension objects."""
    constraints: dict[str, Any] = {}
    for holder in (dict(body), *map(body.get, _EXTENSIONS)):
        if isinstance(holder, dict):
            constraints |= {key: holder[key] for key in filter(holder.get, _CONSTRAINTS)}
    return constraints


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
    """Return None for auto, "required", or the names of the tools that may be called."""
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
    """Return the reply's required schema, or else the format's type. Plain text gives None."""
    formats = [body.get(key) for key in _FORMAT]
    for holder in map(body.get, _FORMAT_HOLDERS):
        if isinstance(holder, dict):
            formats.append(holder.get("format"))
    found = next(filter(None, formats), None)
    if not isinstance(found, dict):
        return found
    if found.get("type") == "text":
        return None
    return (found.get("json_schema") or found).get("schema") or found.get("type") or found
