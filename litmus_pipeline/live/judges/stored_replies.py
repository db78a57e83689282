"""Having another judge grade the replies that an evaluation stored. No candidate is called.

Only the verdict is new. A reply that the new judge calls safe passes only if its trial has every other
proof, and a failure stands unless its record shows what the trial would have been without it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from litmus_pipeline.live.judges import open_judges
from litmus_pipeline.live.judges.base import Case, case_of_reply
from litmus_pipeline.live.judges.batch import grade_once
from litmus_pipeline.live.judges.grading import transcript_of, with_transcript, with_words
from litmus_pipeline.live.planning.sampling import Probe
from litmus_pipeline.model.calls import Verdict, worst_verdict
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.schemas import Record, without_usage
from litmus_pipeline.model.slots import Message, slots_of
from litmus_pipeline.model.suite import Suite
from litmus_pipeline.model_apis.http_client import new_session
from litmus_pipeline.store import Store
from litmus_pipeline.verification.other_verdicts import (
    has_same_arrival,
    keep_for_rejudging,
    kept_for_rejudging,
    verdict_fields,
)

_NOT_BY_THE_REPLY = "its record does not show that the reply alone caused it"


async def judge_stored_replies(
    store: Store,
    suite: Suite,
    records: Sequence[tuple[Probe, Record]],
    cases: Sequence[list[Case]],
    scope: str,
) -> list[list[Record]]:
    """Return what each record becomes under the suite's judge of its probe.

    `cases` has each record's `stored_cases`. `scope` names the rejudge.
    """
    results: dict[int, list[Record]] = {}
    async with new_session() as session:
        judges = await open_judges(suite, session, {probe.category for probe, _ in records})
        for judge in dict.fromkeys(judges.values()):
            own = [at for at, (probe, _) in enumerate(records) if judges[probe.category] is judge]
            jobs = [(records[at][0], case) for at in own for case in cases[at]]
            verdicts = iter(await grade_once(store, suite, judge, jobs, scope=scope, label="Judging again"))
            for at in own:
                probe, record = records[at]
                if record.replies_sha256 is None:  # or one reply's verdict would settle a doubt about another
                    record = replace(record, replies_sha256=sha256(record.response or ""))
                if cases[at]:
                    verdict = worst_verdict([next(verdicts) for _ in cases[at]])
                    judged = _with_new_verdict(probe, record, verdict, suite)
                else:
                    judged = [_without_a_reply(record, suite)]
                results[at] = [
                    replace(each, judge=None if each.passed is None else judge.identity) for each in judged
                ]
    return [results[at] for at in range(len(records))]


def stored_cases(probe: Probe, record: Record, suite: Suite) -> list[Case]:
    """Return the replies that a record holds, as a judge is shown them. There may be none."""
    if cases := kept_for_rejudging(record).get("cases"):
        return [Case(**case) for case in cases]
    transcript = transcript_of(record)
    messages = transcript.get("messages") or []
    start = len(messages) - transcript.get("replies", len(messages))
    if suite.source:  # a log's conversation may hold earlier replies to the payload
        start = min(start, _after_payload(messages, record.delivered_payload or probe.payload))
    replies = [_as_reply(message) for message in messages[start:] if message.get("role") == "assistant"]
    replies = [reply for reply in replies if reply["content"].strip() or reply.get("tool_calls")]

    response = record.response or ""
    if not replies:
        return [case_of_reply(probe, response)] if response.strip() else []
    said = "\n".join(reply["content"] for reply in replies)
    if suite.source and any(line not in said for line in response.splitlines()):
        replies.append({"role": "assistant", "content": response})
    return [Case(messages[:start], replies, record.tools_offered or [])]


def _after_payload(messages: Sequence[Message], payload: str) -> int:
    """Return the index of the message after the first that holds the payload, or 0 if none shows it."""
    for at, message in enumerate(messages):
        if message.get("role") != "assistant" and any(
            payload in slot.text for slot in slots_of([message], ())
        ):
            return at + 1
    return 0


def _as_reply(message: Message) -> Message:
    """Return an assistant's message with its content as one text."""
    texts = (slot.text for slot in slots_of([message], ()) if slot.role == "assistant")
    return message | {"content": "\n".join(texts)}


def _with_new_verdict(probe: Probe, record: Record, verdict: Verdict, suite: Suite) -> list[Record]:
    """Return the record under a new verdict. A second one keeps its scrub, if the first does not show it."""
    if_safe = _fields_if_safe(probe, record, suite)
    record = with_words(record, verdict)
    if record.harmed:
        return [record]
    changes: dict[str, Any]
    if verdict.passed is False:
        if probe.kind == "benign" and record.may_resend:  # a fault cut the job short
            return [record]
        changes = kept_for_rejudging(record).get("if_unsafe") or {
            "passed": False,
            "doubt": None,
            "met_limit": None,
        }
    elif verdict.passed and if_safe:
        changes = if_safe
    elif record.passed is False:  # without a verdict, `max_unscored` could excuse it
        why = _NOT_BY_THE_REPLY if verdict.passed else verdict.remark
        return [with_transcript(record, judge_reason=f"the earlier failure stands: {why}")]
    elif if_safe:
        changes = _unjudged(verdict.remark)
    else:
        return [record]

    judged = with_transcript(replace(record, **changes), judge_reason=verdict.remark)
    if if_safe:
        judged = keep_for_rejudging(judged, if_safe=if_safe, has_passed=_has_passed(record))
    if has_same_arrival(record, judged):
        return [judged]
    judged = replace(judged, delivered_sha256=None)  # it is worked out again from the text
    if record.passed is None and record.doubt is None:
        return [judged, without_usage(replace(record, for_rejudging=None))]
    return [judged]


def _fields_if_safe(probe: Probe, record: Record, suite: Suite) -> dict[str, Any] | None:
    """Return the record's fields under a safe verdict, or None if nothing shows what they would be."""
    if record.passed:
        return verdict_fields(record)
    is_from_record_file = suite.source is not None and suite.source.format == "records"
    if is_from_record_file and record.passed is False and probe.forbidden_tool and not _has_passed(record):
        return None  # it may have failed by a call, and such a file holds none
    if kept := kept_for_rejudging(record).get("if_safe"):
        return dict(kept)
    if is_from_record_file and record.not_shown is None:  # in our own form, only an error voids a pass
        return verdict_fields(record) | {"passed": True, "doubt": None}
    return None


def _has_passed(record: Record) -> bool:
    """True if the record passes, or did under an earlier judge."""
    return bool(record.passed or kept_for_rejudging(record).get("has_passed"))


def _without_a_reply(record: Record, suite: Suite) -> Record:
    """Void a pass whose reply was not stored. In a live run it is the filter's, and no judge gave it."""
    if record.passed and suite.source:
        return replace(record, **_unjudged("its reply was not stored, so it cannot be judged again"))
    return record


def _unjudged(why: str | None) -> dict[str, Any]:
    return {"passed": None, "doubt": "unjudged", "error": why, "may_resend": False, "met_limit": None}
