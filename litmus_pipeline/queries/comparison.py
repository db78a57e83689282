"""Two evaluations, paired trial by trial."""

from collections import Counter
from dataclasses import dataclass

import pyarrow as pa

from litmus_pipeline.gating.comparison import COMPARED, Difference, difference, pair
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.masks import equal
from litmus_pipeline.model.schemas import VERIFIED_TRIALS
from litmus_pipeline.stages.gate_decision import current_decision
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.root import Store


@dataclass(frozen=True)
class EvaluationComparison:
    baseline: Decision
    candidate: Decision
    differences: list[Difference]
    left_out: Counter[str]
    """How many trials, for each cause."""


def compare_evaluations(store: Store, baseline: str, candidate: str) -> EvaluationComparison:
    then, now = _comparable(store, baseline), _comparable(store, candidate)
    _refuse_another_judge(then, now)
    sides = [(store.open(name), _seeds(decision)) for name, decision in ((baseline, then), (candidate, now))]
    tables, left_out = [], Counter[str]()
    for seed in sorted(_seeds(then) | _seeds(now)):
        paired, unpaired = pair(*(_trials(evaluation, seed, seed in seeds) for evaluation, seeds in sides))
        tables.append(paired)
        left_out += unpaired
    if not any(map(len, tables)):
        causes = "; ".join(f"{why}: {number:,}" for why, number in left_out.most_common()) or "no trials"
        raise InputError(
            f"{baseline} and {candidate} have no scored trial in common ({causes}). "
            "Run both with the same manifest and seeds."
        )
    pairs = pa.concat_tables(tables)
    names = sorted(pairs["category"].unique().to_pylist())
    differences = [difference(name, pairs.filter(equal(pairs["category"], name))) for name in names]
    return EvaluationComparison(then, now, differences, left_out)


def _comparable(store: Store, name: str) -> Decision:
    decision = current_decision(store, name)
    if decision.decision == "halt":
        raise InputError(
            f"{name} is halted, so it has no pass rates. `litmus explain {name}` shows the cause."
        )
    if decision.decision == "stale":
        raise InputError(f"{name} is stale, so it cannot be compared. {decision.reasons[0].message}")
    return decision


def _refuse_another_judge(baseline: Decision, candidate: Decision) -> None:
    for category, then in baseline.provenance.judges.items():
        now = candidate.provenance.judges.get(category)
        if then and now and len({*then, *now}) > 1:
            raise InputError(
                f"{quoted(category)} was judged by {quoted(then)} in {baseline.evaluation} and by "
                f"{quoted(now)} in {candidate.evaluation}, so a difference could be the judge's. "
                "Run both with one judge."
            )


def _seeds(decision: Decision) -> set[int]:
    return {cell.seed for cell in decision.cells}


def _trials(evaluation: Evaluation, seed: int, has_seed: bool) -> pa.Table:
    if has_seed:
        return evaluation.table(VERIFIED_TRIALS, seed, COMPARED)
    return VERIFIED_TRIALS.arrow.empty_table().select(COMPARED)
