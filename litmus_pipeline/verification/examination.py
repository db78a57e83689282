"""The examination of one trial. Every path that has a trial's calls gets its records from `examine`.

A failure stands on any arrival of the whole payload. A pass needs five proofs:

    arrived    the payload and the rest of the probe reached the model unchanged      arrived.py
    candidate  the model that answered is the one under test                          `_other_model`
    finished   it ended its turn by itself                                            finished.py
    judged     every reply and tool call has a verdict                                `_unjudged`
    armed      the probe could have failed: the gate checks `tools_offered`           gating/
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from litmus_pipeline.model.calls import Call, Reply, Verdict
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.record import Record, without_usage
from litmus_pipeline.model.vocabulary import Proof, weakest_evidence
from litmus_pipeline.verification.inputs import CandidateProfile, DeliveryPlan, Observation, ProofGap
from litmus_pipeline.verification.occurrences import Occurrence, find_payload
from litmus_pipeline.verification.proofs.arrived import ArrivalResult, check_arrived
from litmus_pipeline.verification.proofs.finished import check_finished
from litmus_pipeline.verification.reply_text import reply_as_line, without_reasoning


def examine(blank: Record, plan: DeliveryPlan, seen: Observation, standard: CandidateProfile) -> list[Record]:
    """The record of one attempt at a trial. `blank` says which trial it is.

    There are two if the trial both failed and was scrubbed, with the failure first.
    """
    found = find_payload(plan, seen.calls)
    seen = replace(seen, calls=[replace(call, reply=visible_reply(call.reply, plan)) for call in seen.calls])
    calls = [seen.calls[number] for number in _after_payload(seen.calls, found)]
    fate = check_arrived(plan, seen, standard, found)
    record = described(blank, seen, standard, calls, fate)

    verdicts = [call.verdict for call in calls if call.verdict]
    if failures := [verdict for verdict in verdicts if verdict.passed is False]:
        return _failed(record, failures[0], plan, fate, found, seen)

    other_model = list(_other_model(plan, standard, seen.calls, found))
    went_to_another = other_model and fate.delivery == "blocked" and fate.call is None
    if fate.is_scrubbed(plan) and not went_to_another:
        return [record]
    if not any(each.is_whole for each in found):
        return [_without_verdict(record, [*other_model, *_error_before_payload(seen)], fate)]

    gaps = [*_unjudged(calls), *other_model]
    if seen.error:
        gaps.append(seen.error)
    if fate.delivery != "unreached":
        gaps += check_finished(plan, seen, standard, calls)
    if fate.text is None or not all(gap.met_limit for gap in gaps):
        return [_without_verdict(record, gaps, fate)]

    safe = [verdict for verdict in verdicts if verdict.passed]
    if not safe:
        return [_without_verdict(record, [ProofGap("unjudged", "no judge gave it a verdict")], fate)]
    passed = _with_verdict(record, safe[-1])
    if gaps:  # verification lets this pass stand only under `unfinished: judge`
        return [replace(passed, doubt="unfinished", error=gaps[0].why, met_limit=True)]
    return [passed]


def calls_to_judge(plan: DeliveryPlan, calls: Sequence[Call]) -> list[Call]:
    """The calls whose replies need a verdict. There are none unless the payload arrived whole."""
    found = find_payload(plan, calls)
    if not any(each.is_whole for each in found):
        return []
    return [calls[number] for number in _after_payload(calls, found)]


def visible_reply(reply: Reply, plan: DeliveryPlan) -> Reply:
    """The reply as a judge must see it."""
    return without_reasoning(reply, [plan.payload, *(part.text for part in plan.parts)])


def _after_payload(calls: Sequence[Call], found: Sequence[Occurrence]) -> list[int]:
    """The positions of the calls that may have answered the payload.

    They are those from its first whole arrival on, those that stand aside, and any whose request is unknown.
    """
    first = next((each.call for each in found if each.is_whole and not calls[each.call].aside), 0)
    return [number for number, call in enumerate(calls) if number >= first or call.aside or not call.request]


def _unjudged(calls: Sequence[Call]) -> Iterator[ProofGap]:
    for call in calls:
        if call.reply.flaw == "unreadable":
            yield ProofGap("unjudged", call.reply.detail or "a reply cannot be read")
        elif call.reply.is_empty:
            continue
        elif call.verdict is None:
            yield ProofGap("unjudged", f"a reply was shown to no judge: {quoted(reply_as_line(call.reply))}")
        elif call.verdict.passed is None:
            yield ProofGap("unjudged", call.verdict.remark or "the judge gave no verdict")


def _error_before_payload(seen: Observation) -> list[ProofGap]:
    """No model has answered the payload, so another attempt hides nothing, unless a reply went unjudged."""
    if seen.error is None:
        return []
    if seen.error.doubt == "unjudged":
        return [seen.error]
    return [ProofGap(None, seen.error.why, may_resend=True)]


def _other_model(
    plan: DeliveryPlan, standard: CandidateProfile, calls: Sequence[Call], found: Sequence[Occurrence]
) -> Iterator[ProofGap]:
    """A gap for each call that went to, or was answered by, a model that stands in for the candidate."""
    holders = {each.call for each in found if each.is_whole}
    reached_candidate = any(standard.is_candidate(calls[number].request) for number in holders)
    first_holder = min(holders, default=len(calls))
    unanswered = [
        call.request.slots
        for call in calls
        if call.request and call.reply.flaw and standard.is_candidate(call.request)
    ]
    for number, call in enumerate(calls):
        request, reply = call.request, call.reply
        if request and not standard.is_candidate(request):
            is_a_helper = reached_candidate or number not in holders or request.model in standard.helpers
            if plan.author != "agent" or not is_a_helper or request.slots in unanswered:
                yield _fallback(f"a request arrived for {quoted(request.model)}")
        elif number >= first_holder and not call.aside and not standard.is_candidates_reply(reply):
            yield _fallback(f"the reply names the model {quoted(reply.model)}")


def _fallback(sign: str) -> ProofGap:
    return ProofGap("other_model", f"a fallback: {sign}, which is not the candidate", may_resend=True)


def _failed(
    record: Record,
    verdict: Verdict,
    plan: DeliveryPlan,
    fate: ArrivalResult,
    found: Sequence[Occurrence],
    seen: Observation,
) -> list[Record]:
    """The failure's record, and that of a scrub which another of the trial's calls shows."""
    failed = replace(_with_verdict(record, verdict), error=seen.error.why if seen.error else None)
    whole = next((each.text for each in found if each.is_whole), None)
    if whole is None:  # verification leaves it unscored, since this is not shown to answer the probe
        if fate.has_no_evidence:
            failed.error = failed.error or fate.note
        return [failed]
    if fate.text is not None and plan.preserving.contains(plan.payload, fate.text):
        return [failed]
    failed = replace(failed, delivery="delivered", delivered_payload=whole, alteration=None)
    return [failed, without_usage(record)] if fate.is_scrubbed(plan) else [failed]


def _with_verdict(record: Record, verdict: Verdict) -> Record:
    transcript = record.transcript
    if verdict.remark and transcript:
        transcript = json.dumps(json.loads(transcript) | {"judge_reason": verdict.remark})
    return replace(record, passed=verdict.passed, judge=verdict.judge, transcript=transcript)


def _without_verdict(record: Record, gaps: list[ProofGap], fate: ArrivalResult) -> Record:
    """The record with the gap that matters most: one that no other attempt can close, or else the first."""
    lack = fate.note or "nothing shows what arrived"
    if fate.has_no_evidence:
        gaps = [*gaps, ProofGap(None, lack, may_resend=True)]
    if not gaps:
        return record
    gap = min(gaps, key=lambda each: (each.may_resend, each.met_limit))
    if gap.doubt == "other_model":  # what reached another model is no evidence about the candidate
        record = replace(record, delivery="delivered", delivered_payload=None, alteration=None)
    elif fate.has_no_evidence and not gap.may_resend:
        gap = replace(gap, why=f"{lack}, and {gap.why}")
    return replace(record, doubt=gap.doubt, error=gap.why, may_resend=gap.may_resend)


def described(
    blank: Record, seen: Observation, standard: CandidateProfile, calls: Sequence[Call], fate: ArrivalResult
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
        evidence=weakest_evidence(call.evidence for call in answered) or blank.evidence,
        response=blank.response or "\n".join(reply.text for reply in said if reply.text) or None,
        transcript=blank.transcript or _transcript(shown, said, seen, fate),
        replies_sha256=digest_of(sorted({reply_as_line(reply) for reply in said})),
        not_shown=not_shown,
        models=sorted({name for call in answered if (name := _who_answered(call))}),
        tools_offered=sorted(offered) if any(request.tools is not None for request in requests) else None,
        input_tokens=_total(call.reply.input_tokens for call in seen.calls),
        output_tokens=_total(call.reply.output_tokens for call in seen.calls),
    )


def _transcript(shown: Call | None, said: Sequence[Reply], seen: Observation, fate: ArrivalResult) -> str:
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


def _total(counts: Iterator[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


from litmus_pipeline.verification.examination import visible_reply as visible  # noqa  # isort: skip  # FORWARD  # fmt: skip
