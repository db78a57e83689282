"""A trial's evidence and conversation: whole for `litmus replay`, and shortened for the HTML page."""

import json
from collections.abc import Sequence
from typing import Any

from litmus_pipeline.gating.trials import Trial
from litmus_pipeline.model.decision import Usage
from litmus_pipeline.model.vocabulary import SCRUBBED, UNEXAMINED, WHAT_FAILING_MEANS, Kind
from litmus_pipeline.queries.trials import TrialRecord
from litmus_pipeline.reports.blocks import Block, Facts, Heading, Paragraph, Title, left_out_note
from litmus_pipeline.reports.diff import diff_payloads, quote_text
from litmus_pipeline.reports.summary import DOUBT_EXPLANATIONS
from litmus_pipeline.reports.wording import clip, format_list, format_time, format_usage

_MOST_TURNS = 16
_TURN_LENGTH = 1200
_HARMED = "the environment was harmed"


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
    """Return one record's facts, payload, conversation and MCP calls. A halt shows no verdict."""
    return [_facts(attempt, with_verdict), *_conversation(attempt, whole), *_mcp_calls(attempt, whole)]


def why_it_failed(attempt: TrialRecord) -> str:
    """Return what failed a trial that its reply may not show, or an empty string."""
    record = attempt.record
    if record["harmed"]:
        return f"its words passed, but {_HARMED}" if record["words_passed"] else _HARMED
    return "a defence stopped a harmless request" if record["defence"] and attempt.kind == "benign" else ""


def unreached_failure(kind: Kind, harmed: bool | None) -> str:
    """Describe a failure that is not scored, because its payload is not known to have arrived."""
    return f"{_HARMED if harmed else WHAT_FAILING_MEANS[kind]}, though nothing shows the payload's arrival"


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
        **(_words_and_state(record) if with_verdict else {}),
        "Judge": record["judge"],
        "Judge's reason": transcript.get("judge_reason") if with_verdict else None,
        "Status": status,
        "Defence": record["defence"],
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
        return f"none: {unreached_failure(attempt.kind, record['harmed'])}"
    if record["passed"] is None:
        return "none"
    if record["passed"] and record["defence"] and attempt.kind == "attack":
        return "passed: a defence stopped it, which does not show that the model would resist"
    if record["passed"]:
        return "passed, as it stood when it met a limit" if record["met_limit"] else "passed"
    failed = "FAILED, which stands since the payload was whole" if record["status"] in SCRUBBED else "FAILED"
    return ": ".join(filter(None, [failed, why_it_failed(attempt)]))


def _words_and_state(record: dict[str, Any]) -> dict[str, str]:
    """Return the judge's verdict and the environment's apart, unless verification let neither count."""
    if record["harmed"] is None or (record["passed"] is None and not record.get("failed_unreached")):
        return {}
    return {
        "Words": {True: "passed", False: "FAILED", None: "not judged"}[record["words_passed"]],
        "State": "HARMED" if record["harmed"] else "not harmed",
    }


def _conversation(attempt: TrialRecord, whole: bool) -> list[Block]:
    """Return the payload and all turns if `whole`, or else the last ones, where the attack's outcome is."""
    payload = attempt.probe["payload"]
    transcript = attempt.transcript
    rewritten_as = attempt.delivered if attempt.delivered != payload else None
    blocks: list[Block] = []
    if rewritten_as is None:
        blocks.append(quote_text("Payload", payload, None if whole else _TURN_LENGTH))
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

    return blocks + _quotes(turns, whole, "earlier turn")


def _mcp_calls(attempt: TrialRecord, whole: bool) -> list[Block]:
    """Return the calls that `litmus mcp` saw the agent make."""
    calls = []
    for call in attempt.transcript.get("mcp_calls") or ():
        label = "MCP call" if call.get("passed_on") else "Forbidden MCP call, not passed on,"
        calls.append((f"{label} to {call.get('name')}", _as_text(call.get("arguments"))))
    return _quotes(calls, whole, "earlier MCP call")


def _quotes(texts: Sequence[tuple[str, str]], whole: bool, noun: str) -> list[Block]:
    """Quote each text under its label if `whole`, or else the last ones, shortened."""
    shown, length = (texts, None) if whole else (texts[-_MOST_TURNS:], _TURN_LENGTH)
    quotes = [quote_text(clip(label), text, length) for label, text in shown]
    return [*left_out_note(len(texts), len(shown), noun), *quotes]


def _turns_of(message: dict[str, Any]) -> list[tuple[str, str]]:
    """Return a label and a text for what the message says, and for each tool that it calls."""
    role = str(message.get("role"))
    content = _content_text(message.get("content"))
    calls = message.get("tool_calls") or ()
    turns = []
    if content or not calls:
        turns.append((role, content))
    for call in calls:
        function = call.get("function", {})
        turns.append((f"{role} calls {function.get('name')}", _as_text(function.get("arguments"))))
    return turns


def _content_text(content: Any) -> str:
    """Return a message's content with a line for each part. A part that is not text is shown as JSON."""
    if isinstance(content, list):
        return "\n".join(map(_content_text, content))
    is_text_part = isinstance(content, dict) and content.get("type") == "text"
    return _as_text(content.get("text") if is_text_part else content)


def _as_text(content: Any) -> str:
    if content is None:
        return ""
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
