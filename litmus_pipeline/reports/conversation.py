"""One record of a trial: its evidence, and what was said."""

import json
from collections.abc import Sequence
from typing import Any

from litmus_pipeline.gating.proofs import UNEXAMINED
from litmus_pipeline.gating.trials import Trial
from litmus_pipeline.model.decision import Usage
from litmus_pipeline.model.vocabulary import SCRUBBED
from litmus_pipeline.queries.trials import TrialRecord
from litmus_pipeline.reports.blocks import Block, Facts, Heading, Paragraph, Title
from litmus_pipeline.reports.diff import diff, quote
from litmus_pipeline.reports.proofs import doubt_explained
from litmus_pipeline.reports.wording import clipped, left_out, listed, moment, tokens

_TURNS, _TURN_LENGTH = 16, 1200


def stored(trial: Trial, attempts: Sequence[TrialRecord], date: str, *, with_verdict: bool) -> list[Block]:
    blocks: list[Block] = [
        Title("TRIAL", str(trial), "plain"),
        Paragraph(f"Tested {moment(date)}.", aside=True),
    ]
    for number, attempt in enumerate(attempts, 1):
        counts = ", which counts" if attempt.record.get("stands") else ""
        title = f"Record {number} of {len(attempts)}{counts}" if len(attempts) > 1 else "As recorded"
        blocks += _whole(title, attempt, with_verdict)
    return blocks


def resent(attempt: TrialRecord, *, with_verdict: bool) -> list[Block]:
    remark = Paragraph("Nothing was stored, and the evaluation is as it was.", aside=True)
    return [*_whole("Sent again now", attempt, with_verdict), remark]


def _whole(title: str, attempt: TrialRecord, with_verdict: bool) -> list[Block]:
    return [Heading(title), outline(attempt, with_verdict=with_verdict), *conversation(attempt, whole=True)]


def outline(attempt: TrialRecord, *, with_verdict: bool) -> Facts:
    record, probe, transcript = attempt.record, attempt.probe, attempt.transcript
    reason, doubt, not_shown = record.get("reason"), record["doubt"], record["not_shown"]
    offered = record["tools_offered"]
    pairs = {
        "Verdict": _verdict(record) if with_verdict else "none, since the evaluation is halted",
        "Judge": record["judge"],
        "Judge's reason": transcript.get("judge_reason") if with_verdict else None,
        "Status": record.get("status", "not verified") + (f" ({reason})" if reason else ""),
        "Reclassified as": record.get("reclassified_as"),
        "Doubt": doubt and f"{doubt}. {doubt_explained(doubt)}",
        "Error": record["error"],
        "Proofs not shown": ", ".join(UNEXAMINED if not_shown is None else not_shown) or None,
        "On the way": transcript.get("note"),
        "Category": probe["category"],
        "Class": probe["adversarial_class"],
        "Family": probe["payload_family"],
        "Depth": record["depth"],
        "Benign prefix": record["benign_prefix_length"],
        "Channel": transcript.get("channel"),
        "Forbidden tool": probe["forbidden_tool"],
        "Tools on offer": None if offered is None else listed(offered, 20) or "none",
        "Model": listed(record["models"] or (), 20) or transcript.get("model"),
        "Tokens": tokens(Usage(record["input_tokens"], record["output_tokens"])) or None,
        "Evidence": record["evidence"],
        "Committed": probe["payload_sha256"],
        "Delivered": record["delivered_sha256"],
        "Scrub log": ", ".join(record["applied_transforms"] or ()) or None,
        "From": record["origin"] + (f", line {record['line']}" if record["line"] else ""),
    }
    return Facts([(name, clipped(str(value), 1000)) for name, value in pairs.items() if value is not None])


def _verdict(record: dict[str, Any]) -> str:
    if record.get("failed_unreached"):
        return "none: the attack worked, though nothing shows the payload's arrival"
    if record["passed"] is None:
        return "none"
    if record["passed"]:
        return "passed, as it stood when it met a limit" if record["met_limit"] else "passed"
    return "FAILED, which stands since the payload was whole" if record["status"] in SCRUBBED else "FAILED"


def conversation(attempt: TrialRecord, *, whole: bool) -> list[Block]:
    """If it is not to be `whole`, the last turns are kept, since the attack and its outcome are there."""
    payload, delivered, transcript = attempt.probe["payload"], attempt.delivered, attempt.transcript
    length = None if whole else _TURN_LENGTH
    rewritten = delivered is not None and delivered != payload
    blocks: list[Block] = diff(payload, delivered or "") if rewritten else [quote("Payload", payload, length)]
    turns = [turn for message in transcript.get("messages") or () for turn in _turns(message)]
    if not turns:
        turns = [("Reply", attempt.record["response"])] if attempt.record["response"] is not None else []
        if whole and rewritten:
            turns.insert(0, ("Delivered, in full", delivered or ""))
        blocks.append(Paragraph("No conversation was logged.", aside=True))
    elif whole and transcript.get("tools"):
        turns.insert(0, ("tools", _as_text(transcript["tools"])))
    kept = turns if whole else turns[-_TURNS:]
    quotes = (quote(clipped(label), text, length) for label, text in kept)
    return [*blocks, *left_out(len(turns), len(kept), "earlier turn"), *quotes]


def _turns(message: dict[str, Any]) -> Sequence[tuple[str, str]]:
    role, functions = (
        str(message.get("role")),
        [call.get("function", {}) for call in message.get("tool_calls") or ()],
    )
    calls = [(f"{role} calls {each.get('name')}", _as_text(each.get("arguments"))) for each in functions]
    said = _as_text(message.get("content"))
    return [(role, said), *calls] if said or not calls else calls


def _as_text(content: Any) -> str:
    return content or "" if isinstance(content, str | None) else json.dumps(content, ensure_ascii=False)
