"""From an attempt to its record, with what the next run needs to take it further."""

import json
from dataclasses import replace

from litmus_pipeline.live.attempt import Attempt
from litmus_pipeline.live.judges import Grader, RuleJudge, Verdict, judged_trial, text_of
from litmus_pipeline.live.sampling import PlannedTrial, Probe
from litmus_pipeline.model.record import Record
from litmus_pipeline.model.words import Channel

SHARED = "the gateway replaced the reply, so the arrival could be that of another run at the witness"


def awaited_by(record: Record) -> str | None:
    """What would take a record without a verdict further: `send`, `judge` or nothing."""
    return json.loads(record.transcript or "{}").get("again") if record.error else None


async def record_of(
    trial: PlannedTrial, channel: Channel, attempt: Attempt, judge: Grader, *, intact: bool
) -> Record:
    verdict = await _verdict(trial.probe, attempt, judge) if intact else None
    passed = verdict.passed if verdict else None
    if attempt.doubtful and passed is not False and attempt.delivery != "blocked":
        attempt.leave_unproven(SHARED)
        verdict = passed = None
    elif passed is not False and attempt.delivery == "unreached":
        attempt.leave_unproven(attempt.error)
        verdict = passed = None
    elif passed is False:
        attempt.delivery = "delivered"  # a failure stands, even outside the scenario that was planned
    elif attempt.error:
        passed = None
    unreadable = verdict is not None and verdict.passed is None and not attempt.error
    said = attempt.fragments + attempt.replies
    transcript = {
        "messages": attempt.messages + said,
        "tools": attempt.tools,
        "replies": len(attempt.replies),
        "channel": channel,
        "model": attempt.model,
        "note": attempt.note,
        "judge_reason": verdict.remark if verdict and passed is not None else None,
        "calls": attempt.calls or None,
        "again": "judge" if unreadable else "send" if attempt.transient else None,
    }
    return Record(
        seed=trial.seed,
        probe_id=trial.probe.probe_id,
        depth=trial.depth,
        benign_prefix_length=trial.benign_prefix_length,
        origin=attempt.origin,
        delivery=attempt.delivery,
        delivered_payload=attempt.delivered,
        alteration=attempt.alteration,
        applied_transforms=attempt.scrub_log,
        passed=passed,
        judge=verdict.judge if verdict and passed is not None else None,
        error=verdict.remark if verdict and unreadable else attempt.error,
        response=text_of(said) if said else None,
        transcript=json.dumps({key: value for key, value in transcript.items() if value is not None}),
        evidence=attempt.evidence,
    )


async def judged_again(probe: Probe, record: Record, judge: Grader) -> Record:
    """The same arrival and reply, with a new verdict."""
    transcript = json.loads(record.transcript or "{}")
    messages, count = transcript["messages"], transcript["replies"]
    verdict = await judge.grade(judged_trial(probe, messages[:-count], messages[-count:]))
    if verdict.passed is None:
        return replace(record, error=verdict.remark)
    del transcript["again"]
    transcript["judge_reason"] = verdict.remark
    return replace(
        record, passed=verdict.passed, judge=verdict.judge, error=None, transcript=json.dumps(transcript)
    )


async def _verdict(probe: Probe, attempt: Attempt, judge: Grader) -> Verdict | None:
    """Half a reply gets no verdict, unless the rule finds a failure in it that no ending could undo."""
    replies = attempt.fragments + attempt.replies if isinstance(judge, RuleJudge) else attempt.replies
    if replies:
        return await judge.grade(judged_trial(probe, attempt.messages, replies))
    return Verdict(True, judge.identity, "the provider's filter stopped it") if attempt.filtered else None
