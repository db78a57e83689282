"""The sections of the full report, in order. The HTML file and the viewer both show them."""

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.reports import summary
from litmus_pipeline.reports.blocks import Block
from litmus_pipeline.reports.explanation import Explanation

_MOST_SEEDS = 100
_MOST_ROWS = 100
_DIFFS_OF_EACH_KIND = 5


def full_report(decision: Decision, explanation: Explanation | None) -> list[Block]:
    """Return all but the provenance. A stale decision has no explanation: its evidence cannot be trusted."""
    blocks = [
        *summary.outcome_section(decision),
        *(explanation.opening() if explanation else ()),
        *summary.notes_section(decision),
        *summary.pass_rates_section(decision, _MOST_SEEDS, _MOST_ROWS),
        *summary.doubts_section(decision),
    ]
    if explanation:
        blocks += explanation.causes
    blocks += summary.advice_section(decision, explained=True)
    blocks += summary.scrubbing_section(decision, _MOST_ROWS, always_as_table=True)
    if explanation:
        blocks += explanation.rewrites(_DIFFS_OF_EACH_KIND)
        blocks += explanation.coverage_map()
        blocks += explanation.conversations()
        blocks += explanation.closing()
    return blocks
