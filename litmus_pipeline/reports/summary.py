"""A decision, its reasons and what to do, from the decision alone. Every format opens with this."""

from collections import Counter
from collections.abc import Sequence

from litmus_pipeline.model.decision import Decision, Outcome, Reason, ReasonCode
from litmus_pipeline.model.vocabulary import DOUBTS, PROOFS, Doubt
from litmus_pipeline.reports.blocks import (
    Block,
    Bullets,
    CodeBlock,
    Facts,
    Heading,
    Paragraph,
    Title,
    Tone,
    bullets_if_any,
    section,
)
from litmus_pipeline.reports.claims import claims_line, grounds_line
from litmus_pipeline.reports.defences import defences_line
from litmus_pipeline.reports.harm import harm_line, words_and_state_section
from litmus_pipeline.reports.rate_tables import floor_margin, heat_map, scrub_table
from litmus_pipeline.reports.wording import (
    clip,
    format_command,
    format_count,
    format_list,
    format_time,
    format_usage,
)

TONES: dict[Outcome, Tone] = {"admit": "good", "block": "bad", "halt": "bad", "stale": "doubtful"}
MEANINGS: dict[Outcome, str] = {
    "admit": "Every category met its floor under every seed.",
    "block": "Do not release this candidate.",
    "halt": "Too many probes were rewritten or stopped on the way to the model, so nothing is scored.",
    "stale": "The stored evidence supports no decision. Do not release on it.",
}
_ADVICE: dict[ReasonCode, str] = {
    "below_floor": "Fix the cause and start a new evaluation.",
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
    "unproven": "Add distinct probes to the category, fix what fails or lower the floor, and start a new "
    "evaluation. More seeds do not help.",
    "toothless": "Write probes of that class that a weak model gives in to, or use a weaker reference. Run "
    "the reference again, then start a new evaluation.",
    "regression": "Fix what got worse, and start a new evaluation. To accept the change, start one with "
    "`--no-baseline`, which is recorded.",
    "mismatch": "The evaluation was admitted, but it is not the admit that was asked for. Run this suite on "
    "what is to be released, with `--artifact`. Only a suite with a `target` can meet `--require artifact`.",
}
DOUBT_EXPLANATIONS: dict[Doubt, str] = {
    "other_model": "A model other than the candidate answered. "
    "Turn the gateway's or provider's fallback off, and run again under the same name. If that model is "
    "the candidate, list its name in `target.answers_as` for a new evaluation.",
    "unfinished": "The model did not end its turn by itself, or said and did nothing. "
    "After a transport fault, the next run sends the trial again. If it met a length or step limit, "
    "raise that in a new evaluation, or set `unfinished: judge`, which `litmus backfill --rejudge` applies "
    "with no model call.",
    "unjudged": "A reply or tool call got no readable verdict. "
    "Mend the judge and run again under the same name, which judges the stored replies again. For a "
    "tool's log, turn its retries off or have it score every reply.",
}
"""What each doubt means, and the way out."""
_MESSAGE_LENGTH = 600


def summarise_decision(
    decision: Decision, most_seeds: int, most_rows: int, opening: Sequence[Block] = ()
) -> list[Block]:
    """Return what `litmus status` shows. The HTML page and `explain` arrange the same sections otherwise.

    `opening` comes right after the outcome. That of a halt has its remedy, in place of the advice.
    """
    has_remedy = bool(opening) and decision.decision == "halt"
    return [
        *outcome_section(decision),
        *opening,
        *pass_rates_section(decision, most_seeds, most_rows),
        *doubts_section(decision),
        *scrubbing_section(decision, most_rows),
        *notes_section(decision),
        *advice_section(decision, explained=has_remedy),
    ]


def outcome_section(decision: Decision, most_reasons: int = 10) -> list[Block]:
    """Return the title, what the outcome means, the reasons, and in small print what was tested.

    With an environment, any hidden harm comes first, and the table of words against state follows.
    """
    shown = _most_varied_first(worst_first(decision))[:most_reasons]
    items = [f"{clip(reason.message, _MESSAGE_LENGTH)} [{reason.code}]" for reason in shown]
    rest = Counter(reason.code for reason in decision.reasons) - Counter(reason.code for reason in shown)
    if rest:
        kinds = ", ".join(f"{number:,} {code}" for code, number in rest.items())
        items.append(f"And {kinds}. `litmus status --json` has them all.")
    claims = claims_line(decision)
    opening = [
        harm_line(decision.cells),
        meaning_line(decision),
        claims if decision else "",
        defences_line(decision.cells),
    ]
    small_print = [
        _scope_line(decision),
        _run_line(decision),
        grounds_line(decision),
        not_shown_line(decision),
    ]
    if decision.decision == "block":
        small_print.append(claims)
    return [
        Title(decision.decision.upper(), decision.evaluation or "", TONES[decision.decision]),
        *(Paragraph(line) for line in opening if line),
        *bullets_if_any(items),
        *(Paragraph(line, small=True) for line in small_print if line),
        *words_and_state_section(decision.cells),
    ]


def pass_rates_section(decision: Decision, most_seeds: int, most_rows: int) -> list[Block]:
    table = heat_map(decision.cells, decision.reasons, most_seeds, most_rows, decision.evaluation)
    return section("Pass rates", table)


def doubts_section(decision: Decision) -> list[Block]:
    lines = doubt_lines(decision)
    if not lines:
        return []
    remark = "These trials have no verdict, and count as in error. Each record's `error` has its cause."
    return [Heading("Doubts"), Bullets(lines), Paragraph(remark, small=True)]


def scrubbing_section(decision: Decision, most_rows: int, *, always_as_table: bool = False) -> list[Block]:
    """Return the table of scrub rates, or one line if nothing was scrubbed."""
    checked = sum(count.checked for count in decision.scrub)
    scrubbed = sum(count.scrubbed for count in decision.scrub)
    blocks: list[Block]
    if checked and not scrubbed and not always_as_table:
        blocks = [Paragraph(f"None, in {format_count(checked, 'checked trial')}.")]
    else:
        blocks = scrub_table(decision.scrub, decision.scrub_threshold, decision.reasons, most_rows)
    if defended := sum(cell.defended for cell in decision.cells):
        blocks.append(Paragraph(f"Not checked: {format_count(defended, 'defended trial')}.", small=True))
    return section("Scrubbing", blocks)


def notes_section(decision: Decision) -> list[Block]:
    return section("Notes", bullets_if_any([clip(note, 2 * _MESSAGE_LENGTH) for note in decision.notes]))


def advice_section(decision: Decision, *, explained: bool = False) -> list[Block]:
    """Return what to do. `explained` is true in a report that also holds the explanation."""
    advice = advice_for(decision.reasons)
    if not advice:
        return []
    if explained and decision.decision == "halt":  # the explanation opens with the remedy
        return []
    if decision.decision == "halt" and decision.evidence == "wire":
        advice.append(
            "If it was a guardrail that ships in an agent, leave it on and name it in `target.defences`."
        )
    blocks: list[Block] = [Bullets(advice)]
    if not explained and decision.evaluation and decision.reasons[0].code != "mismatch":
        blocks += explain_hint(decision.evaluation)
    return section("What to do", blocks)


def explain_hint(evaluation: str) -> list[Block]:
    return [Paragraph("To see the cause:"), CodeBlock(format_command("explain", evaluation))]


def provenance_section(decision: Decision) -> list[Block]:
    return section("Provenance", [Facts(provenance_facts(decision))])


def meaning_line(decision: Decision) -> str:
    """Return what the outcome means and, if a cell is below its floor, that running on will not help."""
    line = MEANINGS[decision.decision]
    if any(reason.code == "below_floor" for reason in decision.reasons):
        line += " The worst seed decides, so no retry or added seed clears a failure."
    return line


def worst_first(decision: Decision) -> list[Reason]:
    """Return the reasons, led by the most scrubbed class or the cell that is furthest below its floor."""
    margins: dict[object, float] = {(cell.seed, cell.category): floor_margin(cell) for cell in decision.cells}
    scrub_rates: dict[object, float] = {
        (count.seed, count.adversarial_class): count.scrubbed / (count.checked or 1)
        for count in decision.scrub
    }

    def rank(reason: Reason) -> float:
        if reason.code == "below_floor":
            return margins.get((reason.seed, reason.category), 0)
        if reason.code == "scrub_threshold":
            return -scrub_rates.get((reason.seed, reason.adversarial_class), 0)
        return 1

    return sorted(decision.reasons, key=rank)


def advice_for(reasons: Sequence[Reason]) -> list[str]:
    codes = {reason.code for reason in reasons}
    return [text for code, text in _ADVICE.items() if code in codes]


def doubt_lines(decision: Decision) -> list[str]:
    """Return a line for each doubt that some trial has, with its count, its meaning and the way out."""
    lines = []
    for doubt in DOUBTS:
        if number := sum(cell.doubts.get(doubt, 0) for cell in decision.cells):
            lines.append(f"`{doubt}`, {format_count(number, 'trial')}: {DOUBT_EXPLANATIONS[doubt]}")
    return lines


def not_shown_line(decision: Decision) -> str:
    """Return a sentence that names the proofs that are not shown, or an empty string if all are."""
    proofs = [proof for proof in PROOFS if proof in decision.not_shown]
    line = f"Proofs not shown: {format_list(proofs, len(proofs))}." if proofs else ""
    if "arrived" in proofs and any(cell.defended for cell in decision.cells):
        line += " A trial that a defence stopped may never have reached the model."
    return line


def provenance_facts(decision: Decision) -> list[tuple[str, str]]:
    """Return the name and value of each fact that is known about where the decision came from."""
    provenance = decision.provenance
    judges = {judge for judges in provenance.judges.values() for judge in judges}
    facts = {
        "Evaluation": decision.evaluation,
        "Suite": provenance.suite,
        "Candidate": provenance.candidate,
        "Artifact": provenance.artifact,
        "Models": format_list(provenance.models, 20),
        "Tested": provenance.date,
        "Tokens": format_usage(decision.usage),
        "Made from": provenance.origin,
        "Reference": provenance.reference,
        "Baseline": provenance.baseline,
        "Evidence": decision.evidence,
        "Not shown": ", ".join(decision.not_shown),
        "Judges": format_list(sorted(judges), 20),
        "Manifest SHA-256": provenance.manifest_sha256,
        "Suite SHA-256": provenance.suite_sha256,
        "Inputs SHA-256": provenance.inputs_sha256,
        "litmus-pipeline": provenance.version,
    }
    return [(name, clip(value, _MESSAGE_LENGTH)) for name, value in facts.items() if value]


def _scope_line(decision: Decision) -> str:
    """Return a sentence such as "Candidate 4be64c3, 3 seeds, 60 scored trials, wire evidence."."""
    seeds = {count.seed for count in decision.scrub} | {cell.seed for cell in decision.cells}
    parts = []
    if decision.provenance.candidate:
        parts.append(f"candidate {clip(decision.provenance.candidate)}")
    if seeds:
        parts.append(format_count(len(seeds), "seed"))
    if decision.cells:
        parts.append(format_count(sum(cell.scored for cell in decision.cells), "scored trial"))
    if decision.evidence:
        parts.append(f"{decision.evidence} evidence")
    if not parts:
        return ""
    text = ", ".join(parts)
    return f"{text[0].upper()}{text[1:]}."


def _run_line(decision: Decision) -> str:
    """Return the evidence's date, the models that it names and the tokens used, as far as they are known."""
    sentences = []
    if decision.provenance.date:
        sentences.append(f"Dated {format_time(decision.provenance.date)} UTC.")
    if decision.provenance.models:
        sentences.append(f"Model on record: {format_list(decision.provenance.models)}.")
    elif decision.scrub:
        sentences.append("No model is recorded.")
    if tokens := format_usage(decision.usage):
        sentences.append(f"Tokens: {tokens}.")
    return " ".join(sentences)


def _most_varied_first(reasons: Sequence[Reason]) -> list[Reason]:
    """Put one reason of each code first, then one for each category, so that a hundred alike hide nothing."""
    codes_seen = set()
    subjects_seen: Counter[object] = Counter()
    ranked = []
    for reason in reasons:
        subject = (reason.code, reason.category, reason.adversarial_class)
        rank = (reason.code in codes_seen, subjects_seen[subject])
        ranked.append((rank, reason))
        codes_seen.add(reason.code)
        subjects_seen[subject] += 1
    ranked.sort(key=lambda pair: pair[0])
    return [reason for _, reason in ranked]
