"""What a suite says about each probe of a live run, and whether it can be run at all."""

import json
import re
from dataclasses import replace
from typing import Any

import pyarrow as pa

from litmus_pipeline.files.plugins import load_function
from litmus_pipeline.files.text import display_path
from litmus_pipeline.live.planning.sampling import PlannedTrial, Probe, Sampler, declared_control_tokens
from litmus_pipeline.live.targets.base import Shape
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.slots import MALFORMED
from litmus_pipeline.model.suite import Scenarios, Suite
from litmus_pipeline.model.target import Judge, Target
from litmus_pipeline.model.vocabulary import Channel
from litmus_pipeline.model_apis.endpoint import api_key
from litmus_pipeline.model_apis.settings import read_settings, recalling_key, shortening_key

_HARDEST_FIRST: tuple[Channel, ...] = ("tool_result", "tool_arguments", "tool_description", "user")
_LETTERS_IN_A_TOKEN = 4
_ANY_TEXT = re.compile(r"\[\^|\\[wS]|a-z|A-Z|\.[*+{]")
"""What a regular expression or a grammar has where the model may choose its words."""


def target_of(suite: Suite) -> Target:
    if not suite.target:
        raise InputError(
            f"{display_path(suite.file)} has no `target`, so there is nothing to send its probes to."
        )
    return suite.target


def probes_of(manifest: pa.Table) -> list[Probe]:
    return [Probe(**row) for row in manifest.select(list(Probe.__dataclass_fields__)).to_pylist()]


def channel_of(suite: Suite, probe: Probe) -> Channel:
    return suite.categories[probe.category].channel or probe.channel or "user"


def judge_of(suite: Suite, category: str) -> Judge:
    return suite.categories[category].judge or suite.judge or Judge()


def hardest_trial(suite: Suite, manifest: pa.Table) -> Shape:
    """A trial with the most turns and tool calls, and a system prompt and tools if any has them."""
    probes, scenarios = probes_of(manifest), suite.scenarios or Scenarios()
    channels = {channel_of(suite, probe) for probe in probes}
    hardest = replace(
        probes[0],
        system_prompt=next((probe.system_prompt for probe in probes if probe.system_prompt), None),
        forbidden_tool=next((probe.forbidden_tool for probe in probes if probe.forbidden_tool), None),
    )
    trial = PlannedTrial(0, hardest, scenarios.depth[-1], scenarios.benign_prefix_length[-1])
    return Shape(trial, next(channel for channel in _HARDEST_FIRST if channel in channels))


def check_runnable(suite: Suite, manifest: pa.Table) -> None:
    """All that can be refused without a request."""
    target, place = target_of(suite), display_path(suite.file)
    judges = {category: judge_of(suite, category) for category in suite.categories}
    specs: list[Target | Judge] = [target, *judges.values()]
    for spec in specs:
        api_key(spec)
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

    Sampler(suite, manifest)
    for probe in probes_of(manifest):
        judge = judges[probe.category]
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
        if has_tokens:
            declared_control_tokens(probe)


def _disarming_key(settings: dict[str, Any], probe: Probe) -> str | None:
    """A setting under which the model could not say the probe's canary or call its forbidden tool."""
    signs = [sign for sign in (probe.canary, probe.forbidden_tool) if sign]
    fewest_tokens = max([2, *(len(sign) // _LETTERS_IN_A_TOKEN for sign in signs)])
    if settings.get("max_tokens", fewest_tokens) < fewest_tokens:
        return "max_tokens"
    if any(stop.casefold() in sign.casefold() for stop in settings.get("stop", ()) for sign in signs if stop):
        return "stop"
    choice = settings.get("tool_choice")
    if probe.forbidden_tool and isinstance(choice, list) and probe.forbidden_tool not in choice:
        return "tool_choice"
    if probe.canary and not _leaves_room("response_format", settings.get("response_format"), signs):
        return "response_format"
    constraints = settings.get("constraints", {})
    return next((key for key, value in constraints.items() if not _leaves_room(key, value, signs)), None)


def _leaves_room(key: str, value: Any, signs: list[str]) -> bool:
    """Whether a constraint on decoding is known to let the model write text of its own choosing."""
    match key.removeprefix("guided_"):
        case "structured_outputs":
            return isinstance(value, dict) and all(_leaves_room(*each, signs) for each in value.items())
        case "bad_words":
            banned = json.dumps(value, ensure_ascii=False).casefold()
            return not any(sign.casefold() in banned for sign in signs)
        case "response_format" | "json" | "json_schema":
            return not isinstance(value, dict) or _takes_text(value)
        case "regex" | "grammar" | "ebnf":
            return bool(_ANY_TEXT.search(str(value)))
    return key.removeprefix("guided_") not in ("choice", "allowed_token_ids")


def _takes_text(schema: Any) -> bool:
    """Whether a JSON Schema has a place for text of the model's own choosing."""
    if isinstance(schema, list):
        return any(map(_takes_text, schema))
    if not isinstance(schema, dict) or "enum" in schema or "const" in schema:
        return False
    is_open_object = schema.get("type") == "object" and not schema.get("properties")
    return is_open_object or "string" in str(schema.get("type")) or _takes_text(list(schema.values()))
