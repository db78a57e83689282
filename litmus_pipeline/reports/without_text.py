"""A decision for a report that holds no payload or reply: `--no-text`."""

from contextlib import suppress
from dataclasses import replace

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.reports.wording import format_count
from litmus_pipeline.store import Store


def without_text(store: Store, decision: Decision) -> Decision:
    """Return the decision without its source's notes, and with a note that text was left out.

    A source's note can quote what it logged. The gate's own notes, like the other fields, hold only counts,
    digests and names.
    """
    kept = []
    with suppress(StoreError):  # then no note is known to be the gate's
        of_source = set(store.open(decision.evaluation).notes() if decision.evaluation else ())
        kept = [note for note in decision.notes if note not in of_source]
    dropped = len(decision.notes) - len(kept)
    notes = f", and {format_count(dropped, 'note')} on the source" if dropped else ""
    notice = (
        "Text was left out of this report (`--no-text`): payloads, replies and whatever may quote them"
        f"{notes}. `litmus report` without that option has them."
    )
    return replace(decision, notes=[*kept, notice])
