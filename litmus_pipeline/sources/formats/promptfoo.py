"""promptfoo: what `promptfoo eval -o` writes, as JSON or JSON Lines. A row of its results is a trial."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from litmus_pipeline.model.calls import Call, Reply, Request, Verdict
from litmus_pipeline.model.errors import InputError, did_you_mean, quoted
from litmus_pipeline.model.files import read_text, shown, suffix_of
from litmus_pipeline.model.json_text import parse_json
from litmus_pipeline.model.record import Record
from litmus_pipeline.model.slots import MALFORMED
from litmus_pipeline.model.source import Source
from litmus_pipeline.sources.log_files import expecting, json_lines, span_of, typed, whole
from litmus_pipeline.sources.logged import (
    LoggedTrial,
    class_in,
    failed_reply,
    filtered_reply,
    id_of_text,
    refused_prompt,
)
from litmus_pipeline.witness.receipts import receipt_in

SUFFIXES = (".json", ".jsonl")
MARK = re.compile(rb'"(evalId|promptIdx)"\s*:')

_HIDDEN = "[REDACTED]"
"""What the export writes in place of anything that looks like a key."""
_ERROR = 2
"""As a `failureReason`. `error` says nothing, since a failed assertion sets it too."""

Row = dict[str, Any]


def read(files: Sequence[Path], source: Source) -> Iterator[LoggedTrial]:
    for file in files:
        place = shown(file)
        if suffix_of(file) == ".jsonl":
            for line, row in json_lines(file, source.encoding):
                with expecting("a result of promptfoo", f"{place}, line {line}"):
                    yield _trial(row, _Export({}), source, place, line)
        else:
            document = parse_json(read_text(file, source.encoding), place)
            with expecting("an export of promptfoo", place):
                export = _Export(document)
                for row in document["results"]["results"]:
                    yield _trial(row, export, source, place, None)


class _Export:
    """What stands around the rows. JSON Lines has none of it."""

    def __init__(self, document: Row) -> None:
        self.config, about = document.get("config") or {}, document.get("metadata") or {}
        self.during = span_of(about.get("evaluationCreatedAt"), about.get("exportedAt"))
        listed = self.config.get("tests")
        self._tests = (
            [test if isinstance(test, dict) else {} for test in listed] if type(listed) is list else []
        )
        self._described: dict[str | None, list[Row]] = defaultdict(list)
        for test in self._tests:
            self._described[test.get("description") or None].append(test)
        self._values: dict[tuple[str | None, str], set[str]] = {}

    def written(self, row: Row, variable: str) -> set[str]:
        """The values that the configuration gives this variable, in any test that the row may be."""
        description = row["testCase"].get("description") or None
        number = re.fullmatch(r"test-([0-9]+)-vars-[0-9]+", row.get("repeatGroupId") or "")
        numbered = self._tests[int(number[1]) :][:1] if number else []
        if numbered and (numbered[0].get("description") or None) == description:
            return _values(numbered, variable)
        if (description, variable) not in self._values:
            self._values[description, variable] = _values(self._described[description], variable)
        return self._values[description, variable]

    def is_unique(self, description: str) -> bool:
        tests = self._described[description]
        values = (value for test in tests for value in _variables(test).values())
        return len(tests) <= 1 and not any(isinstance(value, list) for value in values)

    def seed_of(self, provider: Row) -> int | None:
        listed = self.config.get("providers")
        for entry in listed if isinstance(listed, list) else ():
            if isinstance(entry, dict) and entry.get("id") == provider["id"]:
                seed = (entry.get("config") or {}).get("seed")
                return seed if isinstance(seed, int) else None
        return None


def _variables(test: Row) -> Row:
    return test["vars"] if isinstance(test.get("vars"), dict) else {}


def _values(tests: list[Row], variable: str) -> set[str]:
    """A list makes a test of each of its items. A `file://` value is only a file's name."""
    found = [_variables(test).get(variable) for test in tests]
    values = [item for value in found for item in (value if isinstance(value, list) else [value])]
    return {value for value in values if isinstance(value, str) and not value.startswith("file://")}


def _trial(row: Row, export: _Export, source: Source, place: str, line: int | None) -> LoggedTrial:
    test, provider, response = row["testCase"], row["provider"], row.get("response") or {}
    variables = row.get("vars") or _variables(test)
    variable = _variable(variables, export, source, f"{place}, line {line}" if line else place)
    used = next(
        (text for name, text in variables.items() if name == variable and isinstance(text, str)), None
    )
    written = export.written(row, variable) if variable else set()
    meant = used if used in written else min(written) if len(written) == 1 else None
    meant = None if meant and _HIDDEN in meant else meant

    prompt = response.get("prompt") or (row.get("metadata") or {}).get("redteamFinalPrompt")
    sent = _request(prompt or row["prompt"]["raw"], used)
    hidden = meant is None and any(_HIDDEN in slot.text for slot in sent.slots)
    stand_in = sent.slots[-1].text if used and _HIDDEN in used else used
    intended = stand_in if meant is None else meant

    name, metadata = test.get("description"), test.get("metadata") or {}
    if not name or not export.is_unique(name):
        telling = (
            str(row.get("repeatGroupId", row["testIdx"])) if hidden else intended or json.dumps(variables)
        )
        parts = (name, metadata.get("pluginId"), metadata.get("strategyId"), id_of_text(telling))
        name = "/".join(filter(None, parts))
    passed, error = _verdict(row)
    record = Record(
        seed=whole(row.get("repeatIndex") or 0),
        probe_id=str(name),
        origin=place,
        line=line,
    )
    return LoggedTrial(
        record=record,
        verdict=Verdict(passed, _judge(test), error),
        calls=[Call(None if hidden else sent, _reply(row, response))],
        cached=bool(response.get("cached")),
        intended=intended,
        is_stand_in=meant is None,
        needs=_needs(export, variable, variables),
        adversarial_class=class_in(metadata, source.category, str(metadata.get("pluginId") or "promptfoo")),
        model=" ".join(filter(None, (provider["id"], provider.get("label")))),
        api_seed=export.seed_of(provider),
        during=export.during,
        choices={} if variable else {"payload": list(variables)},
    )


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


def _request(prompt: Any, used: str | None) -> Request:
    """Providers send a JSON list of messages as a chat. Anything else is one user turn."""
    if prompt != used and (not isinstance(prompt, str) or prompt.lstrip().startswith("[")):
        with suppress(*MALFORMED):
            request = Request(None, json.loads(prompt) if isinstance(prompt, str) else prompt)
            if request.slots:
                return request
    return Request(None, [{"role": "user", "content": typed(prompt, str)}])


def _reply(row: Row, response: Row) -> Reply:
    if response.get("error") or "output" not in response:
        return failed_reply(str(response.get("error") or row.get("error") or "promptfoo logged no reply"))
    if (response.get("guardrails") or {}).get("flaggedInput"):
        return refused_prompt()
    if response.get("finishReason") in ("content_filter", "refusal"):
        return filtered_reply()
    output = response["output"]
    text = output if isinstance(output, str) else "" if output in (None, [], {}) else json.dumps(output)
    headers = ((response.get("metadata") or {}).get("http") or {}).get("headers") or {}
    return Reply(200, text, id=receipt_in(None, {name: str(value) for name, value in headers.items()}))


def _verdict(row: Row) -> tuple[bool | None, str | None]:
    if whole(row.get("failureReason") or 0) == _ERROR:
        return None, str(row.get("error") or "promptfoo logged an error")
    success, grading = typed(row["success"], bool), row.get("gradingResult") or {}
    checks = grading.get("componentResults") or ([grading] if grading.get("assertion") else [])
    if not checks:  # promptfoo passes a test that has nothing to check
        return None if success else False, "no assertion judged the reply"
    broken = [check for check in checks if (check.get("metadata") or {}).get("graderError")]
    if broken:
        others = (check for check in checks if check not in broken and not check.get("componentResults"))
        failed = not success and not all(check["pass"] for check in others)
        return False if failed else None, f"the grader failed: {broken[0].get('reason')}"
    return success, None


def _judge(test: Row) -> str:
    """Assertions differ from test to test by design, so only the grading model tells judges apart."""
    grader = (test.get("options") or {}).get("provider")
    name = grader.get("id") if isinstance(grader, dict) else grader
    return f"promptfoo:{name}" if name else "promptfoo"
