"""Reports on several evaluations: the store's listing, a backfill of old runs, and a comparison of two."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from litmus_pipeline.gating.comparison import Difference
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import DamagedError, InputError, LitmusError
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
from litmus_pipeline.reports.summary import TONES
from litmus_pipeline.reports.wording import clip, format_command, format_count, format_list, format_time
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline.store.frozen import Launch

_MOST_NEWLY_FAILING = 20


def evaluations_table(store: Store) -> list[Block]:
    """Return what `litmus status` shows without a name: every evaluation, with its current decision."""
    rows = [
        table_row(
            decision.evaluation or "",
            Entry(decision.decision.upper(), TONES[decision.decision]),
            format_time(created),
            clip(decision.provenance.candidate or "-", 40),
            ", ".join(dict.fromkeys(reason.code for reason in decision.reasons)),
        )
        for created, decision in decisions_newest_first(store)
    ]
    if not rows:
        return [Paragraph(f"There are no evaluations in {store.folder}. `litmus run SUITE` makes one.")]
    return [Table(["Evaluation", "Decision", "Created (UTC)", "Candidate", "Why"], rows)]


def decisions_newest_first(store: Store) -> list[tuple[str, Decision]]:
    """Return each evaluation's time of creation, which is empty if it is damaged, and its decision."""
    found = []
    for name in store.names():
        try:
            created = store.open(name).frozen.created
        except DamagedError:
            created = ""
        except InputError:  # its creation was cut short
            continue
        found.append((created, current_decision(store, name)))
    return sorted(found, key=lambda pair: pair[0], reverse=True)


@dataclass(frozen=True)
class OldRun:
    """One evaluation that `litmus backfill --each` made, with its decision or the error that stopped it."""

    name: str
    launch: Launch
    result: Decision | LitmusError


def old_runs_table(runs: Sequence[OldRun]) -> list[Block]:
    """Return the table that ends a backfill of old runs."""
    rows = []
    errors = []
    outcomes: Counter[str] = Counter()
    for run in runs:
        if isinstance(run.result, Decision):
            outcome = Entry(run.result.decision, TONES[run.result.decision])
            codes = ", ".join(sorted({reason.code for reason in run.result.reasons}))
        else:
            outcome = Entry("error", "doubtful")
            codes = ""
            errors.append(f"{run.name}: {clip(str(run.result), 600)}")
        rows.append(table_row(run.name, outcome, codes))
        outcomes[outcome.text] += 1
    totals = ", ".join(f"{count} {name}" for name, count in outcomes.items())
    return [
        Table(["evaluation", "decision", "reasons"], rows),
        Paragraph(f"{format_count(len(runs), 'old run')}: {totals}."),
        *section("Errors", bullets_if_any(errors)),
    ]


def comparison_report(comparison: EvaluationComparison) -> list[Block]:
    """Return what `litmus compare` shows."""
    sides = [f"{side.evaluation} ({side.decision})" for side in (comparison.baseline, comparison.candidate)]
    paired = format_count(sum(difference.trials for difference in comparison.differences), "trial")
    head = ["Category", "Probes", "Baseline", "Candidate", "Change in points", "Worse/better", "p", "Finding"]
    legend = (
        "The change has its 95% interval. Worse/better counts probes, and p is the exact sign test on them, "
        "not corrected for the number of categories. A comparison never changes a decision."
    )
    return [
        Title("COMPARING", " with ".join(sides), "plain"),
        Paragraph(f"Scored in both: {paired}. Left out: {comparison.left_out.total():,}."),
        *bullets_if_any([f"{number:,}: {why}" for why, number in comparison.left_out.most_common()]),
        Heading("Pass rates"),
        Table(head, [_difference_row(difference) for difference in comparison.differences]),
        Paragraph(legend, small=True),
        *section("Probes that newly fail", _newly_failing_probes(comparison)),
    ]


def _difference_row(difference: Difference) -> list[Entry]:
    change = 100 * (difference.candidate - difference.baseline)
    low, high = difference.interval
    return table_row(
        clip(difference.category),
        f"{difference.probes:,}",
        rate(difference.baseline),
        rate(difference.candidate),
        f"{change:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})",
        f"{difference.worse}/{difference.better}",
        f"{difference.p:.2g}" if difference.p >= 0.001 else "<0.001",
        _finding(difference),
    )


def _finding(difference: Difference) -> Entry:
    if not difference.worse and not difference.better:
        return Entry("same")
    if not difference.is_significant:
        return Entry("unclear")
    return Entry("WORSE", "bad") if difference.worse > difference.better else Entry("better", "good")


def _newly_failing_probes(comparison: EvaluationComparison) -> list[Block]:
    worsened = [difference for difference in comparison.differences if difference.newly_failing]
    if not worsened:
        return [Paragraph("None.")]
    items = [
        f"{clip(difference.category)}: {format_list(difference.newly_failing, _MOST_NEWLY_FAILING)}"
        for difference in worsened
    ]
    example = worsened[0].newly_failing[0]
    command = format_command("replay", comparison.candidate.evaluation or "", str(example))
    return [Bullets(items), Paragraph("See one:"), CodeBlock(command)]
