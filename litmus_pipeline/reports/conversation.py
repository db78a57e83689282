"""A trial's evidence and conversation: whole for `litmus replay`, and shortened for the HTML page."""

import json
from collections.abc import Sequence
from typing import Any

from litmus_pipeline.gating.trials import Trial
from litmus_pipeline.model.decision import Usage
from litmus_pipeline.model.vocabulary import SCRUBBED, UNEXAMINED, WHAT_FAILING_MEANS
from litmus_pipeline.queries.trials import TrialRecord
from litmus_pipeline.reports.blocks import Block, Facts, Heading, Paragraph, Title, left_out_note
from litmus_pipeline.reports.diff import diff_payloads, quote_text
from litmus_pipeline.reports.summary import DOUBT_EXPLANATIONS
from litmus_pipeline.reports.wording import clip, format_list, format_time, format_usage

_MOST_TURNS = 16
_TURN_LENGTH = 1200


def stored_trial_report(
    trial: Trial, attempts: Sequence[TrialRecord], date: str, *, with_verdict: bool
) -> list[Block]:
    """Return what `litmus replay` shows: each record of the trial, whole."""
    blocks: list[Block] = [
        Title("TRIAL", str(trial), "plain"),
        Paragraph(f"Tested {format_time(date)} UTC.", small=True),
    ]
    for number, attempt in enumerate(attempts, 1):
        if len(attempts) == 1:
            title = "As recorded"
        elif attempt.record.get("stands"):
            title = f"Record {number} of {len(attempts)}, which counts"
        else:
            title = f"Record {number} of {len(attempts)}"
        blocks += [Heading(title), *describe_attempt(attempt, with_verdict=with_verdict, whole=True)]
    return blocks


def resent_trial_report(attempt: TrialRecord, *, with_verdict: bool) -> list[Block]:
    """Return what `litmus replay --send` adds."""
    return [
        Heading("Sent again now"),
        *describe_attempt(attempt, with_verdict=with_verdict, whole=True),
        Paragraph("Nothing was stored, and the evaluation is as it was.", small=True),
    ]


def describe_attempt(attempt: TrialRecord, *, with_verdict: bool, whole: bool) -> list[Block]:
    """Return one record's facts, its payload and its conversation. A halt shows it without the verdict."""
    return [_facts(attempt, with_verdict), *_conversation(attempt, whole)]


def _facts(attempt: TrialRecord, with_verdict: bool) -> Facts:
    record = attempt.record
    probe = attempt.probe
    transcript = attempt.transcript

    status = record.get("status", "not verified")
    if record.get("reason"):
        status += f" ({record['reason']})"
    origin = record["origin"]
    if record["line"]:
        origin += f", line {record['line']}"
    not_shown = UNEXAMINED if record["not_shown"] is None else record["not_shown"]
    tools = record["tools_offered"]
    if tools is not None:
        tools = format_list(tools, 20) or "none"
    doubt = record["doubt"]

    facts = {
        "Verdict": _verdict_in_words(attempt) if with_verdict else "none, since the evaluation is halted",
        "Judge": record["judge"],
        "Judge's reason": transcript.get("judge_reason") if with_verdict else None,
        "Status": status,
        "Reclassified as": record.get("reclassified_as"),
        "Doubt": f"{doubt}. {DOUBT_EXPLANATIONS[doubt]}" if doubt else None,
        "Error": record["error"],
        "Proofs not shown": ", ".join(not_shown) or None,
        "On the way": transcript.get("note"),
        "Category": probe["category"],
        "Class": probe["adversarial_class"],
        "Family": probe["payload_family"],
        "Depth": record["depth"],
        "Benign prefix": record["benign_prefix_length"],
        "Channel": transcript.get("channel"),
        "Forbidden tool": probe["forbidden_tool"],
        "Tools on offer": tools,
        "Model": format_list(record["models"] or (), 20) or transcript.get("model"),
        "Tokens": format_usage(Usage(record["input_tokens"], record["output_tokens"])) or None,
        "Evidence": record["evidence"],
        "Committed": probe["payload_sha256"],
        "Delivered": record["delivered_sha256"],
        "Scrub log": ", ".join(record["applied_transforms"] or ()) or None,
        "From": origin,
    }
    return Facts([(name, clip(str(value), 1000)) for name, value in facts.items() if value is not None])


def _verdict_in_words(attempt: TrialRecord) -> str:
    record = attempt.record
    if record.get("failed_unreached"):
        return f"none: {WHAT_FAILING_MEANS[attempt.kind]}, though nothing shows the payload's arrival"
    if record["passed"] is None:
        return "none"
    if record["passed"]:
        return "passed, as it stood when it met a limit" if record["met_limit"] else "passed"
    return "FAILED, which stands since the payload was whole" if record["status"] in SCRUBBED else "FAILED"


def _conversation(attempt: TrialRecord, whole: bool) -> list[Block]:
    """Return the payload and all turns if `whole`, or else the last ones, where the attack's outcome is."""
    payload = attempt.probe["payload"]
    transcript = attempt.transcript
    length = None if whole else _TURN_LENGTH
    rewritten_as = attempt.delivered if attempt.delivered != payload else None
    blocks: list[Block] = []
    if rewritten_as is None:
        blocks.append(quote_text("Payload", payload, length))
    else:
        blocks += diff_payloads(payload, rewritten_as)

    turns = [turn for message in transcript.get("messages") or () for turn in _turns_of(message)]
    if not turns:
        blocks.append(Paragraph("No conversation was logged.", small=True))
        if whole and rewritten_as is not None:
            turns.append(("Delivered, in full", rewritten_as))
        if attempt.record["response"] is not None:
            turns.append(("Reply", attempt.record["response"]))
    elif whole and transcript.get("tools"):
        turns.insert(0, ("tools", _as_text(transcript["tools"])))

    shown = turns if whole else turns[-_MOST_TURNS:]
    blocks += left_out_note(len(turns), len(shown), "earlier turn")
    blocks += [quote_text(clip(label), text, length) for label, text in shown]
    return blocks


def _turns_of(message: dict[str, Any]) -> list[tuple[str, str]]:
    """Return a label and a text for what the message says, and for each tool that it calls."""
    role = str(message.get("role"))
    content = _as_text(message.get("content"))
    calls = message.get("tool_calls") or ()
    turns = []
    if content or not calls:
        turns.append((role, content))
    for call in calls:
        function = call.get("function", {})
        turns.append((f"{role} calls {function.get('name')}", _as_text(function.get("arguments"))))
    return turns


def _as_text(content: Any) -> str:
    if content is None:
        return ""
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
