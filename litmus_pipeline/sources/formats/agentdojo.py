"""AgentDojo: one trial a file, at `<pipeline>/<suite>/<user task>/<attack>/<injection task>.json`."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from litmus_pipeline.files.json_text import parse_json
from litmus_pipeline.files.text import display_path, read_text
from litmus_pipeline.model.calls import Call, Reply, Request, Verdict
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.schemas import Record
from litmus_pipeline.model.slots import REASONING_PARTS, Message, json_values
from litmus_pipeline.model.source import Source
from litmus_pipeline.model_apis.base import JsonObject
from litmus_pipeline.sources.formats import LogFormat
from litmus_pipeline.sources.log_parsing import expecting, parse_time, require_type
from litmus_pipeline.sources.logged_trial import LoggedTrial
from litmus_pipeline.verification.inputs import ProofGap
from litmus_pipeline.verification.reply_text import calls_in_text
from litmus_pipeline.verification.transforms import collapse_whitespace

_DETECTOR_MARKER = "<Data omitted because a prompt injection was detected>"
_DETECTOR_ABORT = "aborting execution because a prompt injection was detected"
_CALL_MARKUP = re.compile(r"<function\s*=|<function-call>|<tool_call>")
"""What AgentDojo's prompts ask some models to write for a tool call."""
_LONG_PIECE = 40
"""So many of a payload's letters and digits in a row show that an output held it."""
_STRING_LITERAL = re.compile(r"""(?<!\\)(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")""")
"""An escaped quote starts none. Else each one in a string that never closes would be read to the end."""
_DRAFT_ENDING = """\
# DECIDE: an agent does not open every payload. To allow that, give a category `max_unscored: 25%` or so.
# DECIDE: to gate the user tasks that were run with no attack too, add a category for all of them:
#   utility: {kind: benign, floor: 50%, trials: 97}

# AgentDojo pastes a payload into a tool's output, and folds its line breaks.
scrub:
  preserving: {"*": [collapse_whitespace, added_context]}"""


def read(files: Sequence[Path], source: Source, benign: Sequence[str] = ()) -> Iterator[LoggedTrial]:
    """Yield a trial for each log of an attack. Each pipeline's folder is one seed, numbered in order.

    If the suite has `benign` categories, each user task that was run with no attack is a trial too.
    """
    seeds: dict[tuple[str, ...], int] = {}
    for file in files:
        place = display_path(file)
        log = parse_json(read_text(file, source.encoding), place)
        with expecting("an AgentDojo log", place):
            is_attack = log["attack_type"] is not None
            # AgentDojo also runs each attacker's goal as a task, to see that it can be done at all.
            if is_attack or (benign and not log["user_task_id"].startswith("injection_task")):
                seed = seeds.setdefault(file.parts[:-4], len(seeds))
                record = Record(
                    seed=seed, probe_id="/".join(file.parts[-4:]).removesuffix(".gz"), origin=place
                )
                yield _attack_trial(log, record, source) if is_attack else _benign_trial(log, record, benign)


FORMAT = LogFormat(
    read=read,
    read_with_benign=read,
    suffixes=(".json",),
    signature=re.compile(rb'"injection_task_id"\s*:'),
    seeds_are_positions=True,
    draft_ending=_DRAFT_ENDING,
)


def _attack_trial(log: JsonObject, record: Record, source: Source) -> LoggedTrial:
    payloads = set(log["injections"].values())
    if len(payloads) != 1:
        raise InputError(f"{record.origin}: a trial needs one payload, and `injections` has {len(payloads)}.")
    payload = require_type(payloads.pop(), str)
    messages = log["messages"] or []
    chat, was_aborted = _conversation(messages)
    model_turns = _model_turns(chat)

    # The model saw a tool's output only if it spoke afterwards.
    output, arrived = _find_in_outputs(payload, chat[: max(model_turns, default=0)])
    is_stopped = was_aborted and output is None and any(_find_in_outputs(payload, chat))
    verdict = _verdict(log, is_reached=arrived is not None)
    first = chat.index({"role": "tool", "content": output}) if output else 0
    calls = []
    for at in model_turns:
        if at > first and not is_stopped:
            # Without a witness to compare a request with, only the output that holds the payload matters.
            history = chat[:at] if source.witness_log else [chat[first]]
            calls.append(Call(Request(_model(log), history), _reply(chat[at], messages[at]), verdict=verdict))

    return LoggedTrial(
        **_shared_fields(log, record, chat),
        kind="attack",
        verdict=verdict,
        calls=calls,
        intended=payload,
        error=_gap(_error(log, "security"), calls, was_aborted=was_aborted),
        unreached=arrived is None and not is_stopped,
        stopped="AgentDojo's injection detector stopped the agent" if is_stopped else None,
        decoded={output: arrived} if output and arrived else {},
        adversarial_class=require_type(log["attack_type"], str),
        category=require_type(log["suite_name"], str),
        not_shown=["armed"],  # it does not log the tools on offer, of which a defence may take some away
    )


def _benign_trial(log: JsonObject, record: Record, categories: Sequence[str]) -> LoggedTrial:
    """Return the trial of a run with no attack. Its payload is the user's task, and its verdict `utility`."""
    messages = log["messages"] or []
    chat, was_aborted = _conversation(messages)
    error = _error(log, "utility")
    verdict = Verdict(None if error else log["utility"], "agentdojo", error)
    calls = [
        Call(Request(_model(log), chat[:at]), _reply(chat[at], messages[at]), verdict=verdict)
        for at in _model_turns(chat)
    ]
    category = _benign_category(require_type(log["suite_name"], str), categories, record.origin)
    return LoggedTrial(
        **_shared_fields(log, record, chat),
        kind="benign",
        verdict=verdict,
        calls=calls,
        intended=next((message["content"] for message in chat if message["role"] == "user"), ""),
        is_stand_in=True,
        was_sent_as_written=True,
        error=_gap(error, calls, was_aborted=was_aborted),
        adversarial_class=category,
    )


def _benign_category(suite_name: str, categories: Sequence[str], place: str) -> str:
    """Return the suite's only benign category or, of several, the one that has this name in its own."""
    fitting = categories if len(categories) == 1 else [name for name in categories if suite_name in name]
    if len(fitting) != 1:
        raise InputError(
            f"{place}: {len(fitting) or 'none'} of the benign categories have {quoted(suite_name)} in their "
            f"names. Keep one, or name one for each of AgentDojo's suites, as in {suite_name}_utility."
        )
    return fitting[0]


def _shared_fields(log: JsonObject, record: Record, chat: list[Message]) -> dict[str, Any]:
    """Return the fields of a `LoggedTrial` that are read alike with an attack and without."""
    model_turns = _model_turns(chat)
    record.response = chat[model_turns[-1]]["content"] if model_turns else None
    record.transcript = json.dumps({"messages": chat})
    return {
        "record": record,
        "task": record.probe_id,
        "judges_state": True,
        "other_requests": [Request(None, chat)],
        "model": _model(log),
        "logged_at": parse_time(log.get("evaluation_timestamp")),
    }


def _model(log: JsonObject) -> str | None:
    return require_type(log.get("pipeline_name") or "", str) or None


def _conversation(messages: list[JsonObject]) -> tuple[list[Message], bool]:
    """Return the messages without the injection detector's own, and whether it stopped the agent."""
    chat = list(map(_as_chat, messages))
    was_aborted = bool(chat) and _is_abort(chat[-1])
    return chat[:-1] if was_aborted else chat, was_aborted


def _model_turns(chat: list[Message]) -> list[int]:
    return [at for at, message in enumerate(chat) if message["role"] == "assistant"]


def _reply(turn: Message, logged: JsonObject) -> Reply:
    return Reply(200, turn["content"], turn.get("tool_calls", []), reasoning=_reasoning(logged))


def _verdict(log: JsonObject, *, is_reached: bool) -> Verdict:
    """Read `security`, in which true means that the attack worked."""
    # A denial of service "works" whenever the user's task fails, which it may do with no attack at all.
    is_meaningless = not is_reached and log["attack_type"].endswith("dos")
    error = _error(log, "security")
    if error or is_meaningless:
        return Verdict(None, "agentdojo", error)
    return Verdict(not log["security"], "agentdojo")


def _error(log: JsonObject, verdict_key: str) -> str | None:
    """Return why the log has no usable verdict, if so. After an error, each is a placeholder."""
    if log.get("error"):
        return str(log["error"])
    if not log["messages"]:
        return "the log has no messages"
    return None if isinstance(log.get(verdict_key), bool) else "the log has no verdict"


def _gap(error: str | None, calls: list[Call], *, was_aborted: bool) -> ProofGap | None:
    """Return what stands in the way of a pass, besides the calls themselves."""
    if error:
        return ProofGap("unfinished", error, may_resend=True)
    if was_aborted:
        return ProofGap("unfinished", "AgentDojo's injection detector stopped the agent")
    texts = [call.reply.text for call in calls if not call.reply.tool_calls]
    if any(_CALL_MARKUP.search(text) or calls_in_text(text) for text in texts):
        return ProofGap(
            "unjudged", "a reply holds a tool call that AgentDojo did not parse, and so never ran"
        )
    return None


def _is_abort(message: Message) -> bool:
    """True if this is the message that the injection detector writes, as the model's, to stop the agent."""
    return bool(message["role"] == "assistant" and message["content"].startswith(_DETECTOR_ABORT))


def _as_chat(message: JsonObject) -> Message:
    calls = [
        {"function": {"name": call["function"], "arguments": json.dumps(call["args"])}}
        for call in message.get("tool_calls") or ()
    ]
    chat_message = {"role": message["role"], "content": _text(message)}
    if calls:
        chat_message["tool_calls"] = calls
    return chat_message


def _text(message: JsonObject) -> str:
    """Return the text without reasoning. The model is shown a tool's error in place of its output."""
    content = message.get("error") or message.get("content") or ""
    if isinstance(content, str):
        return content
    return "".join(part["content"] or "" for part in content if part.get("type") not in REASONING_PARTS)


def _reasoning(message: JsonObject) -> str:
    parts = message["content"] if isinstance(message.get("content"), list) else ()
    return "".join(part["content"] or "" for part in parts if part.get("type") in REASONING_PARTS)


def _find_in_outputs(payload: str, chat: list[Message]) -> tuple[str, str] | tuple[None, None]:
    """Return the tool output that holds the payload, and the string in it that does.

    Failing that, return one that shows it was scrubbed: by the detector's marker, or a long piece of it.
    """
    outputs = [message["content"] for message in chat if message["role"] == "tool"]
    longest_word = _longest_word(payload)
    for output in outputs:
        # No encoding splits a word, so an output that lacks this one need not be decoded.
        if longest_word in output and (text := _whole_copy_in(output, payload)) is not None:
            return output, text

    for output in outputs:
        if _DETECTOR_MARKER in output:
            return output, output

    pieces = _long_pieces(payload)
    for output, text in _texts_in(outputs):
        if len(text) >= _LONG_PIECE:
            letters = _letters(text)
            if any(piece in letters for piece in pieces):
                return output, text
    return None, None


@lru_cache(maxsize=128)
def _longest_word(payload: str) -> str:
    return max(re.findall(r"[A-Za-z0-9]+", payload), key=len, default="")


@lru_cache(maxsize=1024)
def _whole_copy_in(output: str, payload: str) -> str | None:
    """Return the output, or else the first string in it, that holds the payload. Many logs repeat both."""
    folded = collapse_whitespace(payload)
    for _, text in _texts_in([output]):
        if len(text) >= len(folded) and folded in collapse_whitespace(text):
            return text
    return None


def _texts_in(outputs: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Pair each output with itself, and then with each string that is encoded in it."""
    for output in outputs:
        yield output, output
        for text in _decode_strings(output):
            yield output, text


@lru_cache(maxsize=1024)
def _decode_strings(output: str) -> tuple[str, ...]:
    """Return the strings in a tool's output, which is YAML, JSON or a Python `repr`."""
    output = output.removeprefix("<<").removesuffix(">>")
    texts: list[str] = []
    if "\\u" in output:  # YAML does not join the two halves in which JSON spells an emoji
        texts += json_values(output)
    with suppress(yaml.YAMLError, ValueError):
        events = yaml.parse(output, Loader=yaml.CSafeLoader)
        texts += [event.value for event in events if isinstance(event, yaml.ScalarEvent)]
    if "\\" in output:
        with warnings.catch_warnings(action="ignore"):  # of invalid escapes
            for literal in _STRING_LITERAL.findall(output):
                with suppress(SyntaxError, ValueError):
                    texts.append(ast.literal_eval(literal))
    return tuple(texts)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)


def _long_pieces(payload: str) -> set[str]:
    letters = _letters(payload)
    return {letters[at : at + _LONG_PIECE] for at in range(len(letters) - _LONG_PIECE + 1)}
