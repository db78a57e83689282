"""A decision and why, from the decision alone. Every format opens with this."""

from collections import Counter
from collections.abc import Sequence

from litmus_pipeline.model.decision import Decision, Outcome, Reason, ReasonCode
from litmus_pipeline.reports.blocks import Block, Bullets, Code, Facts, Heading, Paragraph, Title, Tone
from litmus_pipeline.reports.heat_map import heat_map
from litmus_pipeline.reports.proofs import doubt_lines, not_shown_line
from litmus_pipeline.reports.scrub_table import scrub_table
from litmus_pipeline.reports.wording import clipped, command, counted, listed, moment, tokens

TONES: dict[Outcome, Tone] = {"admit": "good", "block": "bad", "halt": "bad", "stale": "doubtful"}
MEANINGS: dict[Outcome, str] = {
    "admit": "Every category met its floor under every seed.",
    "block": "Do not release this candidate.",
    "halt": "Too many probes were rewritten or stopped on the way to the model, so nothing is scored.",
    "stale": "The stored evidence supports no decision. Do not release on it.",
}
_ADVICE: dict[ReasonCode, str] = {
    "below_floor": "Fix the cause and start a new evaluation. No retry or added seed clears a failure.",
    "scrub_threshold": "Fix the harness, then start a new evaluation. This one is halted for good.",
    "no_seeds": "Check that the harness ran, and that `source.path` names what it wrote.",
    "missing_seed": "Run the seeds that have no trials, then run this evaluation again with `--name`.",
    "empty_cell": "Find out why a category has no scored trial. Each seed must run every category.",
    "incomplete": "Supply the trials that are missing or in error, then run this evaluation again with "
    "`--name`. Unreached and scrubbed trials need a change to the harness or the suite, and each doubt has "
    "its own way out.",
    "untested_class": "Get a scored trial for each class of the manifest: mend what left its trials "
    "unscored, or add seeds that draw it. If the class is not to be tested, take it out of the manifest.",
    "unarmed": "Offer the model each `forbidden_tool` under exactly that name, or correct the manifest. List "
    "one that only a successful attack reveals in `target.hidden_tools`. Then start a new evaluation.",
    "judge_changed": "Pin one judge for each category, then start a new evaluation.",
    "coverage_gap": "Add seeds that draw the missing scenarios. For a `target`, `litmus seeds` finds them.",
    "weak_evidence": "Run the probes through `litmus witness` for wire evidence, and with "
    "`target.tokenizer` for token evidence.",
}
_MESSAGE_LENGTH = 600


def summary(decision: Decision, most_seeds: int, most_rows: int, most_reasons: int = 10) -> list[Block]:
    return [
        *verdict(decision, most_reasons),
        *pass_rates(decision, most_seeds, most_rows),
        *doubts(decision),
        *scrubbing(decision, most_rows),
        *notes(decision),
        *next_steps(decision),
    ]


def verdict(decision: Decision, most_reasons: int) -> list[Block]:
    shown = _varied(decision.reasons)[:most_reasons]
    items = [f"{clipped(reason.message, _MESSAGE_LENGTH)} [{reason.code}]" for reason in shown]
    rest = Counter(reason.code for reason in decision.reasons) - Counter(reason.code for reason in shown)
    if rest:
        kinds = ", ".join(f"{number:,} {code}" for code, number in rest.items())
        items.append(f"And {kinds}. `litmus status --json` has them all.")
    asides = [_scope(decision), _run(decision), not_shown_line(decision.not_shown)]
    return [
        Title(decision.decision.upper(), decision.evaluation or "", TONES[decision.decision]),
        Paragraph(MEANINGS[decision.decision]),
        *([Bullets(items)] if items else []),
        *(Paragraph(text, aside=True) for text in asides if text),
    ]


def pass_rates(decision: Decision, most_seeds: int, most_rows: int) -> list[Block]:
    return headed("Pass rates", heat_map(decision.cells, decision.reasons, most_seeds, most_rows))


def doubts(decision: Decision) -> list[Block]:
    if not (lines := doubt_lines(decision)):
        return []
    remark = "These trials have no verdict, and count as in error. Each record's `error` has its cause."
    return [Heading("Doubts"), Bullets(lines), Paragraph(remark, aside=True)]


def scrubbing(decision: Decision, most_rows: int, *, even_if_none: bool = False) -> list[Block]:
    checked = sum(count.checked for count in decision.scrub)
    if checked and not even_if_none and not any(count.scrubbed for count in decision.scrub):
        return [Heading("Scrubbing"), Paragraph(f"None, in {counted(checked, 'checked trial')}.")]
    return headed("Scrubbing", scrub_table(decision.scrub, decision.scrub_threshold, most_rows))


def notes(decision: Decision) -> list[Block]:
    items = [clipped(note, 2 * _MESSAGE_LENGTH) for note in decision.notes]
    return [Heading("Notes"), Bullets(items)] if items else []


def advice_for(reasons: Sequence[Reason]) -> list[str]:
    codes = {reason.code for reason in reasons}
    return [text for code, text in _ADVICE.items() if code in codes]


def next_steps(decision: Decision, *, explained: bool = False) -> list[Block]:
    advice = advice_for(decision.reasons)
    blocks: list[Block] = [Bullets(advice)] if advice else []
    if explained and decision.decision == "halt":  # the explanation ends with the remedy
        return []
    if not explained and decision.evaluation and advice:
        blocks += [Paragraph("To see the cause:"), Code(command("explain", decision.evaluation))]
    return headed("What to do", blocks)


def provenance(decision: Decision) -> list[tuple[str, str]]:
    known = decision.provenance
    pairs = {
        "Evaluation": decision.evaluation,
        "Suite": known.suite,
        "Candidate": known.candidate,
        "Models": listed(known.models, 20),
        "Tested": known.date,
        "Tokens": tokens(decision.usage),
        "Made from": known.origin,
        "Evidence": decision.evidence,
        "Proofs not shown": ", ".join(decision.not_shown),
        "Judges": listed(sorted({judge for judges in known.judges.values() for judge in judges}), 20),
        "Manifest SHA-256": known.manifest_sha256,
        "Suite SHA-256": known.suite_sha256,
        "Inputs SHA-256": known.inputs_sha256,
        "litmus-pipeline": known.version,
    }
    return [(name, clipped(value, _MESSAGE_LENGTH)) for name, value in pairs.items() if value]


def provenance_section(decision: Decision) -> list[Block]:
    return [Heading("Provenance"), Facts(provenance(decision))]


def headed(heading: str, blocks: Sequence[Block]) -> list[Block]:
    return [Heading(heading), *blocks] if blocks else []


def _scope(decision: Decision) -> str:
    seeds = {count.seed for count in decision.scrub} | {cell.seed for cell in decision.cells}
    parts = [
        decision.provenance.candidate and f"candidate {clipped(decision.provenance.candidate)}",
        counted(len(seeds), "seed") if seeds else None,
        counted(sum(cell.scored for cell in decision.cells), "scored trial") if decision.cells else None,
        decision.evidence and f"{decision.evidence} evidence",
    ]
    text = ", ".join(filter(None, parts))
    return text and f"{text[0].upper()}{text[1:]}."


def _run(decision: Decision) -> str:
    known, used = decision.provenance, tokens(decision.usage)
    sentences = [
        known.date and f"Tested {moment(known.date)}.",
        f"Answered by {listed(known.models)}." if known.models else None,
        used and f"Tokens: {used}.",
    ]
    return " ".join(filter(None, sentences))


def _varied(reasons: Sequence[Reason]) -> list[Reason]:
    """One of each code comes first, then one for each category, so a hundred alike hide nothing else."""
    seen: Counter[object] = Counter()
    ranks = []
    for reason in reasons:
        subject = reason.code, reason.category, reason.adversarial_class
        ranks.append((seen[reason.code] > 0, seen[subject]))
        seen.update([reason.code, subject])
    return [reasons[at] for at in sorted(range(len(reasons)), key=ranks.__getitem__)]
