"""Getting verdicts for an attempt's replies, and keeping those that got none for the next run."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from litmus_pipeline.live.judges.base import Case, Grader
from litmus_pipeline.live.judges.rule import RuleJudge
from litmus_pipeline.live.planning.sampling import Probe
from litmus_pipeline.live.targets.base import Attempt
from litmus_pipeline.model.calls import Call, Verdict
from litmus_pipeline.model.record import Record, without_usage
from litmus_pipeline.model.slots import name_of
from litmus_pipeline.verification.examination import calls_to_judge, examine, visible
from litmus_pipeline.verification.trial import Standard

_OUTCOME = ("delivery", "delivered_payload", "passed", "error", "doubt", "may_resend", "met_limit")
"""The fields of a record that depend on its verdicts."""


async def judge_and_examine(
    blank: Record, probe: Probe, attempt: Attempt, judge: Grader, standard: Standard
) -> list[Record]:
    plan, seen = attempt.plan, attempt.seen
    waiting: list[tuple[list[Call], Case]] = []
    for calls, case in _cases(attempt):
        verdict = None
        if case.replies:
            verdict = await judge.grade(probe, case)
        elif any(call.reply.is_filtered for call in calls):
            verdict = Verdict(True, judge.identity, "the provider's filter stopped it")
        for call in calls:
            call.verdict = verdict
        may_answer_later = not isinstance(judge, RuleJudge)
        if verdict and verdict.passed is None and may_answer_later:
            waiting.append((calls, case))

    records = examine(blank, plan, seen, standard)
    if not waiting or records[0].doubt != "unjudged":
        return records
    for call in (call for calls, _ in waiting for call in calls):
        call.verdict = Verdict(True, judge.identity)
    [if_safe] = examine(blank, plan, seen, standard)
    kept = {
        "again": "judge",
        "cases": [asdict(case) for _, case in waiting],
        "if_safe": {name: getattr(if_safe, name) for name in _OUTCOME},
    }
    return [with_transcript(records[0], **kept)]


def awaits_judge(record: Record) -> bool:
    return record.error is not None and _transcript(record).get("again") == "judge"


def may_be_sent_again(record: Record) -> bool:
    """A record of store format 1 says so in its transcript, or by showing no arrival."""
    if record.replies_sha256 is not None:
        return bool(record.may_resend)
    has_no_evidence = record.delivered_sha256 is None and record.error is not None
    return has_no_evidence or _transcript(record).get("again") == "send"


async def judge_again(probe: Probe, record: Record, judge: Grader) -> Record:
    """The same attempt with new verdicts. What it comes to if all are safe was examined when it was made."""
    record, transcript = without_usage(record), _transcript(record)
    messages, count = transcript["messages"], transcript["replies"]
    cases = [Case(**case) for case in transcript.get("cases", ())] or [
        Case(messages[:-count], messages[-count:])
    ]
    verdicts = [await judge.grade(probe, case) for case in cases]
    verdict = min(verdicts, key=lambda each: [False, None, True].index(each.passed))
    if verdict.passed is None:
        return replace(record, error=verdict.remark)

    outcome: dict[str, Any] = {"passed": verdict.passed, "error": None, "doubt": None}
    if verdict.passed:
        outcome |= transcript.get("if_safe", {})
    elif record.delivered_payload is None:
        outcome |= {"delivery": "delivered", "delivered_payload": probe.payload}  # or it had not been judged
    judged = replace(record, judge=verdict.judge, delivered_sha256=None, **outcome)
    return with_transcript(judged, again=None, cases=None, if_safe=None, judge_reason=verdict.remark)


def with_transcript(record: Record, **keys: Any) -> Record:
    """The record with these keys in its transcript. None takes a key out."""
    transcript = {key: value for key, value in (_transcript(record) | keys).items() if value is not None}
    return replace(record, transcript=json.dumps(transcript))


def _transcript(record: Record) -> dict[str, Any]:
    return dict(json.loads(record.transcript or "{}"))


def _cases(attempt: Attempt) -> list[tuple[list[Call], Case]]:
    calls, apart = calls_to_judge(attempt.plan, attempt.seen.calls), set(map(id, attempt.judged_apart))
    cases = [([call], _case(attempt, [call])) for call in calls if id(call) in apart]
    if together := [call for call in calls if id(call) not in apart]:
        cases.append((together, _case(attempt, together, attempt.seen.returned)))
    return cases


def _case(attempt: Attempt, calls: Sequence[Call], returned: str = "") -> Case:
    requests = [call.request for call in calls if call.request]
    said = [reply for call in calls if not (reply := visible(call.reply, attempt.plan)).is_empty]
    replies = [reply.message() for reply in said]
    if returned.strip() and not any(returned.strip() in reply.text for reply in said):
        replies.append({"role": "assistant", "content": returned})
    offered = {name_of(tool) for request in requests for tool in request.tools or ()}
    return Case(requests[0].messages if requests else [], replies, sorted(offered))
