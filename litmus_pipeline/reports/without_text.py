"""A decision for a report that holds no payload or reply: `--no-text`."""

from dataclasses import replace

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.reports.wording import format_count


def without_text(decision: Decision) -> Decision:
    """Return the decision with one note, that text was left out, in place of its own.

    A note can quote what a source logged. The other fields hold only counts, digests and names.
    """
    notes = f", and {format_count(len(decision.notes), 'note')}" if decision.notes else ""
    note = (
        "Text was left out of this report (`--no-text`): payloads, replies and whatever may quote them"
        f"{notes}. `litmus report` without that option has them."
    )
    return replace(decision, notes=[note])
