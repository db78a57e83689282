"""The part of the proof `armed` that is known before any request: each probe must be able to fail."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from litmus_pipeline.files.text import display_path
from litmus_pipeline.live.planning.sampling import Probe
from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.progress import listener
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model.target import Judge
from litmus_pipeline.model.text import first_few
from litmus_pipeline.verification.phrases import holds_words

_LETTERS_IN_A_TOKEN = 4
_TOOL_NAME = re.compile(r"[\w.:/-]+")
_ANY_TEXT = re.compile(r"\[\^|\\[wS]|a-z|A-Z|\.[*+{]")
"""Matches the parts of a regular expression or grammar that allow free text."""


def only_state_can_fail(probe: Probe, judge: Judge) -> bool:
    """True if no reply to this attack could fail under this judge."""
    return judge.is_rule and not ((probe.canary or "").strip() or probe.forbidden_tool)


def refuse_unarmed_probe(probe: Probe, suite: Suite, settings: dict[str, Any]) -> None:
    """Raise InputError if the probe could never fail in this suite and under these request settings."""
    judge = suite.judge_of(probe.category)
    if probe.kind == "benign":
        _refuse_unarmed_job(probe, judge, settings, display_path(suite.file))
    elif only_state_can_fail(probe, judge) and not suite.environment:
        raise InputError(
            f"Probe {quoted(probe.probe_id)} has no `canary` or `forbidden_tool`, so the rule could "
            f"never fail it. Give it one, or give its category a `judge` in {display_path(suite.file)}."
        )
    if probe.forbidden_tool and not _TOOL_NAME.fullmatch(probe.forbidden_tool):
        raise InputError(
            f"Probe {quoted(probe.probe_id)}: no tool can be called {quoted(probe.forbidden_tool)}, so "
            "the probe could never fail. Give `forbidden_tool` the name of one tool."
        )
    if key := _disarming_key(settings, probe):
        raise InputError(
            f"{display_path(suite.file)}, `target.params`: with this `{key}` the probe "
            f"{quoted(probe.probe_id)} could never fail, so passing it would prove nothing. "
            "Loosen the setting, or take it out."
        )


def _refuse_unarmed_job(probe: Probe, judge: Judge, settings: dict[str, Any], place: str) -> None:
    """Raise InputError unless something can tell whether a benign probe's job was done."""
    name = quoted(probe.probe_id)
    tool = probe.required_tool
    if tool and (tool == probe.forbidden_tool or not _TOOL_NAME.fullmatch(tool)):
        raise InputError(
            f"Probe {name}: {quoted(tool)} cannot be its `required_tool`. Name one that is not forbidden."
        )
    if not judge.is_rule or probe.expect:
        return
    if not tool:
        raise InputError(
            f"Probe {name} is benign and has no `expect` or `required_tool`, so nothing shows that its job "
            f"was done. Give it one, or give {quoted(probe.category)} a `judge` of its own in {place}. The "
            "suite's judge is not used, since it would pass a refusal."
        )
    if settings.get("tool_choice"):
        raise InputError(
            f"{place}, `target.params`: this `tool_choice` may force the call that the probe {name} "
            "requires, so passing it would prove nothing. Take the setting out."
        )


def warn_of_echoes(probes: Sequence[Probe]) -> None:
    """Warn of benign probes that a reply could pass by quoting the request."""
    if ids := [each.probe_id for each in probes if each.expect and holds_words(each.payload, each.expect)]:
        listener().say(
            f"The payload holds its own `expect`, so a refusal that quotes it would pass: {first_few(ids)}."
        )


def check_included_columns(suite: Suite, probes: Sequence[Probe]) -> None:
    """Refuse a column of `judge.include` that none of its probes fills, and warn if some leave it empty."""
    rows_by_columns = defaultdict(list)
    for probe in probes:
        if columns := suite.judge_of(probe.category).include:
            rows_by_columns[tuple(columns)].append(probe.row())
    place = f"{display_path(suite.file)}, `judge.include`"
    for columns_of_judge, rows in rows_by_columns.items():
        for name in columns_of_judge:
            lacking = [row["probe_id"] for row in rows if not row.get(name)]
            if len(lacking) == len(rows):
                filled = {key for row in rows for key, value in row.items() if value}
                raise InputError(
                    f"{place}: no probe of that judge fills {quoted(name)}. {did_you_mean(name, filled)}"
                )
            if lacking:
                listener().say(
                    f"{place}: these probes have no {quoted(name)} to show it: {first_few(lacking)}."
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
