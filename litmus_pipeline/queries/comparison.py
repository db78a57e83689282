"""Pairing two stored evaluations trial by trial. The statistics are in gating/comparison.py."""

from collections import Counter
from dataclasses import dataclass

import pyarrow as pa

from litmus_pipeline.gating.comparison import PAIRING_INPUTS, Difference, differences_by_category, pair_trials
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.schemas import VerifiedTrials
from litmus_pipeline.stages.gate_decision import comparable_decision
from litmus_pipeline.store import Store
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.suites.freezing import changed_imports


@dataclass(frozen=True)
class EvaluationComparison:
    baseline: Decision
    candidate: Decision
    differences: list[Difference]
    """One for each category that has a pair."""
    left_out: Counter[str]
    """How many trials have no pair, for each cause."""


def compare_evaluations(store: Store, baseline: str, candidate: str) -> EvaluationComparison:
    """Compare two evaluations by name. Raise InputError if their verdicts cannot be compared."""
    baseline_decision = comparable_decision(store, baseline)
    candidate_decision = comparable_decision(store, candidate)
    _refuse_another_judge(baseline_decision, candidate_decision)
    baseline_evaluation = store.open(baseline)
    candidate_evaluation = store.open(candidate)
    if changed := changed_imports(
        baseline_evaluation.frozen.judge_imports, candidate_evaluation.frozen.judge_imports
    ):
        raise InputError(
            f"{changed[0]} imported other code in {baseline} than in {candidate}, so a difference could be "
            "the judge's. Run both with one judge."
        )

    tables = []
    left_out: Counter[str] = Counter()
    for seed in sorted({cell.seed for cell in baseline_decision.cells + candidate_decision.cells}):
        paired, unpaired = pair_trials(
            _read_seed(baseline_evaluation, baseline_decision, seed),
            _read_seed(candidate_evaluation, candidate_decision, seed),
        )
        tables.append(paired)
        left_out += unpaired
    if not any(map(len, tables)):
        causes = "; ".join(f"{why}: {number:,}" for why, number in left_out.most_common()) or "no trials"
        raise InputError(
            f"{baseline} and {candidate} have no scored trial in common ({causes}). "
            "Run both with the same manifest and seeds."
        )

    differences = list(differences_by_category(tables).values())
    return EvaluationComparison(baseline_decision, candidate_decision, differences, left_out)


def _refuse_another_judge(baseline: Decision, candidate: Decision) -> None:
    for category, then in baseline.provenance.judges.items():
        now = candidate.provenance.judges.get(category)
        if then and now and len({*then, *now}) > 1:
            raise InputError(
                f"{quoted(category)} was judged by {quoted(then)} in {baseline.evaluation} and by "
                f"{quoted(now)} in {candidate.evaluation}, so a difference could be the judge's. "
                "Run both with one judge."
            )


def _read_seed(evaluation: Evaluation, decision: Decision, seed: int) -> pa.Table:
    """Return one seed's records, or no rows if the decision does not rest on that seed."""
    if any(cell.seed == seed for cell in decision.cells):
        return evaluation.table(VerifiedTrials, seed, PAIRING_INPUTS)
    return VerifiedTrials.arrow.empty_table().select(PAIRING_INPUTS)
