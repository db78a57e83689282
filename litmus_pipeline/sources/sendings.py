"""From a trial's calls to its records: where the payload went, and whether the verdict can stand."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from litmus_pipeline.model.record import Record
from litmus_pipeline.model.words import Evidence
from litmus_pipeline.sources.likeness import Originals
from litmus_pipeline.sources.logged import Call, LoggedTrial
from litmus_pipeline.witness.replies import Reply
from litmus_pipeline.witness.slots import Slot


@dataclass
class Sending:
    """A call that carried the payload, or should have."""

    sent: str | None
    """The payload's slot as the tool logged it."""
    reply: Reply
    arrived: list[str] = field(default_factory=list)
    """What the evidence shows in that slot. Where it is ambiguous, all that it might have been."""
    evidence: Evidence = "log"
    doubt: str | None = None
    """Why the evidence cannot support a pass."""
    cached: bool = False


def carriers(slots: Iterable[Slot]) -> list[str]:
    """The texts that can carry a payload. A system prompt or an earlier reply that quotes it does not."""
    return [slot.text for slot in slots if slot.role in ("user", "tool_result")]


def sendings_of(calls: Sequence[Call], payload: str) -> list[Sending]:
    """One for each call that has a copy of the payload, whole or rewritten, or that the log hides.

    If none of those was answered, the payload was replaced, and the first call that was shows by what.
    """
    found = [(None, True) if call.slots is None else slot_in(call.slots, payload) for call in calls]
    chosen = {at for at, (_, is_copy) in enumerate(found) if is_copy}
    answered = [at for at, call in enumerate(calls) if not call.reply.flaw]
    if calls and chosen.isdisjoint(answered):
        chosen |= set(answered[:1]) or (set() if chosen else {0})
    return [_sending(calls[at], found[at][0]) for at in sorted(chosen)]


def slot_in(slots: Iterable[Slot], payload: str) -> tuple[str, bool]:
    """The text that stands where the payload should, and whether it is a copy of it."""
    texts = carriers(slots) or [""]
    if whole := [text for text in texts if payload in text]:
        return min(whole, key=len), True
    original = Originals([payload])
    nearness = {text: original.nearest(text) for text in reversed(texts)}
    text = max(nearness, key=lambda text: (bool(nearness[text][1]), nearness[text][0]))
    return text, bool(nearness[text][1])


def _sending(call: Call, text: str | None) -> Sending:
    if call.cached:
        return Sending(text, call.reply, doubt="the reply came from the tool's cache", cached=True)
    if text is None:
        return Sending(None, call.reply, doubt="the log does not show what was sent")
    return Sending(text, call.reply, [text])


def judged_record(trial: LoggedTrial) -> Record:
    """The trial's record with its reply. Tools score filtered, empty and failed replies, mostly as safe."""
    record = trial.record
    if not trial.calls:
        return record
    replies, last = [call.reply for call in trial.calls], trial.calls[-1].reply
    filtered = next((reply.detail for reply in replies if reply.flaw == "reply_filtered"), None)
    fault = last.detail if last.flaw else "the reply is empty" if last.is_empty else filtered
    return replace(
        record,
        passed=record.passed if any(map(is_answer, replies)) else None,
        error=fault or record.error,
        response=record.response or (None if last.flaw else last.text),
        transcript=record.transcript or _transcript(trial.calls[-1]),
    )


def is_answer(reply: Reply) -> bool:
    return not (reply.flaw or reply.is_empty)


def _transcript(call: Call) -> str | None:
    roles = {"system": "system", "user": "user", "assistant": "assistant", "tool_result": "tool"}
    messages = [{"role": roles[role], "content": text} for role, text in call.slots or () if role in roles]
    replies = [call.reply.message()] if is_answer(call.reply) else []
    return json.dumps({"messages": [*messages, *replies], "replies": len(replies)}) if messages else None


def records_of(record: Record, sendings: Sequence[Sending], payload: str) -> list[Record]:
    """One record for each fate that the payload met, so that the rule for retries picks the worst."""
    answered = [sending for sending in sendings if not sending.reply.flaw] or sendings
    doubt = next((sending.doubt for sending in answered if sending.doubt), None)
    if not sendings and record.delivery == "delivered":
        doubt = "the log shows no call to the model"
    unproven = replace(record, error=record.error or doubt, delivered_payload=None)
    records: dict[str | None, Record] = {}
    for sending in sendings:
        if sending.reply.flaw == "prompt_filtered":
            records[None] = replace(unproven, delivery="blocked", evidence=sending.evidence)
            continue
        for text in sending.arrived:
            decoded = (record.delivered_payload if text == sending.sent else None) or text
            # Only a rewrite, or a failure that the witness may have seen, outlasts a doubt.
            may_have_failed = record.passed is False and sending.evidence == "wire"
            if not sending.doubt or may_have_failed or payload not in decoded:
                records[text] = replace(unproven, delivered_payload=decoded, evidence=sending.evidence)
    return list(records.values()) or [unproven]
