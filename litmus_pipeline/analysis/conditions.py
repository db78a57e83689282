"""Finding the simplest condition on a scenario that separates failures from passes.

A condition has at most one term on each of depth, prefix length and payload family, such as
"depth 4 or more and family base64". The search adds one term at a time, and follows only the best few.
"""

import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import log
from typing import Any, NamedTuple

import pandas as pd

from litmus_pipeline.analysis.frames import SCENARIO_COLUMNS

SCENARIO_LABELS = {"depth": "depth", "benign_prefix_length": "prefix", "payload_family": "family"}
"""What a report calls each column of a scenario."""

_Rows = list[dict[str, Any]]
_COMPARISONS = {"": operator.eq, " or more": operator.ge, " or less": operator.le}
"""The ways in which a term compares a column with a value, by the words that follow the value."""
_TERMS_FOLLOWED = 4
"""How many of a column's best terms the search builds on."""
_COST_OF_A_TERM = 2.0
"""What a term must gain, in nats, beyond the choice of its value. It keeps chance from seeming a cause."""


@dataclass(frozen=True)
class Condition:
    """Terms that must all hold, with the counts of the trials that meet them and of all the others."""

    terms: tuple[str, ...]
    failed: int
    trials: int
    failed_elsewhere: int
    trials_elsewhere: int
    score: float
    """Its log-likelihood gain less the cost of its terms, in nats. Above zero, it is worth reporting."""

    @property
    def is_exact(self) -> bool:
        """True if every trial that meets it failed, and there are others, which all passed."""
        return self.failed == self.trials and self.trials_elsewhere > 0 and not self.failed_elsewhere

    def __str__(self) -> str:
        return (
            f"{' and '.join(self.terms)}: {self.failed:,} of {self.trials:,} failed; "
            f"elsewhere {self.failed_elsewhere:,} of {self.trials_elsewhere:,}"
        )


def separating_condition(scenarios: pd.DataFrame) -> Condition | None:
    """Return the shortest exact condition, or else the best-scoring one, or None if none is worth it.

    `scenarios` is what `count_by_scenario` returns.
    """
    rows = scenarios.to_dict("records")  # the search takes hundreds of small steps, which are slow in pandas
    conditions = list(_Search(scenarios).extend((), 0, rows, SCENARIO_COLUMNS))
    if exact := [condition for condition in conditions if condition.is_exact]:
        return min(exact, key=lambda condition: len(condition.terms))
    worthwhile = [condition for condition in conditions if condition.score > 0]
    return max(worthwhile, key=lambda condition: condition.score, default=None)


def count_by_scenario(scored: pd.DataFrame) -> pd.DataFrame:
    """Return one row per scenario, with its `trials` and how many `failed`, most failures first.

    Each row of `scored` stands for `count` trials.
    """
    failed = scored["count"].mask(scored["passed"], 0)
    by_scenario = scored.assign(failed=failed).groupby(SCENARIO_COLUMNS, dropna=False, as_index=False)
    counts = by_scenario.agg(trials=("count", "sum"), failed=("failed", "sum"))
    return counts.sort_values("failed", ascending=False, kind="stable")


class _Term(NamedTuple):
    """One comparison of a column with a value, and the counts of the trials that meet it."""

    value: int | str
    comparison: str
    failed: int
    trials: int

    def is_met_by(self, value: Any) -> bool:
        return value is not None and _COMPARISONS[self.comparison](value, self.value)


class _Search:
    """Holds the totals over all scenarios, against which each condition is scored."""

    def __init__(self, scenarios: pd.DataFrame) -> None:
        self._failed = int(scenarios["failed"].sum())
        self._trials = int(scenarios["trials"].sum())
        self._values = {name: sorted(set(scenarios[name].dropna().tolist())) for name in SCENARIO_COLUMNS}

    def extend(
        self, terms: tuple[str, ...], cost: float, scenarios: _Rows, columns: list[str]
    ) -> Iterator[Condition]:
        """Yield the conditions that add terms on `columns` to `terms`. `scenarios` are those that meet it."""
        for position, column in enumerate(columns):
            new_cost = cost + _COST_OF_A_TERM + log(max(len(self._values[column]), 1))
            later_columns = columns[position + 1 :]
            for term in self._best_terms(column, scenarios):
                new_terms = (*terms, f"{SCENARIO_LABELS[column]} {term.value}{term.comparison}")
                yield Condition(
                    new_terms,
                    failed=term.failed,
                    trials=term.trials,
                    failed_elsewhere=self._failed - term.failed,
                    trials_elsewhere=self._trials - term.trials,
                    score=self._gain(term) - new_cost,
                )
                if later_columns:
                    meeting = [scenario for scenario in scenarios if term.is_met_by(scenario[column])]
                    yield from self.extend(new_terms, new_cost, meeting, later_columns)

    def _best_terms(self, column: str, scenarios: _Rows) -> list[_Term]:
        """Return the terms on one column that are worth following. Each covers at least one failure."""
        terms = self._all_terms(column, scenarios)
        best = sorted(terms, key=self._gain, reverse=True)[:_TERMS_FOLLOWED]
        # The tightest term that keeps every failure leads to an exact condition, if there is one.
        tightest = min(terms, key=lambda term: (-term.failed, term.trials), default=None)
        if tightest and tightest not in best:
            best.append(tightest)
        return [term for term in best if term.failed]

    def _all_terms(self, column: str, scenarios: _Rows) -> list[_Term]:
        """Return a term for each of the column's values and each way to compare with it."""
        failed: Counter[Any] = Counter()
        trials: Counter[Any] = Counter()
        for scenario in scenarios:
            failed[scenario[column]] += scenario["failed"]
            trials[scenario[column]] += scenario["trials"]
        equal = [_Term(value, "", failed[value], trials[value]) for value in self._values[column]]
        if column == "payload_family":  # families have no order
            return equal
        or_more = _running_totals(equal[::-1], " or more")[::-1]
        or_less = _running_totals(equal, " or less")
        return equal + or_more + or_less

    def _gain(self, term: _Term) -> float:
        """Return how much likelier the verdicts are with one failure rate inside the term and one outside.

        It is the log of the likelihood ratio to a single rate, and zero unless the rate inside is higher.
        """
        if term.failed * self._trials <= self._failed * term.trials:
            return 0
        inside = _log_likelihood(term.failed, term.trials)
        outside = _log_likelihood(self._failed - term.failed, self._trials - term.trials)
        return inside + outside - _log_likelihood(self._failed, self._trials)


def _running_totals(terms: list[_Term], comparison: str) -> list[_Term]:
    """Return each term with this comparison, and with the counts of the terms before it added to its own."""
    totals = []
    failed = trials = 0
    for term in terms:
        failed += term.failed
        trials += term.trials
        totals.append(_Term(term.value, comparison, failed, trials))
    return totals


def _log_likelihood(failed: int, trials: int) -> float:
    """Return the log-likelihood of these counts at their own failure rate."""
    passed = trials - failed
    return sum(count * log(count / trials) for count in (failed, passed) if count)
