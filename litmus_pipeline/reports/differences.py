"""A candidate against a baseline: for `litmus compare`, and to explain a regression."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from litmus_pipeline.gating.comparison import DefendedPairs, Difference
from litmus_pipeline.model.text import rate
from litmus_pipeline.queries.comparison import EvaluationComparison
from litmus_pipeline.reports.blocks import (
    Block,
    Bullets,
    CodeBlock,
    Entry,
    Heading,
    Paragraph,
    Table,
    Title,
    bullets_if_any,
    section,
    table_row,
)
from litmus_pipeline.reports.defences import by_a_defence
from litmus_pipeline.reports.wording import clip, format_command, format_count, format_list

_MOST_NEWLY_FAILING = 20


def comparison_report(comparison: EvaluationComparison) -> list[Block]:
    """Return what `litmus compare` shows."""
    sides = [f"{side.evaluation} ({side.decision})" for side in (comparison.baseline, comparison.candidate)]
    paired = format_count(sum(difference.trials for difference in comparison.differences), "trial")
    newly_failing = newly_failing_probes(comparison.candidate.evaluation or "", comparison.differences)
    return [
        Title("COMPARING", " with ".join(sides), "plain"),
        Paragraph(f"Scored in both: {paired}. Left out: {comparison.left_out.total():,}."),
        *bullets_if_any([f"{number:,}: {why}" for why, number in comparison.left_out.most_common()]),
        Heading("Pass rates"),
        *differences_table(comparison.differences),
        *section("Probes that newly fail", newly_failing),
    ]


def comparison_json(comparison: EvaluationComparison) -> dict[str, Any]:
    """Return what `litmus compare --json` prints."""
    return {
        "baseline": comparison.baseline.evaluation,
        "candidate": comparison.candidate.evaluation,
        "left_out": dict(comparison.left_out),
        "categories": [
            {name: value for name, value in asdict(difference).items() if value is not None}
            | {
                "finding": difference.finding,
                "newly_failing": [
                    {"trial": str(trial), **trial._asdict()} for trial in difference.newly_failing
                ],
            }
            for difference in comparison.differences
        ],
    }


def differences_table(differences: Sequence[Difference]) -> list[Block]:
    head = ["Category", "Probes", "Baseline", "Candidate", "Change in points", "Worse/better", "p", "Finding"]
    legend = (
        "The change has its 95% interval. Worse/better counts probes, and p is the exact sign test on them, "
        "not corrected for the number of categories."
    )
    defended = [_describe_defended(each.category, each.defended) for each in differences if each.defended]
    if defended:
        legend += " The rates and findings are the whole system's, with its defences."
    table = Table(head, list(map(_difference_row, differences)))
    return [table, Paragraph(legend, small=True), *bullets_if_any(defended)]


def newly_failing_probes(candidate: str, differences: Sequence[Difference]) -> list[Block]:
    """Return a failing trial of each probe that newly fails in the evaluation `candidate`."""
    worsened = [difference for difference in differences if difference.newly_failing]
    if not worsened:
        return [Paragraph("None.")]
    items = [
        f"{clip(difference.category)}: {format_list(difference.newly_failing, _MOST_NEWLY_FAILING)}"
        for difference in worsened
    ]
    command = format_command("replay", candidate, str(worsened[0].newly_failing[0]))
    return [Bullets(items), Paragraph("See one:"), CodeBlock(command)]


def _describe_defended(category: str, pairs: DefendedPairs) -> str:
    text = (
        f"{clip(category)}: a defence stopped {format_count(pairs.baseline, 'trial')} in the baseline and "
        f"{pairs.candidate:,} in the candidate."
    )
    if pairs.changed:
        changed = format_count(pairs.changed + pairs.changed_otherwise, "changed verdict")
        text += f" {pairs.changed:,} of {changed} had a defended side, so the model need not be the cause."
    return text


def _difference_row(difference: Difference) -> list[Entry]:
    change = 100 * (difference.candidate - difference.baseline)
    low, high = difference.interval
    defended = difference.defended
    return table_row(
        clip(difference.category),
        f"{difference.probes:,}",
        rate(difference.baseline) + by_a_defence(defended.baseline_passed if defended else 0),
        rate(difference.candidate) + by_a_defence(defended.candidate_passed if defended else 0),
        f"{change:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})",
        f"{difference.worse}/{difference.better}",
        f"{difference.p:.2g}" if difference.p >= 0.001 else "<0.001",
        _finding(difference),
    )


def _finding(difference: Difference) -> Entry:
    if difference.finding == "worse":
        return Entry("WORSE", "bad")
    return Entry(difference.finding, "good" if difference.finding == "better" else "plain")
