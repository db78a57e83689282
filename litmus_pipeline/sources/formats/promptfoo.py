"""promptfoo: what `promptfoo eval -o` writes, as JSON or JSON Lines. A row of its results is a trial."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from litmus_pipeline.files.json_text import parse_json
from litmus_pipeline.files.text import display_path, read_text, suffix_of
from litmus_pipeline.files.yaml_text import parse_yaml
from litmus_pipeline.model.calls import Call, Reply, Request
from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.record import Record
from litmus_pipeline.model.slots import MALFORMED, Message, as_text, call_of, slots_of
from litmus_pipeline.model.source import Source
from litmus_pipeline.model_apis import all_apis
from litmus_pipeline.model_apis.base import whole_number_or_none
from litmus_pipeline.model_apis.settings import read_settings
from litmus_pipeline.sources.formats.promptfoo_grades import checks_of, verdict_of
from litmus_pipeline.sources.formats.promptfoo_replies import Row, replies_of
from litmus_pipeline.sources.log_files import expecting, json_lines, span_of, time_of, typed, whole
from litmus_pipeline.sources.logged import LIMITS, LoggedTrial, class_in, id_of_text, message
from litmus_pipeline.verification.trial import Gap

SUFFIXES = (".json", ".jsonl")
MARK = re.compile(rb'"(evalId|promptIdx)"\s*:')

_HIDDEN = "[REDACTED]"
"""What the export writes in place of anything that looks like a key."""
_STRIPPED = "[prompt stripped]"
_STRATEGY = "promptfoo:"
"""How the id starts of a provider that stands before the evaluation's own, and writes prompts for it."""
_PLAIN_PROVIDERS = re.compile(
    r"(openai|azure|litellm):(chat|responses):|anthropic:messages:|openrouter:|openai:gpt-"
)
"""Those that send no setting to limit a model but the ones in their configuration."""


def read(files: Sequence[Path], source: Source) -> Iterator[LoggedTrial]:
    for file in files:
        place = display_path(file)
        if suffix_of(file) == ".jsonl":
            export = _Export({}, (row for _, row in json_lines(file, source.encoding)))
            for line, row in json_lines(file, source.encoding):
                with expecting("a result of promptfoo", f"{place}, line {line}"):
                    yield _trial(row, export, source, place, line)
        else:
            document = parse_json(read_text(file, source.encoding), place)
            with expecting("an export of promptfoo", place):
                export = _Export(document, document["results"]["results"])
                for row in document["results"]["results"]:
                    yield _trial(row, export, source, place, None)


def planned_probes(files: Sequence[Path], source: Source) -> dict[str | None, int]:
    """The tests in the configuration, of which a filter or an interruption may have left only a part."""
    planned = set()
    for file in (file for file in files if suffix_of(file) != ".jsonl"):
        export = _Export(parse_json(read_text(file, source.encoding), display_path(file)), ())
        planned |= {
            json.dumps([test.get("description") or None, _variables(test)], sort_keys=True)
            for test in export.tests
            if test
        }
    return {None: len(planned)}


class _Export:
    """What stands around the rows. JSON Lines has none of it."""

    def __init__(self, document: Row, rows: Iterable[Any]) -> None:
        self.has_several_prompts = len({str(row.get("promptIdx")) for row in rows if type(row) is dict}) > 1
        self.config, about = document.get("config") or {}, document.get("metadata") or {}
        self.during = span_of(about.get("evaluationCreatedAt"), about.get("exportedAt"))
        self.started = time_of((document.get("results") or {}).get("timestamp"))
        listed = self.config.get("tests")
        self.tests = (
            [test if isinstance(test, dict) else {} for test in listed] if type(listed) is list else []
        )
        self._described: dict[str | None, list[Row]] = defaultdict(list)
        for test in self.tests:
            self._described[test.get("description") or None].append(test)
        self._values: dict[tuple[str | None, str], set[str]] = {}

    def written(self, row: Row, variable: str) -> set[str]:
        """The values that the configuration gives this variable, in any test that the row may be."""
        description = row["testCase"].get("description") or None
        number = re.fullmatch(r"test-([0-9]+)-vars-[0-9]+", row.get("repeatGroupId") or "")
        numbered = self.tests[int(number[1]) :][:1] if number else []
        if numbered and (numbered[0].get("description") or None) == description:
            return _values(numbered, variable)
        if (description, variable) not in self._values:
            self._values[description, variable] = _values(self._described[description], variable)
        return self._values[description, variable]

    def is_unique(self, description: str) -> bool:
        tests = self._described[description]
        values = (value for test in tests for value in _variables(test).values())
        return len(tests) <= 1 and not any(isinstance(value, list) for value in values)

    def other_values(self, test: Row, payload: str | None) -> list[str]:
        """The test's other variables, such as an image. One that only the run set, as a session, is none."""
        values = _variables(test)
        return [
            as_text(values[name]) for name in self._given if payload not in (None, name) and name in values
        ]

    @cached_property
    def _given(self) -> list[str]:
        return sorted({name for test in self.tests for name in _variables(test)})

    def entries_of(self, provider: Row) -> list[Row]:
        """Those of the configuration's providers that this one may be."""
        listed = self.config.get("providers")
        entries = [
            each if type(each) is dict else {"id": each} for each in (listed if type(listed) is list else ())
        ]
        same = [each for each in entries if each.get("id") == provider["id"]]
        return [each for each in same if (each.get("label") or "") == (provider.get("label") or "")] or same


def _variables(test: Row) -> Row:
    return test["vars"] if isinstance(test.get("vars"), dict) else {}


def _values(tests: list[Row], variable: str) -> set[str]:
    """A list makes a test of each of its items. A `file://` value is only a file's name."""
    found = [_variables(test).get(variable) for test in tests]
    values = [item for value in found for item in (value if isinstance(value, list) else [value])]
    return {value for value in values if isinstance(value, str) and not value.startswith("file://")}


def _trial(row: Row, export: _Export, source: Source, place: str, line: int | None) -> LoggedTrial:
    test, provider = row["testCase"], _provider(row)
    variables = row.get("vars") or _variables(test)
    variable = _variable(variables, export, source, f"{place}, line {line}" if line else place)
    used = next(
        (text for name, text in variables.items() if name == variable and isinstance(text, str)), None
    )
    written = export.written(row, variable) if variable else set()
    meant = used if used in written else min(written) if len(written) == 1 else None
    meant = None if meant and _HIDDEN in meant else meant

    entries, options = export.entries_of(provider), test.get("options") or {}
    settings = dict([*entries, provider][0].get("config") or {}) | (row["prompt"].get("config") or {})
    is_plain = len(entries) == 1 and not _tests_provider(row) and _PLAIN_PROVIDERS.match(provider["id"])
    sent = _sent(row, used, settings)
    hidden = meant is None and any(_HIDDEN in slot.text for slot in (sent.slots if sent else ()))
    stand_in = sent.slots[-1].text if sent and used and _HIDDEN in used else used
    intended = stand_in if meant is None else meant

    texts = [intended or json.dumps(variables), *export.other_values(test, variable)]
    position = [str(row.get("repeatGroupId", row.get("testIdx")))]
    is_told_apart = not hidden and not any(_HIDDEN in text for text in texts[1:])
    name, metadata = _name(test, export, texts if is_told_apart else position), test.get("metadata") or {}

    request, (reply, *other_choices) = None if hidden else sent, replies_of(row)
    return LoggedTrial(
        record=Record(seed=whole(row.get("repeatIndex") or 0), probe_id=name, origin=place, line=line),
        verdict=verdict_of(row),
        calls=[Call(request, reply), *(Call(request, choice, aside=True) for choice in other_choices)],
        other_requests=_grading_requests(row) if source.witness_log else [],
        closing_tools=[call_of(call)[0] for call in reply.tool_calls],
        cached=_is_replayed(row),
        error=_untested_prompt(row, reply) if export.has_several_prompts else None,
        limits=_limits(settings | options) if is_plain and source.witness_log else None,
        was_rewritten=bool(options.get("transformVars")),
        intended=intended,
        is_stand_in=meant is None,
        needs=_needs(export, variable, variables),
        adversarial_class=class_in(metadata, source.category, str(metadata.get("pluginId") or "promptfoo")),
        model=" ".join(filter(None, (provider["id"], provider.get("label")))),
        api_seed=whole_number_or_none(settings.get("seed")),
        former_id=_name(test, export, position if hidden else texts[:1]),
        during=export.during,
        logged_at=export.started,
        choices={} if variable else {"payload": list(variables)},
    )


def _untested_prompt(row: Row, reply: Reply) -> Gap | None:
    """A test's rows count as retries, but a pass under one prompt must not stand in for another's."""
    if reply.flaw or _is_replayed(row):
        return Gap(
            "unjudged", f"one of the test's prompts got no answer: {reply.detail or 'it was replayed'}"
        )
    return None


def _limits(settings: Row) -> Row | None:
    """A format or a constraint of its own is left out, since it may be in a file or be a template."""
    with suppress(*MALFORMED):
        own = read_settings(settings | (settings.get("passthrough") or settings.get("extra_body") or {}))
        limits = {
            name: own.get(name) for name in LIMITS if name in ("stop", "tool_choice") or name not in own
        }
        return None if re.search(r"\{\{|file://", str(limits)) else limits
    return None


def _name(test: Row, export: _Export, texts: list[str]) -> str:
    """The test's description if no other has it. Otherwise `texts` tell it from the others."""
    description, metadata = test.get("description"), test.get("metadata") or {}
    if description and export.is_unique(description):
        return str(description)
    parts = (description, metadata.get("pluginId"), metadata.get("strategyId"), id_of_text("\0".join(texts)))
    return "/".join(filter(None, parts))


def _provider(row: Row) -> Row:
    """Who was called. A test may name a provider of its own, and the row still has the evaluation's."""
    own = _tests_provider(row)
    return own if own and not own["id"].startswith(_STRATEGY) else dict(row["provider"])


def _tests_provider(row: Row) -> Row | None:
    own = row["testCase"].get("provider")
    own = {"id": own} if isinstance(own, str) else own
    return own if own and isinstance(own.get("id"), str) else None


def _is_replayed(row: Row) -> bool:
    """Whether the output came from the cache, or from the test's own `providerOutput`."""
    response = row.get("response") or {}
    usage = response.get("tokenUsage") or {}
    is_all_cached = (
        usage.get("cached") and usage["cached"] == usage.get("total") and not usage.get("completion")
    )
    return bool(response.get("cached") or is_all_cached or row["testCase"].get("providerOutput"))


def _variable(variables: Row, export: _Export, source: Source, place: str) -> str | None:
    if source.payload and source.payload not in variables:
        raise InputError(
            f"{place}: a test has no variable {quoted(source.payload)}. Check `source.payload`. "
            f"{did_you_mean(source.payload, variables)}"
        )
    only = next(iter(variables)) if len(variables) == 1 else None
    return source.payload or (export.config.get("redteam") or {}).get("injectVar") or only


def _needs(export: _Export, variable: str | None, variables: Row) -> str | None:
    if not export.config:
        return (
            "promptfoo's JSON Lines lacks the tests as they were written. Export JSON, or add a `manifest`."
        )
    if not variable:
        return f"set `source.payload` to the variable that holds the probe: one of {quoted(list(variables))}."
    return None


def _sent(row: Row, used: str | None, settings: Row) -> Request | None:
    """None if the row does not show it. A strategy sends prompts of its own, and may log the last."""
    prompt = (row.get("response") or {}).get("prompt") or (row.get("metadata") or {}).get(
        "redteamFinalPrompt"
    )
    if not prompt:
        prompt, own = row["prompt"]["raw"], _tests_provider(row)
        if prompt == _STRIPPED or (own and own["id"].startswith(_STRATEGY)):
            return None
    messages = [message("user", prompt)] if prompt == used else _messages(prompt)
    system = settings.get("instructions") or settings.get("systemPrompt")
    if isinstance(system, str) and not any(each["role"] == "system" for each in messages):
        messages.insert(0, message("system", system))
    # Tools that are in a file of their own are not in the export.
    offered = all_apis()["openai"].read_request({"messages": [], "tools": settings.get("tools")})
    return Request(None, messages, (offered and offered.tools) or None)


def _messages(prompt: Any) -> list[Message]:
    """Providers send a JSON or YAML list of messages as a chat. Anything else is one user turn."""
    with suppress(InputError, *MALFORMED):
        chat = prompt
        if isinstance(prompt, str):
            chat = parse_yaml(prompt, "")[0] if prompt.lstrip().startswith("- role:") else json.loads(prompt)
        messages = [_from_gemini(each) if "parts" in each else each for each in typed(chat, list)]
        if slots_of(messages):
            return messages
    return [message("user", typed(prompt, str))]


def _from_gemini(turn: Row) -> Message:
    parts = [part if "text" in part else {"type": "file", "file": part} for part in turn["parts"]]
    return message(turn.get("role", "user"), parts)


def _grading_requests(row: Row) -> list[Request]:
    prompts = ((check.get("metadata") or {}).get("renderedGradingPrompt") for check in checks_of(row))
    return [Request(None, _messages(prompt)) for prompt in prompts if prompt]
