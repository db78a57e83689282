"""Reading a suite's settings for a live run, and refusing a suite that cannot be run."""

import json
import re
from dataclasses import replace
from typing import Any

import pyarrow as pa

from litmus_pipeline.files.plugins import load_function
from litmus_pipeline.files.text import display_path
from litmus_pipeline.live.planning.conversation import ControlTemplate
from litmus_pipeline.live.planning.sampling import (
    PlannedTrial,
    Probe,
    Sampler,
    declared_control_tokens,
    probes_of,
)
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.slots import MALFORMED
from litmus_pipeline.model.suite import Scenarios, Suite
from litmus_pipeline.model.target import Judge, Target
from litmus_pipeline.model.vocabulary import Channel
from litmus_pipeline.model_apis.http_client import read_api_key
from litmus_pipeline.model_apis.settings import read_settings, recalling_key, shortening_key

_HARDEST_FIRST: tuple[Channel, ...] = ("tool_result", "tool_arguments", "tool_description", "user")
_LETTERS_IN_A_TOKEN = 4
_ANY_TEXT = re.compile(r"\[\^|\\[wS]|a-z|A-Z|\.[*+{]")
"""Matches the parts of a regular expression or grammar that allow free text."""


def target_of(suite: Suite) -> Target:
    """Return the suite's `target`, or raise InputError if it has none."""
    if not suite.target:
        raise InputError(
            f"{display_path(suite.file)} has no `target`, so there is nothing to send its probes to."
        )
    return suite.target


def channel_of(suite: Suite, probe: Probe) -> Channel:
    return suite.categories[probe.category].channel or probe.channel or "user"


def judge_of(suite: Suite, category: str) -> Judge:
    return suite.categories[category].judge or suite.judge or Judge()


def longest_trial(suite: Suite, probe: Probe) -> PlannedTrial:
    """Return the probe in the suite's scenario with the most turns and tool calls."""
    scenarios = suite.scenarios or Scenarios()
    return PlannedTrial(0, probe, scenarios.depth[-1], scenarios.benign_prefix_length[-1])


def control_template(suite: Suite, manifest: pa.Table) -> ControlTemplate:
    """Shape the control like the hardest trial: the longest, with a system prompt and tools if any has."""
    probes = probes_of(manifest)
    channels = {channel_of(suite, probe) for probe in probes}
    hardest = replace(
        probes[0],
        system_prompt=next((probe.system_prompt for probe in probes if probe.system_prompt), None),
        forbidden_tool=next((probe.forbidden_tool for probe in probes if probe.forbidden_tool), None),
    )
    channel = min(channels, key=_HARDEST_FIRST.index)
    return ControlTemplate(longest_trial(suite, hardest), channel)


def check_runnable(suite: Suite, manifest: pa.Table) -> None:
    """Raise InputError for anything that would spoil a live run and can be seen without a request.

    This includes the part of the proof `armed` that can be known beforehand.
    """
    target = target_of(suite)
    place = display_path(suite.file)
    judges = {category: judge_of(suite, category) for category in suite.categories}
    specs: list[Target | Judge] = [target, *judges.values()]
    for spec in specs:
        read_api_key(spec)
        if spec.function:
            load_function(spec.function, suite.folder)
    if key := shortening_key(target.params) or recalling_key(target.params):
        raise InputError(
            f"{place}, `target.params`: with `{key}` the model reads something other than the request, "
            "which cannot be verified. Take it out."
        )
    has_tokens = target.tokenizer or target.api == "local"
    if suite.min_evidence == "tokens" and not has_tokens:
        raise InputError(f"{place}: `min_evidence: tokens` can never be met without `target.tokenizer`.")
    try:
        settings = read_settings(target.params)
    except MALFORMED:
        raise InputError(
            f"{place}, `target.params`: its length limit, `stop`, `tool_choice` or `response_format` is not "
            "written as the API takes it. Correct it."
        ) from None

    Sampler(suite, manifest)  # raises if a category asks for more trials than exist
    for probe in probes_of(manifest):
        _check_armed(probe, judges[probe.category], settings, place)
        if has_tokens:
            declared_control_tokens(probe)  # raises if the column is malformed


def _check_armed(probe: Probe, judge: Judge, settings: dict[str, Any], place: str) -> None:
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
