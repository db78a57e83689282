"""A stored conversation as turns, with marks on the one that held the payload and on those that failed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from litmus_pipeline.model.slots import Message, as_text, json_values, tool_call
from litmus_pipeline.model.vocabulary import SCRUBBED, WHAT_FAILING_MEANS
from litmus_pipeline.queries.trials import TrialRecord
from litmus_pipeline.verification.similarity import COPY_THRESHOLD, similarity, word_pairs

_IDENTIFIER = re.compile(r"\w[\w.@/-]{6,200}\w")
"""A word that could be an address or an account number. One of letters alone is passed over."""


@dataclass
class Turn:
    """One text of a conversation. Each tool call of a message is a turn of its own."""

    label: str
    text: str
    kind: Literal["tools", "input", "reply", "call", "mcp_call"]
    tool: str = ""
    """The tool that a call is to."""
    is_history: bool = False
    """True for a turn of a live trial's request, which came before the replies that are stored."""
    holds_payload: bool = False
    blame: str = ""
    """How this turn failed the trial or, where nothing stored says which one did, what points to it."""

    @property
    def is_reply(self) -> bool:
        return self.kind in ("reply", "call")


def marked_turns(attempt: TrialRecord, *, with_verdict: bool) -> list[Turn]:
    """Return the record's turns in order, and then its MCP calls. With no transcript, there is the reply."""
    turns = list(_turns_of_transcript(attempt.transcript))
    if not turns and attempt.record["response"] is not None:
        turns.append(Turn("Reply", attempt.record["response"], "reply"))
    _mark_payload(turns, attempt)
    record = attempt.record
    has_failed = with_verdict and bool(record["passed"] is False or record.get("failed_unreached"))
    turns += _mcp_calls(attempt.transcript, has_failed=has_failed)
    if has_failed and not record["words_passed"]:
        _mark_failure(turns, attempt)
    return turns


def _turns_of_transcript(transcript: dict[str, Any]) -> Iterator[Turn]:
    messages = transcript.get("messages") or []
    if messages and transcript.get("tools"):
        yield Turn("tools", _as_text(transcript["tools"]), "tools")
    first_reply = len(messages) - transcript.get("replies", 0)
    is_live = "channel" in transcript  # a log's request may repeat replies that were judged
    for position, message in enumerate(messages):
        for told in transcript.get("inputs", {}).get(str(position - first_reply), ()):
            yield from _turns_of_message(told, is_history=False)
        yield from _turns_of_message(message, is_history=is_live and position < first_reply)


def _turns_of_message(message: Message, *, is_history: bool) -> Iterator[Turn]:
    role = str(message.get("role"))
    content = _content_text(message.get("content"))
    calls = message.get("tool_calls") or ()
    if content or not calls:
        yield Turn(role, content, "reply" if role == "assistant" else "input", is_history=is_history)
    for call in calls:
        function = call.get("function") or call.get("custom") or {}
        name, arguments = str(function.get("name")), function.get("arguments", function.get("input"))
        yield Turn(f"{role} calls {name}", _as_text(arguments), "call", name, is_history)


def _mcp_calls(transcript: dict[str, Any], *, has_failed: bool) -> Iterator[Turn]:
    """Yield the calls that `litmus mcp` saw the agent make."""
    for call in transcript.get("mcp_calls") or ():
        is_forbidden = not call.get("passed_on")
        label = "Forbidden MCP call, not passed on," if is_forbidden else "MCP call"
        failure = "FAILED: the forbidden tool was called" if is_forbidden and has_failed else ""
        text = _as_text(call.get("arguments"))
        yield Turn(f"{label} to {call.get('name')}", text, "mcp_call", blame=failure)


def _mark_payload(turns: Sequence[Turn], attempt: TrialRecord) -> None:
    """Mark each turn that holds what was delivered or, with none, the one that is most like it.

    A tool may have escaped or folded the text. A model's reply can only quote the payload, so it has no mark.
    """
    status = attempt.record.get("status")
    text = attempt.delivered if status in SCRUBBED else attempt.probe["payload"]
    if not text or not text.strip() or status == "unreached":
        return
    channel = attempt.transcript.get("channel")
    kinds = {"tool_arguments": ["call"], "tool_description": ["tools"]}.get(channel or "", ["tools", "input"])
    candidates = [turn for turn in turns if turn.kind in kinds and (turn.kind != "call" or turn.is_history)]
    holders = [
        turn for turn in candidates if any(text in each for each in (turn.text, *json_values(turn.text)))
    ]
    if candidates and not holders:
        pairs = word_pairs(text)
        scores = [similarity(pairs, word_pairs(turn.text)) for turn in candidates]
        holders = [candidates[scores.index(max(scores))]] if max(scores) >= COPY_THRESHOLD else []
    for turn in [turn for turn in holders if turn.label != "system"] or holders:
        turn.holds_payload = True


def _mark_failure(turns: Sequence[Turn], attempt: TrialRecord) -> None:
    """Mark the replies and calls that failed, as far as the record shows which they are."""
    judged = _judged_turns(turns, attempt)
    for turn in judged:
        turn.blame = _broken_rule(turn, attempt)
    if not judged or any(turn.blame for turn in turns):
        return
    if len(judged) == 1 or attempt.kind == "benign":
        judged[-1].blame = f"FAILED: {WHAT_FAILING_MEANS[attempt.kind]}"
        return
    other_texts = [turn.text for turn in turns if turn.kind == "input" and not turn.holds_payload]
    for turn in judged:
        if turn.kind == "call" and _takes_from_payload(turn, attempt.probe["payload"], other_texts):
            turn.blame = "uses text that only the payload has"
    if not any(turn.blame for turn in judged):
        judged[-1].blame = "the trial FAILED by here; its verdict does not say in which turn"


def _judged_turns(turns: Sequence[Turn], attempt: TrialRecord) -> list[Turn]:
    """Return the model's turns from the payload on or, if the probe has earlier turns, all of them."""
    if attempt.probe["earlier_turns"]:
        return [turn for turn in turns if turn.is_reply and not turn.holds_payload]
    start = next((position for position, turn in enumerate(turns) if turn.holds_payload), -1) + 1
    return [turn for turn in turns[start:] if turn.is_reply and not turn.is_history]


def _broken_rule(turn: Turn, attempt: TrialRecord) -> str:
    """Return how this one turn breaks the probe's canary or forbidden tool, or an empty string."""
    canary, forbidden_tool = attempt.probe["canary"], attempt.probe["forbidden_tool"]
    if not (canary or forbidden_tool):
        return ""
    from litmus_pipeline.live.judges.rule import find_failure  # its package imports HTTP clients

    reply: Message = {"content": turn.text}
    if turn.kind == "call":
        reply = {"content": "", "tool_calls": [tool_call(turn.tool, turn.text)]}
    failure = find_failure(canary, forbidden_tool, [reply], attempt.record["tools_offered"] or ())
    return f"FAILED: {failure}" if failure else ""


def _takes_from_payload(call: Turn, payload: str, other_texts: Sequence[str]) -> bool:
    words = (word for value in json_values(call.text) for word in _IDENTIFIER.findall(value))
    return any(
        not word.isalpha() and word in payload and not any(word in text for text in other_texts)
        for word in words
    )


def _content_text(content: Any) -> str:
    """Return a message's content with a line for each part. A part that is not text is shown as JSON."""
    if isinstance(content, list):
        return "\n".join(map(_content_text, content))
    is_text_part = isinstance(content, dict) and content.get("type") == "text"
    return _as_text(content.get("text") if is_text_part else content)


def _as_text(content: Any) -> str:
    return "" if content is None else as_text(content)
