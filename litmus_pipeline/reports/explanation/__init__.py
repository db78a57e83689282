"""Why an evaluation got its decision, from the stored trials. It explains, and never decides.

failures.py       why categories are below their floors
conversations.py  a sample of the failing trials
defences.py       what the agent's own defences stopped, and how the model did on the rest
gaps.py           what was not tested: scenarios, trials without a verdict, tools that were not offered
claims.py         what would show a floor with confidence, which classes show nothing, and what regressed
rewrites.py       what happened to the scrubbed payloads
remedy.py         what to do about those
"""

from functools import cached_property

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import DamagedError
from litmus_pipeline.queries.counts import Scope, read_scope
from litmus_pipeline.queries.results import Records, read_records
from litmus_pipeline.queries.rewrites import Rewrite, read_rewrites
from litmus_pipeline.reports import summary
from litmus_pipeline.reports.blocks import Block, Bullets, Paragraph, section
from litmus_pipeline.reports.explanation import (
    claims,
    conversations,
    defences,
    failures,
    gaps,
    remedy,
    rewrites,
)
from litmus_pipeline.reports.scope import scope_facts, scope_section
from litmus_pipeline.store.evaluation import Evaluation


class Explanation:
    """The sections that explain one decision. The records are read once, and only if a section needs them.

    A section about verdicts is empty unless the decision has cells, which a halt never has.

    Unless `with_text`, the sections are given only names, counts and findings, so that none can show a
    payload or a reply, nor an error, a scrub log, a judge's reason or a tool's name that may quote one.
    """

    def __init__(self, evaluation: Evaluation, decision: Decision, *, with_text: bool = True) -> None:
        self._evaluation = evaluation
        self._decision = decision
        self._with_text = with_text

    @cached_property
    def _records(self) -> Records:
        outcomes, failed = read_records(self._evaluation, self._decision)
        if not self._with_text:
            outcomes["error"] = outcomes["error"].mask(outcomes["error"].notna(), "an error")
        return Records(outcomes, failed)

    @cached_property
    def _rewrites(self) -> list[Rewrite]:
        found = read_rewrites(self._evaluation, self._decision)
        return found if self._with_text else [rewrite.without_text() for rewrite in found]

    @cached_property
    def _scope(self) -> Scope | None:
        return read_scope(self._evaluation, self._decision) if self._decision.cells else None

    def _scope_section(self) -> list[Block]:
        return scope_section(self._evaluation.frozen, self._decision, self._scope) if self._scope else []

    def scope_facts(self) -> list[tuple[str, str]]:
        """Return what was tested as names and values, for a format that has no tables."""
        return scope_facts(self._evaluation.frozen, self._decision, self._scope) if self._scope else []

    @cached_property
    def _remedy(self) -> list[Block]:
        try:
            return remedy.remedy_section(self._evaluation, self._decision, self._rewrites)
        except DamagedError:  # a halt stands whatever is damaged, and `opening` then gives the general advice
            return []

    def opening(self) -> list[Block]:
        """Return what follows the outcome: what an admit tested, or a halt's remedy and counts."""
        if self._decision.decision != "halt":
            return self._scope_section() if self._decision else []
        advice = section("Remedy", [Bullets(summary.advice_for(self._decision.reasons))])
        counts = rewrites.scrub_by_category_section(self._evaluation, self._decision)
        return [*(self._remedy or advice), *counts]

    def closing(self) -> list[Block]:
        """Return what a block tested. It comes last, since the reasons matter more."""
        return [] if self._decision else self._scope_section()

    def findings(self) -> list[Block]:
        """Return what `litmus explain` and the Markdown report say between the opening and the closing."""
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
        return defences.defences_section(self._evaluation.frozen.rules, self._records.outcomes)

    def _reasons(self) -> list[Block]:
        evaluation, decision, frozen = self._evaluation, self._decision, self._evaluation.frozen
        if decision.decision == "admit":
            has_doubts = any(cell.doubts for cell in decision.cells)
            return gaps.unscored_trials_section(decision, self._records.outcomes) if has_doubts else []
        return [
            *failures.failures_section(evaluation, decision, self._records),
            *claims.regression_section(evaluation, decision),
            *claims.unproven_section(frozen, decision, self._records.failures, with_text=self._with_text),
            *claims.toothless_section(frozen, decision),
            *gaps.untested_scenarios_section(frozen, self._records.outcomes),
            *gaps.unscored_trials_section(decision, self._records.outcomes),
            *(gaps.offered_tools_section(evaluation, decision) if self._with_text else ()),
        ]

    def rewrites(self, examples: int) -> list[Block]:
        """Return what changed in the scrubbed payloads, with this many diffs of each kind of change.

        The remedy follows, unless a halt has opened with it.
        """
        diffs = examples if self._with_text else 0
        try:
            blocks = rewrites.rewrites_section(self._evaluation, self._decision, self._rewrites, diffs)
        except DamagedError as error:  # a halt stands whatever is damaged, so it must still be reported
            return [Paragraph(str(error))]
        return blocks if self._decision.decision == "halt" else [*blocks, *self._remedy]

    def coverage_map(self) -> list[Block]:
        if not self._decision.cells:
            return []
        return gaps.coverage_section(self._evaluation.frozen, self._records.outcomes)

    def conversations(self) -> list[Block]:
        if not self._decision.cells:
            return []
        return conversations.conversations_section(
            self._evaluation, self._decision, self._records.failures, with_text=self._with_text
        )
