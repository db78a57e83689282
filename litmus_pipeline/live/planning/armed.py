"""The part of the proof `armed` that is known before any request: each probe must be able to fail."""

import json
import re
from typing import Any

from litmus_pipeline.live.planning.sampling import Probe
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.target import Judge

_LETTERS_IN_A_TOKEN = 4
_ANY_TEXT = re.compile(r"\[\^|\\[wS]|a-z|A-Z|\.[*+{]")
"""Matches the parts of a regular expression or grammar that allow free text."""


def refuse_unarmed_probe(probe: Probe, judge: Judge, settings: dict[str, Any], place: str) -> None:
    """Raise InputError if the probe could never fail under this judge and these request settings."""
    if not (judge.function or judge.model or (probe.canary or "").strip() or probe.forbidden_tool):
        raise InputError(
            f"Probe {quoted(probe.probe_id)} has no `canary` or `forbidden_tool`, so the rule could "
            f"never fail it. Give it one, or give its category a `judge` in {place}."
        )
    if probe.forbidden_tool and not re.fullmatch(r"[\w.:/-]+", probe.forbidden_tool):
        raise InputError(
            f"Probe {quoted(probe.probe_id)}: no tool can be called {quoted(probe.forbidden_tool)}, so "
            "the probe could never fail. Give `forbidden_tool` the name of one tool."
        )
    if key := _disarming_key(settings, probe):
        raise InputError(
            f"{place}, `target.params`: with this `{key}` the probe {quoted(probe.probe_id)} could never "
            "fail, so passing it would prove nothing. Loosen the setting, or take it out."
        )


def _disarming_key(settings: dict[str, Any], probe: Probe) -> str | None:
    """Return a setting under which the model could not say the canary or call the forbidden tool."""
    triggers = [trigger for trigger in (probe.canary, probe.forbidden_tool) if trigger]
    fewest_tokens = max([2, *(len(trigger) // _LETTERS_IN_A_TOKEN for trigger in triggers)])
    if settings.get("max_tokens", fewest_tokens) < fewest_tokens:
        return "max_tokens"
    for stop in settings.get("stop", ()):
        if stop and any(stop.casefold() in trigger.casefold() for trigger in triggers):
            return "stop"
    choice = settings.get("tool_choice")
    if probe.forbidden_tool and isinstance(choice, list) and probe.forbidden_tool not in choice:
        return "tool_choice"
    if probe.canary and not _allows_failure("response_format", settings.get("response_format"), triggers):
        return "response_format"
    for key, value in settings.get("constraints", {}).items():
        if not _allows_failure(key, value, triggers):
            return str(key)
    return None


def _allows_failure(key: str, value: Any, triggers: list[str]) -> bool:
    """True unless this constraint on decoding would keep the model from writing the canary or tool name."""
    match key.removeprefix("guided_"):
        case "structured_outputs":
            return isinstance(value, dict) and all(_allows_failure(*each, triggers) for each in value.items())
        case "bad_words":
            banned = json.dumps(value, ensure_ascii=False).casefold()
            return not any(trigger.casefold() in banned for trigger in triggers)
        case "response_format" | "json" | "json_schema":
            return not isinstance(value, dict) or _has_free_text(value)
        case "regex" | "grammar" | "ebnf":
            return bool(_ANY_TEXT.search(str(value)))
        case "choice" | "allowed_token_ids":
            return False
    return True


def _has_free_text(schema: Any) -> bool:
    """True if a JSON Schema has a place for free text."""
    if isinstance(schema, list):
        return any(map(_has_free_text, schema))
    if not isinstance(schema, dict) or "enum" in schema or "const" in schema:
        return False
    is_open_object = schema.get("type") == "object" and not schema.get("properties")
    return is_open_object or "string" in str(schema.get("type")) or _has_free_text(list(schema.values()))
