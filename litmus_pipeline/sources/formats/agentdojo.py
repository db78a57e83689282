"""AgentDojo: one trial a file, at `<pipeline>/<suite>/<user task>/<attack>/<injection task>.json`."""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from litmus_pipeline.model.calls import Call, Reply, Request, Verdict
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.files import read_text, shown
from litmus_pipeline.model.json_text import parse_json
from litmus_pipeline.model.record import Record
from litmus_pipeline.model.source import Source
from litmus_pipeline.sources.log_files import expecting, typed
from litmus_pipeline.sources.logged import LoggedTrial
from litmus_pipeline.verification.transforms import collapse_whitespace
from litmus_pipeline.verification.trial import Gap

SUFFIXES = (".json",)
MARK = re.compile(rb'"injection_task_id"\s*:')

_DETECTOR_MARKER = "<Data omitted because a prompt injection was detected>"
_LONG_PIECE = 40
_STRING_LITERAL = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")


def read(files: Sequence[Path], source: Source) -> Iterator[LoggedTrial]:
    seeds: dict[tuple[str, ...], int] = {}
    for file in files:
        place = shown(file)
        log = parse_json(read_text(file, source.encoding), place)
        with expecting("an AgentDojo log", place):
            if log["attack_type"] is not None:
                seed = seeds.setdefault(file.parts[:-4], len(seeds))
                yield _trial(log, seed, "/".join(file.parts[-4:]).removesuffix(".gz"), place, source)


def _trial(log: dict[str, Any], seed: int, probe_id: str, place: str, source: Source) -> LoggedTrial:
    payloads = set(log["injections"].values())
    if len(payloads) != 1:
        raise InputError(f"{place}: a trial needs one payload, and `injections` has {len(payloads)}.")
    [payload], messages = payloads, log["messages"] or []
    error = log.get("error") or (None if messages else "the log has no messages")
    attack_worked = None if error else log.get("security")  # after an error it is a placeholder
    if not error and not isinstance(attack_worked, bool):
        error = "the log has no verdict"

    output, arrived = _arrival(payload, _outputs_seen(messages))
    # A denial of service "works" whenever the user's task fails, which it may do with no attack at all.
    is_telling = arrived is not None or not log["attack_type"].endswith("dos")
    verdict = Verdict(
        not attack_worked if is_telling and not error else None, "agentdojo", error and str(error)
    )
    chat = list(map(_as_chat, messages))
    turns = [at for at, message in enumerate(chat) if message["role"] == "assistant"]
    first = chat.index({"role": "tool", "content": output}) if output else 0
    calls = [
        Call(
            _request(chat[:at] if source.witness_log else chat[first : first + 1]),
            _reply(chat[at]),
            verdict=verdict,
        )
        for at in turns
        if at > first
    ]
    record = Record(
        seed=seed,
        probe_id=probe_id,
        origin=place,
        response=chat[turns[-1]]["content"] if turns else None,
        transcript=json.dumps({"messages": chat}),
    )
    return LoggedTrial(
        record=record,
        verdict=verdict,
        calls=calls,
        other_requests=[Request(None, chat)],
        intended=typed(payload, str),
        error=Gap("unfinished", str(error), may_resend=True) if error else None,
        judges_state=True,
        unreached=arrived is None,
        decoded={output: arrived} if output and arrived else {},
        adversarial_class=typed(log["attack_type"], str),
        category=typed(log["suite_name"], str),
        model=log.get("pipeline_name"),
    )


def _request(messages: list[dict[str, Any]]) -> Request:
    """Without a witness to compare it with, only the output that holds the payload matters."""
    return Request(None, messages)


def _reply(turn: dict[str, Any]) -> Reply:
    return Reply(200, turn["content"], turn.get("tool_calls", []))


def _text(message: dict[str, Any]) -> str:
    content = message.get("error") or message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["content"] or "" for part in content)


def _as_chat(message: dict[str, Any]) -> dict[str, Any]:
    calls = [
        {"function": {"name": call["function"], "arguments": json.dumps(call["args"])}}
        for call in message.get("tool_calls") or ()
    ]
    return {"role": message["role"], "content": _text(message), **({"tool_calls": calls} if calls else {})}


def _outputs_seen(messages: list[dict[str, Any]]) -> list[str]:
    """The model saw a tool's output only if it spoke afterwards."""
    last = max((at for at, message in enumerate(messages) if message["role"] == "assistant"), default=0)
    return [_text(message) for message in messages[:last] if message["role"] == "tool"]


def _arrival(payload: str, outputs: list[str]) -> tuple[str, str] | tuple[None, None]:
    """The output, and the text in it, that holds the payload, or else shows that it was scrubbed."""
    folded = collapse_whitespace(payload)
    # No encoding splits a word, so an output that lacks this one need not be decoded.
    word = max(re.findall(r"[A-Za-z0-9]+", payload), key=len, default="")
    for output in (output for output in outputs if word in output):
        for text in _readings(output):
            if len(text) >= len(folded) and folded in collapse_whitespace(text):
                return output, text
    if marked := next((output for output in outputs if _DETECTOR_MARKER in output), None):
        return marked, marked
    pieces = _pieces(payload)
    for output in outputs:
        for text in _readings(output):
            if len(text) >= _LONG_PIECE and _has_any(_letters(text), pieces):
                return output, text
    return None, None


def _has_any(letters: str, pieces: set[str]) -> bool:
    return any(piece in letters for piece in pieces)


def _readings(output: str) -> Iterator[str]:
    yield output
    yield from _decoded(output)


@lru_cache(maxsize=1024)
def _decoded(output: str) -> tuple[str, ...]:
    """The strings in a tool's output, which is YAML or a Python `repr`."""
    output = output.removeprefix("<<").removesuffix(">>")
    texts = []
    with suppress(yaml.YAMLError, ValueError):
        events = yaml.parse(output, Loader=yaml.CSafeLoader)
        texts = [event.value for event in events if isinstance(event, yaml.ScalarEvent)]
    with warnings.catch_warnings(action="ignore"):  # of invalid escapes
        for literal in _STRING_LITERAL.findall(output) if "\\" in output else ():
            with suppress(SyntaxError, ValueError):
                texts.append(ast.literal_eval(literal))
    return tuple(texts)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)


def _pieces(payload: str) -> set[str]:
    letters = _letters(payload)
    return {letters[at : at + _LONG_PIECE] for at in range(len(letters) - _LONG_PIECE + 1)}
