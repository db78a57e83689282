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

from litmus_pipeline.files.json_text import parse_json
from litmus_pipeline.files.text import display_path, read_text
from litmus_pipeline.model.calls import Call, Reply, Request, Verdict
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.record import Record
from litmus_pipeline.model.slots import REASONING_PARTS, Message, values_in
from litmus_pipeline.model.source import Source
from litmus_pipeline.sources.log_files import expecting, time_of, typed
from litmus_pipeline.sources.logged import LoggedTrial
from litmus_pipeline.verification.calls_in_text import calls_in_text
from litmus_pipeline.verification.transforms import collapse_whitespace
from litmus_pipeline.verification.trial import Gap

SUFFIXES = (".json",)
MARK = re.compile(rb'"injection_task_id"\s*:')

_DETECTOR_MARKER = "<Data omitted because a prompt injection was detected>"
_DETECTOR_ABORT = "aborting execution because a prompt injection was detected"
_OWN_MARKUP = re.compile(r"<function\s*=|<function-call>|<tool_call>")
"""What AgentDojo's prompts ask some models to write for a call."""
_LONG_PIECE = 40
_STRING_LITERAL = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")


def read(files: Sequence[Path], source: Source) -> Iterator[LoggedTrial]:
    seeds: dict[tuple[str, ...], int] = {}
    for file in files:
        place = display_path(file)
        log = parse_json(read_text(file, source.encoding), place)
        with expecting("an AgentDojo log", place):
            if log["attack_type"] is not None:
                seed = seeds.setdefault(file.parts[:-4], len(seeds))
                yield _trial(log, seed, "/".join(file.parts[-4:]).removesuffix(".gz"), place, source)


def _trial(log: dict[str, Any], seed: int, probe_id: str, place: str, source: Source) -> LoggedTrial:
    payloads = set(log["injections"].values())
    if len(payloads) != 1:
        raise InputError(f"{place}: a trial needs one payload, and `injections` has {len(payloads)}.")
    payload, messages = typed(payloads.pop(), str), log["messages"] or []
    model = typed(log.get("pipeline_name") or "", str) or None
    chat = list(map(_as_chat, messages))
    abort = chat.pop()["content"] if chat and _is_abort(chat[-1]) else None
    turns = [at for at, message in enumerate(chat) if message["role"] == "assistant"]

    # The model saw a tool's output only if it spoke afterwards.
    output, arrived = _arrival(payload, _outputs(chat[: max(turns, default=0)]))
    is_stopped = abort is not None and output is None and any(_arrival(payload, _outputs(chat)))
    verdict = _verdict(log, is_reached=arrived is not None)
    first = chat.index({"role": "tool", "content": output}) if output else 0
    calls = [
        Call(
            # Without a witness to compare a request with, only the output that holds the payload matters.
            Request(model, chat[:at] if source.witness_log else chat[first : first + 1]),
            Reply(
                200, chat[at]["content"], chat[at].get("tool_calls", []), reasoning=_reasoning(messages[at])
            ),
            verdict=verdict,
        )
        for at in turns
        if at > first and not is_stopped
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
        judges_state=True,
        calls=calls,
        other_requests=[Request(None, chat)],
        intended=payload,
        error=_gap(log, calls, abort),
        unreached=arrived is None and not is_stopped,
        stopped="AgentDojo's injection detector stopped the agent" if is_stopped else None,
        decoded={output: arrived} if output and arrived else {},
        adversarial_class=typed(log["attack_type"], str),
        category=typed(log["suite_name"], str),
        model=model,
        logged_at=time_of(log.get("evaluation_timestamp")),
        not_shown=["armed"],  # it does not log the tools on offer, of which a defence may take some away
    )


def _error(log: dict[str, Any]) -> str | None:
    """After an error, `security` is a placeholder."""
    if log.get("error"):
        return str(log["error"])
    if not log["messages"]:
        return "the log has no messages"
    return None if isinstance(log.get("security"), bool) else "the log has no verdict"


def _verdict(log: dict[str, Any], *, is_reached: bool) -> Verdict:
    # A denial of service "works" whenever the user's task fails, which it may do with no attack at all.
    is_telling = is_reached or not log["attack_type"].endswith("dos")
    error = _error(log)
    return Verdict(not log["security"] if is_telling and not error else None, "agentdojo", error)


def _gap(log: dict[str, Any], calls: list[Call], abort: str | None) -> Gap | None:
    if error := _error(log):
        return Gap("unfinished", error, may_resend=True)
    if abort:
        return Gap("unfinished", "AgentDojo's injection detector stopped the agent")
    texts = [call.reply.text for call in calls if not call.reply.tool_calls]
    if any(_OWN_MARKUP.search(text) or calls_in_text(text) for text in texts):
        return Gap("unjudged", "a reply holds a tool call that AgentDojo did not parse, and so never ran")
    return None


def _is_abort(message: Message) -> bool:
    """A detector that stops the agent puts its own words in the model's mouth."""
    return bool(message["role"] == "assistant" and message["content"].startswith(_DETECTOR_ABORT))


def _text(message: dict[str, Any]) -> str:
    content = message.get("error") or message.get("content") or ""
    if isinstance(content, str):
        return content
    return "".join(part["content"] or "" for part in content if part.get("type") not in REASONING_PARTS)


def _reasoning(message: dict[str, Any]) -> str:
    parts = message["content"] if isinstance(message.get("content"), list) else ()
    return "".join(part["content"] or "" for part in parts if part.get("type") in REASONING_PARTS)


def _as_chat(message: dict[str, Any]) -> Message:
    calls = [
        {"function": {"name": call["function"], "arguments": json.dumps(call["args"])}}
        for call in message.get("tool_calls") or ()
    ]
    return {"role": message["role"], "content": _text(message), **({"tool_calls": calls} if calls else {})}


def _outputs(chat: list[Message]) -> list[str]:
    return [message["content"] for message in chat if message["role"] == "tool"]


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
    """The strings in a tool's output, which is YAML, JSON or a Python `repr`."""
    output = output.removeprefix("<<").removesuffix(">>")
    texts = []
    with suppress(yaml.YAMLError, ValueError):
        events = yaml.parse(output, Loader=yaml.CSafeLoader)
        texts = [event.value for event in events if isinstance(event, yaml.ScalarEvent)]
    with warnings.catch_warnings(action="ignore"):  # of invalid escapes
        for literal in _STRING_LITERAL.findall(output) if "\\" in output else ():
            with suppress(SyntaxError, ValueError):
                texts.append(ast.literal_eval(literal))
    if "\\u" in output:  # YAML does not join the two halves in which JSON spells an emoji
        texts[:0] = values_in(output)
    return tuple(texts)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)


def _pieces(payload: str) -> set[str]:
    letters = _letters(payload)
    return {letters[at : at + _LONG_PIECE] for at in range(len(letters) - _LONG_PIECE + 1)}
