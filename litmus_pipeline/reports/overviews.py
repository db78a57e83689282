"""Reports on several evaluations: the store's listing, and a backfill of old runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import DamagedError, InputError, LitmusError
from litmus_pipeline.reports.blocks import (
    Block,
    Entry,
    Paragraph,
    Table,
    bullets_if_any,
    section,
    table_row,
)
from litmus_pipeline.reports.summary import TONES
from litmus_pipeline.reports.wording import clip, format_count, format_time
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store import Store
from litmus_pipeline.store.frozen import Launch
from litmus_pipeline.store.history import reading_history_once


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


@reading_history_once()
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
    """One old run that `litmus backfill --each` found."""

    name: str
    launch: Launch
    result: Decision | LitmusError | None
    """Its evaluation's decision, the error that stopped it, or None if that evaluation was pruned."""

    @property
    def outcome(self) -> str:
        if isinstance(self.result, Decision):
            return self.result.decision
        return "pruned" if self.result is None else "error"


def old_runs_table(runs: Sequence[OldRun]) -> list[Block]:
    """Return the table that ends a backfill of old runs."""
    rows = []
    errors = []
    for run in runs:
        if isinstance(run.result, Decision):
            codes = ", ".join(sorted({reason.code for reason in run.result.reasons}))
            rows.append(table_row(run.name, Entry(run.outcome, TONES[run.result.decision]), codes))
        elif run.result is None:
            rows.append(table_row(run.name, run.outcome, "not judged again"))
        else:
            rows.append(table_row(run.name, Entry(run.outcome, "doubtful"), ""))
            errors.append(f"{run.name}: {clip(str(run.result), 600)}")
    return [
        Table(["evaluation", "decision", "reasons"], rows),
        Paragraph(old_runs_totals(runs)),
        *section("Errors", bullets_if_any(errors)),
    ]


def old_runs_totals(runs: Sequence[OldRun]) -> str:
    """Return a sentence that counts the runs by outcome."""
    totals = ", ".join(f"{count} {name}" for name, count in Counter(run.outcome for run in runs).items())
    return f"{format_count(len(runs), 'old run')}: {totals}."
