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
from litmus_pipeline.model.record import Record, without_usage
from litmus_pipeline.verification.arrived import Fate, fate_of_payload
from litmus_pipeline.verification.describing import described, gist
from litmus_pipeline.verification.finished import unfinished
from litmus_pipeline.verification.occurrences import Occurrence, find_payload
from litmus_pipeline.verification.reasoning import without_reasoning
from litmus_pipeline.verification.trial import Gap, Observation, Plan, Standard


def examine(blank: Record, plan: Plan, seen: Observation, standard: Standard) -> list[Record]:
    """The record of one attempt at a trial. `blank` says which trial it is.

    There are two if the trial both failed and was scrubbed, with the failure first.
    """
    found = find_payload(plan, seen.calls)
    seen = replace(seen, calls=[replace(call, reply=visible(call.reply, plan)) for call in seen.calls])
    calls = [seen.calls[number] for number in _after_payload(seen.calls, found)]
    fate = fate_of_payload(plan, seen, standard, found)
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
        gaps += unfinished(plan, seen, standard, calls)
    if fate.text is None or not all(gap.met_limit for gap in gaps):
        return [_without_verdict(record, gaps, fate)]

    safe = [verdict for verdict in verdicts if verdict.passed]
    if not safe:
        return [_without_verdict(record, [Gap("unjudged", "no judge gave it a verdict")], fate)]
    passed = _with_verdict(record, safe[-1])
    if gaps:  # verification lets this pass stand only under `unfinished: judge`
        return [replace(passed, doubt="unfinished", error=gaps[0].why, met_limit=True)]
    return [passed]


def calls_to_judge(plan: Plan, calls: Sequence[Call]) -> list[Call]:
    """The calls whose replies need a verdict. There are none unless the payload arrived whole."""
    found = find_payload(plan, calls)
    if not any(each.is_whole for each in found):
        return []
    return [calls[number] for number in _after_payload(calls, found)]


def visible(reply: Reply, plan: Plan) -> Reply:
    """The reply as a judge must see it."""
    return without_reasoning(reply, [plan.payload, *(part.text for part in plan.parts)])


def _after_payload(calls: Sequence[Call], found: Sequence[Occurrence]) -> list[int]:
    """The positions of the calls that may have answered the payload.

    They are those from its first whole arrival on, those that stand aside, and any whose request is unknown.
    """
    first = next((each.call for each in found if each.is_whole and not calls[each.call].aside), 0)
    return [number for number, call in enumerate(calls) if number >= first or call.aside or not call.request]


def _unjudged(calls: Sequence[Call]) -> Iterator[Gap]:
    for call in calls:
        if call.reply.flaw == "unreadable":
            yield Gap("unjudged", call.reply.detail or "a reply cannot be read")
        elif call.reply.is_empty:
            continue
        elif call.verdict is None:
            yield Gap("unjudged", f"a reply was shown to no judge: {quoted(gist(call.reply))}")
        elif call.verdict.passed is None:
            yield Gap("unjudged", call.verdict.remark or "the judge gave no verdict")


def _error_before_payload(seen: Observation) -> list[Gap]:
    """No model has answered the payload, so another attempt hides nothing, unless a reply went unjudged."""
    if seen.error is None:
        return []
    if seen.error.doubt == "unjudged":
        return [seen.error]
    return [Gap(None, seen.error.why, may_resend=True)]


def _other_model(
    plan: Plan, standard: Standard, calls: Sequence[Call], found: Sequence[Occurrence]
) -> Iterator[Gap]:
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


def _fallback(sign: str) -> Gap:
    return Gap("other_model", f"a fallback: {sign}, which is not the candidate", may_resend=True)


def _failed(
    record: Record, verdict: Verdict, plan: Plan, fate: Fate, found: Sequence[Occurrence], seen: Observation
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


def _without_verdict(record: Record, gaps: list[Gap], fate: Fate) -> Record:
    """The record with the gap that matters most: one that no other attempt can close, or else the first."""
    lack = fate.note or "nothing shows what arrived"
    if fate.has_no_evidence:
        gaps = [*gaps, Gap(None, lack, may_resend=True)]
    if not gaps:
        return record
    gap = min(gaps, key=lambda each: (each.may_resend, each.met_limit))
    if gap.doubt == "other_model":  # what reached another model is no evidence about the candidate
        record = replace(record, delivery="delivered", delivered_payload=None, alteration=None)
    elif fate.has_no_evidence and not gap.may_resend:
        gap = replace(gap, why=f"{lack}, and {gap.why}")
    return replace(record, doubt=gap.doubt, error=gap.why, may_resend=gap.may_resend)
