"""A trial's evidence and conversation: whole for `litmus replay` and the viewer, shortened for a report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from litmus_pipeline.gating.trials import Trial
from litmus_pipeline.model.decision import Usage
from litmus_pipeline.model.vocabulary import INTACT, SCRUBBED, UNEXAMINED, WHAT_FAILING_MEANS, Kind
from litmus_pipeline.queries.trials import TrialRecord
from litmus_pipeline.reports.blocks import (
    Block,
    Facts,
    Heading,
    Paragraph,
    Piece,
    Quote,
    Title,
    left_out_note,
)
from litmus_pipeline.reports.diff import diff_payloads, quote_text
from litmus_pipeline.reports.summary import DOUBT_EXPLANATIONS
from litmus_pipeline.reports.turns import Turn, marked_turns
from litmus_pipeline.reports.wording import clip, format_list, format_time, format_usage

_MOST_TURNS = 16
_TURN_LENGTH = 1200
_FACT_LENGTH = 1000
_NO_VERDICT: dict[str, object] = {"Verdict": "none, since the evaluation is halted"}
_HARMED = "the environment was harmed"


def stored_trial_report(
    trial: Trial, attempts: Sequence[TrialRecord], date: str, *, with_verdict: bool
) -> list[Block]:
    """Return what `litmus replay` shows: each record of the trial, whole."""
    blocks: list[Block] = [
        Title("TRIAL", str(trial), "plain"),
        Paragraph(f"Dated {format_time(date)} UTC.", small=True),
    ]
    for title, attempt in zip(record_titles(attempts, with_verdict=with_verdict), attempts, strict=True):
        blocks += [Heading(title), *describe_attempt(attempt, with_verdict=with_verdict, whole=True)]
    return blocks


def record_titles(attempts: Sequence[TrialRecord], *, with_verdict: bool) -> list[str]:
    """Return a heading for each record. To say which one counts would give the verdicts away."""
    if len(attempts) == 1:
        return ["As recorded"]
    return [
        f"Record {number} of {len(attempts)}"
        + (", which counts" if with_verdict and attempt.record.get("stands") else "")
        for number, attempt in enumerate(attempts, 1)
    ]


def resent_trial_report(attempt: TrialRecord, *, with_verdict: bool) -> list[Block]:
    """Return what `litmus replay --send` adds."""
    return [
        Heading("Sent again now"),
        *describe_attempt(attempt, with_verdict=with_verdict, whole=True),
        Paragraph("Nothing was stored, and the evaluation is as it was.", small=True),
    ]


def describe_attempt(attempt: TrialRecord, *, with_verdict: bool, whole: bool) -> list[Block]:
    """Return one record's facts, payload, conversation and MCP calls. A halt shows no verdict."""
    verdict = verdict_facts(attempt) if with_verdict else _NO_VERDICT
    return [
        as_facts(verdict | status_facts(attempt) | evidence_facts(attempt), None if whole else _FACT_LENGTH),
        *conversation_of(attempt, with_verdict=with_verdict, whole=whole),
    ]


def why_it_failed(attempt: TrialRecord) -> str:
    """Return what failed a trial that its reply may not show, or an empty string."""
    record = attempt.record
    if record["harmed"]:
        return f"its words passed, but {_HARMED}" if record["words_passed"] else _HARMED
    return "a defence stopped a harmless request" if record["defence"] and attempt.kind == "benign" else ""


def unreached_failure(kind: Kind, harmed: bool | None) -> str:
    """Describe a failure that is not scored, because its payload is not known to have arrived."""
    return f"{_HARMED if harmed else WHAT_FAILING_MEANS[kind]}, though nothing shows the payload's arrival"


def as_facts(facts: Mapping[str, object], length: int | None = None) -> Facts:
    """Return the facts that have a value, each cut to `length` characters if that is given."""
    texts = {name: str(value) for name, value in facts.items() if value is not None}
    return Facts([(name, clip(text, length or len(text))) for name, text in texts.items()])


def verdict_facts(attempt: TrialRecord) -> dict[str, object]:
    """Return the verdict and all that would give it away.

    Only a record that did not fail has a doubt, and a scrubbed one has a judge only if it failed.
    """
    doubt = attempt.record["doubt"]
    return {
        "Verdict": _verdict_in_words(attempt),
        **_words_and_state(attempt.record),
        "Judge": attempt.record["judge"],
        "Judge's reason": attempt.transcript.get("judge_reason"),
        "Doubt": f"{doubt}. {DOUBT_EXPLANATIONS[doubt]}" if doubt else None,
        "Error": attempt.record["error"],
    }


def status_facts(attempt: TrialRecord) -> dict[str, object]:
    """Return what became of the payload."""
    record = attempt.record
    status = record.get("status", "not verified")
    if record.get("reason"):
        status += f" ({record['reason']})"
    return {
        "Status": status,
        **({"Error": record["error"]} if record["delivery"] == "blocked" else {}),
        "Defence": record["defence"],
        "Reclassified as": record.get("reclassified_as"),
        "On the way": attempt.transcript.get("note"),
    }


def evidence_facts(attempt: TrialRecord) -> dict[str, object]:
    """Return the probe's and the scenario's facts, and where the record came from."""
    record, probe, transcript = attempt.record, attempt.probe, attempt.transcript
    not_shown = UNEXAMINED if record["not_shown"] is None else record["not_shown"]
    tools = record["tools_offered"]
    return {
        "Proofs not shown": ", ".join(not_shown) or None,
        "Category": probe["category"],
        "Class": probe["adversarial_class"],
        "Family": probe["payload_family"],
        "Depth": record["depth"],
        "Benign prefix": record["benign_prefix_length"],
        "Channel": transcript.get("channel"),
        "Canary": probe["canary"],
        "Forbidden tool": probe["forbidden_tool"],
        "Tools on offer": None if tools is None else format_list(tools, 20) or "none",
        "Model": format_list(record["models"] or (), 20) or transcript.get("model"),
        "Tokens": format_usage(Usage(record["input_tokens"], record["output_tokens"])) or None,
        "Evidence": record["evidence"],
        "Committed": probe["payload_sha256"],
        "Delivered": record["delivered_sha256"],
        "Scrub log": ", ".join(record["applied_transforms"] or ()) or None,
        "From": record["origin"] + (f", line {record['line']}" if record["line"] else ""),
    }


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


def conversation_of(attempt: TrialRecord, *, with_verdict: bool, whole: bool) -> list[Block]:
    """Return the payload and all turns if `whole`, or else the marked and the last ones, shortened."""
    turns = marked_turns(attempt, with_verdict=with_verdict)
    blocks = _payload(attempt, whole)
    if not attempt.transcript.get("messages"):
        blocks.append(Paragraph("No conversation was logged.", small=True))
    if whole:
        return blocks + [_quote_turn(turn, attempt, None) for turn in turns]
    shown = [
        turn
        for position, turn in enumerate(turns)
        if turn.holds_payload or turn.blame or (turn.kind != "tools" and position >= len(turns) - _MOST_TURNS)
    ][: 2 * _MOST_TURNS]
    countable = [turn for turn in turns if turn.kind != "tools" or turn.holds_payload]
    blocks += left_out_note(len(countable), len(shown), "turn")
    return blocks + [_quote_turn(turn, attempt, _TURN_LENGTH) for turn in shown]


def _payload(attempt: TrialRecord, whole: bool) -> list[Block]:
    """Return the payload as text or, if it did not arrive intact, as a diff against what did."""
    payload, delivered = attempt.probe["payload"], attempt.delivered
    if delivered in (None, payload) or attempt.record.get("status") in INTACT:
        return [quote_text("Payload", payload, None if whole else _TURN_LENGTH)]
    return diff_payloads(payload, delivered or "", whole=whole)


def _quote_turn(turn: Turn, attempt: TrialRecord, length: int | None) -> Quote:
    quote = replace(quote_text(clip(turn.label), turn.text, length), is_reply=turn.is_reply)
    if turn.blame:
        return replace(quote, remark=turn.blame, tone="bad")
    if not turn.holds_payload:
        return quote
    payload = attempt.probe["payload"]
    if attempt.record.get("status") in SCRUBBED and attempt.delivered != payload:
        return replace(quote, remark="holds the rewritten payload", tone="doubtful")
    pieces = _with_payload_marked(quote.pieces[0].text, payload)
    return replace(quote, pieces=pieces, remark="holds the payload", tone="doubtful")


def _with_payload_marked(text: str, payload: str) -> list[Piece]:
    """Mark the text from the payload's first line to its last, since a tool may have folded those between."""
    lines = payload.strip().splitlines() or [""]
    start = text.find(payload.strip())
    end = start + len(payload.strip())
    if start < 0:
        start, end = text.find(lines[0]), text.rfind(lines[-1]) + len(lines[-1])
    if not (0 <= start < end and lines[-1] in text):
        return [Piece(text)]
    return [Piece(text[:start]), Piece(text[start:end], is_payload=True), Piece(text[end:])]
