"""What a record says of a trial's calls, apart from its verdict."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from litmus_pipeline.model.calls import Call, Reply
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.record import Record
from litmus_pipeline.model.slots import call_of
from litmus_pipeline.model.vocabulary import Proof, weakest
from litmus_pipeline.verification.arrived import Fate
from litmus_pipeline.verification.transforms import collapse_whitespace
from litmus_pipeline.verification.trial import Observation, Standard


def described(
    blank: Record, seen: Observation, standard: Standard, calls: Sequence[Call], fate: Fate
) -> Record:
    """The record with the payload's fate, a transcript and counts. `calls` start at the payload."""
    conversation = [call for call in calls if not call.aside]
    answered = [call for call in conversation if not call.reply.flaw] or conversation
    own = [call.reply for call in answered if standard.is_candidate(call.request)]
    said = [call.reply for call in calls if not call.reply.is_empty]
    shown = fate.call or next(iter(calls), None)
    requests = [call.request for call in seen.calls if call.request and not call.aside]

    not_shown: list[Proof] = []
    if any(reply.model is None and not reply.flaw for reply in own):
        not_shown.append("candidate")
    if any(reply.ending is None and not reply.flaw for reply in own):
        not_shown.append("finished")
    offered = {name for request in requests for name in request.callable_tools}

    return replace(
        blank,
        delivery=fate.delivery,
        delivered_payload=fate.text,
        alteration=fate.alteration,
        evidence=weakest(call.evidence for call in answered) or blank.evidence,
        response=blank.response or "\n".join(reply.text for reply in said if reply.text) or None,
        transcript=blank.transcript or _transcript(shown, said, seen, fate),
        replies_sha256=digest_of(sorted({gist(reply) for reply in said})),
        not_shown=not_shown,
        models=sorted({name for call in answered if (name := _who_answered(call))}),
        tools_offered=sorted(offered) if any(request.tools is not None for request in requests) else None,
        input_tokens=_total(call.reply.input_tokens for call in seen.calls),
        output_tokens=_total(call.reply.output_tokens for call in seen.calls),
    )


def _transcript(shown: Call | None, said: Sequence[Reply], seen: Observation, fate: Fate) -> str:
    request = shown.request if shown else None
    replies = [reply.message() for reply in said]
    if seen.returned.strip() and not any(seen.returned.strip() in reply.text for reply in said):
        replies.append({"role": "assistant", "content": seen.returned})
    answered = [call for call in seen.calls if call.receipt and call.reply.status]
    transcript = {
        "messages": [*(request.messages if request else ()), *replies],
        "tools": request and request.tools,
        "replies": len(replies),
        "model": request and request.model,
        "note": fate.note,
        "calls": [
            {"request": call.receipt, "model": call.request and call.request.model} for call in answered
        ],
    }
    return json.dumps({key: value for key, value in transcript.items() if value or value == 0})


def _who_answered(call: Call) -> str | None:
    if call.reply.flaw:
        return None
    return call.reply.model or (call.request.model if call.request else None)


def gist(reply: Reply) -> str:
    """A reply's words and tool calls as one line."""
    calls = ["{}({})".format(*call_of(each)) for each in reply.tool_calls]
    return collapse_whitespace(" ".join([reply.text, *calls]))


def _total(counts: Iterator[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
