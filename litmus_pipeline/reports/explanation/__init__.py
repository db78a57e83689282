"""Why an evaluation got its decision, from the stored evidence. It explains, and never decides."""

from functools import cached_property

import pyarrow as pa

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import DamagedError
from litmus_pipeline.queries.verdicts import read_records
from litmus_pipeline.reports.blocks import Block, Paragraph
from litmus_pipeline.reports.explanation import failures, gaps, rewrites
from litmus_pipeline.store.evaluation import Evaluation


class Explanation:
    """Whatever rests on verdicts needs the decision's cells, so a halted or stale one has none of it."""

    def __init__(self, evaluation: Evaluation, decision: Decision) -> None:
        self._evaluation, self._decision = evaluation, decision

    @cached_property
    def _records(self) -> pa.Table:
        return read_records(self._evaluation, {cell.seed for cell in self._decision.cells})

    def findings(self) -> list[Block]:
        return [*self.causes, *self.rewrites(examples=1)]

    @cached_property
    def causes(self) -> list[Block]:
        if not self._decision.cells:
            return []
        if self._decision:  # `max_unscored` may have excused some doubts
            has_doubts = any(cell.doubts for cell in self._decision.cells)
            return gaps.unscored_trials(self._decision, self._records) if has_doubts else []
        return [
            *failures.why_it_fails(self._evaluation, self._decision, self._records),
            *gaps.missing_scenarios(self._evaluation.frozen, self._records),
            *gaps.unscored_trials(self._decision, self._records),
            *gaps.offered_tools(self._evaluation, self._decision),
        ]

    def rewrites(self, examples: int) -> list[Block]:
        try:
            return rewrites.what_changed(self._evaluation, self._decision, examples)
        except DamagedError as error:  # a halt stands whatever is damaged, so it must still be reported
            return [Paragraph(str(error))]

    def coverage_map(self) -> list[Block]:
        return gaps.coverage_map(self._evaluation.frozen, self._records) if self._decision.cells else []

    def conversations(self) -> list[Block]:
        return failures.conversations(self._evaluation, self._records) if self._decision.cells else []


def findings(evaluation: Evaluation, decision: Decision) -> list[Block]:
    """What `litmus explain` says below the decision."""
    return Explanation(evaluation, decision).findings()
