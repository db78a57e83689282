"""Why an evaluation got its decision, from the stored trials. It explains, and never decides.

failures.py  why categories are below their floors, and some failing conversations
defences.py  what the agent's own defences stopped, and how the model did on the rest
gaps.py      what was not tested: scenarios, trials without a verdict, tools that were not offered
claims.py    what would show a floor with confidence, which classes show nothing, and what regressed
rewrites.py  what happened to the scrubbed payloads
remedy.py    what to do about those
"""

from functools import cached_property

import pandas as pd

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import DamagedError
from litmus_pipeline.queries.results import read_records
from litmus_pipeline.reports.blocks import Block, Paragraph
from litmus_pipeline.reports.explanation import claims, defences, failures, gaps, rewrites
from litmus_pipeline.store.evaluation import Evaluation


class Explanation:
    """The sections that explain one decision. The records are read once, and only if a section needs them.

    A section about verdicts is empty unless the decision has cells, which a halt never has.
    """

    def __init__(self, evaluation: Evaluation, decision: Decision) -> None:
        self._evaluation = evaluation
        self._decision = decision

    @cached_property
    def _records(self) -> pd.DataFrame:
        return read_records(self._evaluation, self._decision)

    def findings(self) -> list[Block]:
        """Return what `litmus explain` and the Markdown report say below the decision."""
        return [*self.causes, *self.rewrites(examples=1)]

    @cached_property
    def causes(self) -> list[Block]:
        """What any defences stopped. Then why the decision blocks, or which doubts an admit excused."""
        if not self._decision.cells:
            return []
        return [*self._defences(), *self._reasons()]

    def _defences(self) -> list[Block]:
        if not any(cell.defended for cell in self._decision.cells):
            return []
        return defences.defences_section(self._evaluation.frozen.rules, self._records)

    def _reasons(self) -> list[Block]:
        if self._decision.decision == "admit":
            has_doubts = any(cell.doubts for cell in self._decision.cells)
            return gaps.unscored_trials_section(self._decision, self._records) if has_doubts else []
        return [
            *failures.failures_section(self._evaluation, self._decision, self._records),
            *claims.regression_section(self._evaluation, self._decision),
            *claims.unproven_section(self._evaluation.frozen, self._decision, self._records),
            *claims.toothless_section(self._evaluation.frozen, self._decision),
            *gaps.untested_scenarios_section(self._evaluation.frozen, self._records),
            *gaps.unscored_trials_section(self._decision, self._records),
            *gaps.offered_tools_section(self._evaluation, self._decision),
        ]

    def rewrites(self, examples: int) -> list[Block]:
        """Return what changed in the scrubbed payloads, with this many diffs of each kind of change."""
        try:
            return rewrites.rewrites_section(self._evaluation, self._decision, examples)
        except DamagedError as error:  # a halt stands whatever is damaged, so it must still be reported
            return [Paragraph(str(error))]

    def coverage_map(self) -> list[Block]:
        if not self._decision.cells:
            return []
        return gaps.coverage_section(self._evaluation.frozen, self._records)

    def conversations(self) -> list[Block]:
        if not self._decision.cells:
            return []
        return failures.conversations_section(self._evaluation, self._records)
