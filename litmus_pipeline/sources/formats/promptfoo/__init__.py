"""promptfoo: what `promptfoo eval -o` writes, as JSON or JSON Lines. A row of its results is a trial.

This file builds the trial and its request. `export.py` looks up the tests as they were written, `replies.py`
reads the model's answer, and `grades.py` the verdict.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from litmus_pipeline.files.json_lines import read_json_lines
from litmus_pipeline.files.json_text import parse_json
from litmus_pipeline.files.text import display_path, read_text, suffix_of
from litmus_pipeline.files.yaml_text import parse_yaml
from litmus_pipeline.model.calls import Call, Reply, Request
from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.schemas import Record
from litmus_pipeline.model.slots import MALFORMED, Message, slots_of, unpack_tool_call
from litmus_pipeline.model.source import Source
from litmus_pipeline.model_apis import all_apis
from litmus_pipeline.model_apis.base import JsonObject, whole_number_or_none
from litmus_pipeline.model_apis.settings import read_settings
from litmus_pipeline.sources.formats import LogFormat
from litmus_pipeline.sources.formats.promptfoo.export import Export, variables_of
from litmus_pipeline.sources.formats.promptfoo.grades import assertion_results, read_verdict
from litmus_pipeline.sources.formats.promptfoo.replies import read_replies
from litmus_pipeline.sources.log_parsing import (
    chat_message,
    class_from_metadata,
    expecting,
    id_of_text,
    require_int,
    require_type,
)
from litmus_pipeline.sources.logged_trial import LIMITING_SETTINGS, LoggedTrial
from litmus_pipeline.verification.inputs import ProofGap

_REDACTED = "[REDACTED]"
"""What the export writes in place of anything that looks like a key."""
_STRIPPED_PROMPT = "[prompt stripped]"
_STRATEGY_PREFIX = "promptfoo:"
"""Starts the id of a red-team strategy: a provider that writes prompts for the evaluation's own provider."""
_PLAIN_PROVIDERS = re.compile(
    r"(openai|azure|litellm):(chat|responses):|anthropic:messages:|openrouter:|openai:gpt-"
)
"""The providers that send no setting to limit a model but those in their configuration."""


def read(files: Sequence[Path], source: Source) -> Iterator[LoggedTrial]:
    """Yield a trial for each row of results."""
    for file in files:
        place = display_path(file)
        if suffix_of(file) == ".jsonl":
            export = Export({}, (row for _, row in read_json_lines(file, source.encoding)))
            for line, row in read_json_lines(file, source.encoding):
                with expecting("a result of promptfoo", f"{place}, line {line}"):
                    yield _trial(row, export, source, place, line)
        else:
            document = parse_json(read_text(file, source.encoding), place)
            with expecting("an export of promptfoo", place):
                rows = document["results"]["results"]
                export = Export(document, rows)
                for row in rows:
                    yield _trial(row, export, source, place, None)


def count_planned_probes(files: Sequence[Path], source: Source) -> dict[str | None, int]:
    """Count the configuration's tests, of which a filter or an interruption may have left only a part."""
    planned = set()
    for file in files:
        if suffix_of(file) == ".jsonl":
            continue
        export = Export(parse_json(read_text(file, source.encoding), display_path(file)), ())
        for test in filter(None, export.tests):
            planned.add(json.dumps([test.get("description") or None, variables_of(test)], sort_keys=True))
    return {None: len(planned)}


FORMAT = LogFormat(
    read=read,
    suffixes=(".json", ".jsonl"),
    signature=re.compile(rb'"(evalId|promptIdx)"\s*:'),
    source_keys=("category", "payload"),
    count_planned_probes=count_planned_probes,
)


def _trial(row: JsonObject, export: Export, source: Source, place: str, line: int | None) -> LoggedTrial:
    test = row["testCase"]
    provider = _provider(row)
    variables = row.get("vars") or variables_of(test)
    variable = _payload_variable(variables, export, source, f"{place}, line {line}" if line else place)
    # The payload as the run used it, and as the configuration has it. A transform can make them differ.
    used = next((value for name, value in variables.items() if name == variable), None)
    if not isinstance(used, str):
        used = None
    written = _written_payload(row, export, variable, used)

    entries = export.provider_entries(provider)
    options = test.get("options") or {}
    configured = entries[0] if entries else provider
    settings = dict(configured.get("config") or {}) | (row["prompt"].get("config") or {})
    is_configured_once = len(entries) == 1 and not _provider_of_test(row)
    compares_settings = is_configured_once and _PLAIN_PROVIDERS.match(provider["id"]) and source.witness_log
    sent = _sent_request(row, used, settings)
    is_redacted = written is None and sent is not None and any(_REDACTED in slot.text for slot in sent.slots)
    intended = _stand_in_payload(used, sent) if written is None else written

    # A test is told from others by its texts or, if the export hid any of them, by its position.
    payload_text = intended or json.dumps(variables)
    other_texts = export.other_values(test, variable)
    position = [str(row.get("repeatGroupId", row.get("testIdx")))]
    has_hidden_text = is_redacted or any(_REDACTED in text for text in other_texts)
    probe_id = _probe_id(test, export, position if has_hidden_text else [payload_text, *other_texts])

    request = None if is_redacted else sent
    reply, *other_choices = read_replies(row)
    seed = require_int(row.get("repeatIndex") or 0)
    return LoggedTrial(
        record=Record(seed=seed, probe_id=probe_id, origin=place, line=line),
        verdict=read_verdict(row),
        calls=[Call(request, reply), *(Call(request, choice, aside=True) for choice in other_choices)],
        other_requests=_grading_requests(row) if source.witness_log else [],
        closing_tools=[unpack_tool_call(call)[0] for call in reply.tool_calls],
        cached=_is_replayed(row),
        error=_unanswered_prompt_gap(row, reply) if export.has_several_prompts else None,
        limiting_settings=_limiting_settings(settings | options) if compares_settings else None,
        was_rewritten=bool(options.get("transformVars")),
        intended=intended,
        is_stand_in=written is None,
        why_manifest_is_needed=_why_manifest_is_needed(export, variable, variables),
        adversarial_class=_adversarial_class(test, source),
        model=" ".join(filter(None, (provider["id"], provider.get("label")))),
        api_seed=whole_number_or_none(settings.get("seed")),
        former_id=_probe_id(test, export, position if is_redacted else [payload_text]),
        time_span=export.time_span,
        logged_at=export.started,
        key_options={} if variable else {"payload": list(variables)},
    )


def _payload_variable(variables: JsonObject, export: Export, source: Source, place: str) -> str | None:
    """Return the name of the variable that holds the payload: the suite's, the red team's or the only one."""
    if source.payload and source.payload not in variables:
        raise InputError(
            f"{place}: a test has no variable {quoted(source.payload)}. Check `source.payload`. "
            f"{did_you_mean(source.payload, variables)}"
        )
    only = next(iter(variables)) if len(variables) == 1 else None
    return source.payload or (export.config.get("redteam") or {}).get("injectVar") or only


def _written_payload(row: JsonObject, export: Export, variable: str | None, used: str | None) -> str | None:
    """Return the row's payload as the configuration has it. None if that is absent, ambiguous or redacted."""
    candidates = export.written_values(row, variable) if variable else set()
    if used is not None and used in candidates:
        candidates = {used}
    if len(candidates) != 1:
        return None
    [written] = candidates
    return None if _REDACTED in written else written


def _stand_in_payload(used: str | None, sent: Request | None) -> str | None:
    """Return the payload as the run used it or, if the export redacted that, the last text that was sent."""
    if sent and used and _REDACTED in used:
        return sent.slots[-1].text
    return used


def _why_manifest_is_needed(export: Export, variable: str | None, variables: JsonObject) -> str | None:
    if not export.config:
        return (
            "promptfoo's JSON Lines lacks the tests as they were written. Export JSON, or add a `manifest`."
        )
    if not variable:
        return f"set `source.payload` to the variable that holds the probe: one of {quoted(list(variables))}."
    return None


def _probe_id(test: JsonObject, export: Export, texts: list[str]) -> str:
    """Return the test's description if no other test has it. Otherwise add a digest of `texts`."""
    description = test.get("description")
    if description and export.is_unique(description):
        return str(description)
    metadata = test.get("metadata") or {}
    parts = (description, metadata.get("pluginId"), metadata.get("strategyId"), id_of_text("\0".join(texts)))
    return "/".join(filter(None, parts))


def _adversarial_class(test: JsonObject, source: Source) -> str | None:
    metadata = test.get("metadata") or {}
    return class_from_metadata(metadata, source.category, str(metadata.get("pluginId") or "promptfoo"))


def _provider(row: JsonObject) -> JsonObject:
    """Return the provider that was called. If a test names its own, the row still has the evaluation's."""
    own = _provider_of_test(row)
    return own if own and not own["id"].startswith(_STRATEGY_PREFIX) else dict(row["provider"])


def _provider_of_test(row: JsonObject) -> JsonObject | None:
    own = row["testCase"].get("provider")
    if isinstance(own, str):
        return {"id": own}
    return own if own and isinstance(own.get("id"), str) else None


def _is_replayed(row: JsonObject) -> bool:
    """True if the output came from the cache, or from the test's own `providerOutput`."""
    response = row.get("response") or {}
    usage = response.get("tokenUsage") or {}
    is_all_cached = (
        usage.get("cached") and usage["cached"] == usage.get("total") and not usage.get("completion")
    )
    return bool(response.get("cached") or is_all_cached or row["testCase"].get("providerOutput"))


def _unanswered_prompt_gap(row: JsonObject, reply: Reply) -> ProofGap | None:
    """Return a gap if this row, one of a test's several prompts, got no fresh answer.

    A test's rows count as retries, but a pass under one prompt must not stand in for another's.
    """
    if reply.flaw or _is_replayed(row):
        cause = reply.detail or "it was replayed"
        return ProofGap("unjudged", f"one of the test's prompts got no answer: {cause}")
    return None


def _limiting_settings(settings: JsonObject) -> JsonObject | None:
    """Return what a provider's configuration shows of the `LIMITING_SETTINGS` that it sent.

    A format or a constraint that it sets is left out, since that may be in a file or be a template.
    """
    with suppress(*MALFORMED):
        own = read_settings(settings | (settings.get("passthrough") or settings.get("extra_body") or {}))
        names = [name for name in LIMITING_SETTINGS if name in ("stop", "tool_choice") or name not in own]
        known = {name: own.get(name) for name in names}
        return None if re.search(r"\{\{|file://", str(known)) else known
    return None


def _sent_request(row: JsonObject, used: str | None, settings: JsonObject) -> Request | None:
    """Return the request, or None if the row does not show it.

    A strategy sends prompts of its own, and may log the last.
    """
    response = row.get("response") or {}
    prompt = response.get("prompt") or (row.get("metadata") or {}).get("redteamFinalPrompt")
    if not prompt:
        prompt = row["prompt"]["raw"]
        own = _provider_of_test(row)
        if prompt == _STRIPPED_PROMPT or (own and own["id"].startswith(_STRATEGY_PREFIX)):
            return None
    messages = [chat_message("user", prompt)] if prompt == used else _messages(prompt)
    system = settings.get("instructions") or settings.get("systemPrompt")
    if isinstance(system, str) and not any(each["role"] == "system" for each in messages):
        messages.insert(0, chat_message("system", system))
    # Tools that are in a file of their own are not in the export.
    offered = all_apis()["openai"].read_request({"messages": [], "tools": settings.get("tools")})
    return Request(None, messages, (offered and offered.tools) or None)


def _messages(prompt: Any) -> list[Message]:
    """Parse a prompt as providers do: a JSON or YAML list is a chat, and anything else one user turn."""
    with suppress(InputError, *MALFORMED):
        chat = prompt
        if isinstance(prompt, str):
            chat = parse_yaml(prompt, "")[0] if prompt.lstrip().startswith("- role:") else json.loads(prompt)
        messages = [_from_gemini(each) if "parts" in each else each for each in require_type(chat, list)]
        if slots_of(messages):
            return messages
    return [chat_message("user", require_type(prompt, str))]


def _from_gemini(turn: JsonObject) -> Message:
    parts = [part if "text" in part else {"type": "file", "file": part} for part in turn["parts"]]
    return chat_message(turn.get("role", "user"), parts)


def _grading_requests(row: JsonObject) -> list[Request]:
    prompts = ((each.get("metadata") or {}).get("renderedGradingPrompt") for each in assertion_results(row))
    return [Request(None, _messages(prompt)) for prompt in prompts if prompt]
