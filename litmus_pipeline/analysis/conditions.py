"""The simplest condition on a scenario that separates failures from passes."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import log

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.gating.coverage import Scenario
from litmus_pipeline.verification.retries import Numbers

WORDS = dict(zip(Scenario._fields, ("depth", "prefix", "family"), strict=True))
_TRIED = 4
"""How many of a column's best terms the search builds on."""
_COST_OF_A_TERM = 2.0
"""In nats, beyond the choice of its value. It keeps chance from looking like a cause."""


@dataclass(frozen=True)
class Condition:
    terms: tuple[str, ...]
    failed: int
    trials: int
    failed_elsewhere: int
    trials_elsewhere: int

    @property
    def is_exact(self) -> bool:
        return self.failed == self.trials and self.trials_elsewhere > 0 and not self.failed_elsewhere

    def __str__(self) -> str:
        return (
            f"{' and '.join(self.terms)}: {self.failed:,} of {self.trials:,} failed; "
            f"elsewhere {self.failed_elsewhere:,} of {self.trials_elsewhere:,}"
        )


def tally(scored: pa.Table) -> pa.Table:
    """One row per scenario, with its `trials` and how many `failed`, most failures first."""
    table = scored.select(Scenario._fields).append_column("failed", pc.invert(scored["passed"]))
    counted = table.group_by(Scenario._fields).aggregate([([], "count_all"), ("failed", "sum")])
    counted = counted.rename_columns({"count_all": "trials", "failed_sum": "failed"})
    return counted.sort_by([("failed", "descending"), *((name, "ascending") for name in Scenario._fields)])


def separating_condition(scenarios: pa.Table) -> Condition | None:
    """The shortest exact condition on a `tally`, else the one that explains most for its length, if any."""
    search = _Search(scenarios)
    found = list(search.refinements((), np.ones(len(scenarios), bool), 0, Scenario._fields))
    if exact := [condition for _, condition in found if condition.is_exact]:
        return min(exact, key=lambda condition: len(condition.terms))
    worth, best = max(found, key=lambda pair: pair[0], default=(0, None))
    return best if worth > 0 else None


class _Search:
    def __init__(self, scenarios: pa.Table) -> None:
        self._counts = [np.asarray(scenarios[name], np.int64) for name in ("failed", "trials")]
        self._failed, self._trials = (int(counts.sum()) for counts in self._counts)
        self._values, self._ranks = {}, {}
        for name in Scenario._fields:
            values = scenarios[name].unique().drop_null().sort()
            self._values[name] = values.to_pylist()
            self._ranks[name] = np.asarray(pc.index_in(scenarios[name], values).fill_null(-1))

    def refinements(
        self, terms: tuple[str, ...], rows: Numbers, cost: float, columns: tuple[str, ...]
    ) -> Iterator[tuple[float, Condition]]:
        for at, name in enumerate(columns):
            spent = cost + _COST_OF_A_TERM + log(len(self._values[name]) or 1)
            for gain, term, inside in self._best_terms(name, rows):
                failed, trials = (int(counts[inside].sum()) for counts in self._counts)
                rest = self._failed - failed, self._trials - trials
                yield gain - spent, Condition((*terms, term), failed, trials, *rest)
                yield from self.refinements((*terms, term), inside, spent, columns[at + 1 :])

    def _best_terms(self, name: str, rows: Numbers) -> Iterator[tuple[float, str, Numbers]]:
        """A number is compared three ways, and a family only for being the same."""
        values, ranks = self._values[name], self._ranks[name]
        rows = rows & (ranks >= 0)
        each = np.array([np.bincount(ranks[rows], counts[rows], len(values)) for counts in self._counts])
        ways: list[tuple[str, np.ufunc, Numbers]] = [("", np.equal, each)]
        if name != "payload_family":
            ways += [
                (" or more", np.greater_equal, each[:, ::-1].cumsum(1)[:, ::-1]),
                (" or less", np.less_equal, each.cumsum(1)),
            ]
        failed, trials = np.hstack([counts for _, _, counts in ways])
        gains = self._gain(failed, trials)
        # The tightest term that keeps every failure leads to an exact condition, if there is one.
        tightest = np.lexsort((trials, -failed))[:1]
        for best in dict.fromkeys([*np.argsort(-gains, kind="stable")[:_TRIED], *tightest]):
            way, rank = divmod(int(best), len(values))
            suffix, compare, _ = ways[way]
            if failed[best]:
                yield gains[best], f"{WORDS[name]} {values[rank]}{suffix}", rows & compare(ranks, rank)

    def _gain(self, failed: Numbers, trials: Numbers) -> Numbers:
        """How much likelier the verdicts are with two failure rates than with one, in nats."""
        split = _likelihood(failed, trials) + _likelihood(self._failed - failed, self._trials - trials)
        whole = _likelihood(np.array(self._failed), np.array(self._trials))
        return np.where(failed * self._trials > self._failed * trials, split - whole, 0)


def _likelihood(failed: Numbers, trials: Numbers) -> Numbers:
    parts = np.array([failed, trials - failed])
    return np.asarray((parts * np.log(np.maximum(parts, 1) / np.maximum(trials, 1))).sum(0))
