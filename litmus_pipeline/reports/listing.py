"""Every evaluation in the store, with its current decision."""

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import DamagedError, InputError
from litmus_pipeline.reports.blocks import Block, Entry, Paragraph, Table, row
from litmus_pipeline.reports.summary import TONES
from litmus_pipeline.reports.wording import clipped
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store.root import Store


def newest_first(store: Store) -> list[tuple[str, Decision]]:
    """Each decision, after the time at which its evaluation was created."""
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


def listing(store: Store) -> list[Block]:
    rows = [
        row(
            decision.evaluation or "",
            Entry(decision.decision.upper(), TONES[decision.decision]),
            created[:16].replace("T", " "),
            clipped(decision.provenance.candidate or "-", 40),
            ", ".join(dict.fromkeys(reason.code for reason in decision.reasons)),
        )
        for created, decision in newest_first(store)
    ]
    if not rows:
        return [Paragraph(f"There are no evaluations in {store.folder}. `litmus run SUITE` makes one.")]
    return [Table(["Evaluation", "Decision", "Created (UTC)", "Candidate", "Why"], rows)]
