"""Counting one seed's trials by category."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from litmus_pipeline.gating.coverage import Scenario
from litmus_pipeline.model.decision import CellCount
from litmus_pipeline.model.expectation import Expectations
from litmus_pipeline.model.masks import all_of, among, any_of, equal, not_
from litmus_pipeline.model.schemas import CELLS
from litmus_pipeline.model.suite import Rules
from litmus_pipeline.model.words import INTACT, SCRUBBED, Evidence, weakest
from litmus_pipeline.verification.completeness import missing_trials

CELL_INPUTS = (
    "category",
    "status",
    "stands",
    "scored",
    "scrubbed",
    "passed",
    "judge",
    "evidence",
    *Scenario._fields,
)
"""The columns of `verified_trials` that cells are counted from."""


@dataclass(frozen=True)
class CellFacts:
    """A row of `cells`: the counts that a decision shows, and what else the gate needs."""

    count: CellCount
    checked: int = 0
    scrubbed: int = 0
    evidence: Evidence | None = None
    judges: list[str] = field(default_factory=list)
    scenarios: list[Scenario] = field(default_factory=list)


def count_cells(seed: int, verified: pa.Table, expectations: Expectations) -> pa.Table:
    """The `cells` of one seed: a row for every category of the suite, with trials or without."""
    status, scored = verified["status"], verified["scored"]
    flags = {
        "scored": scored,
        "passed": verified["passed"],
        "quarantined": all_of(equal(status, "quarantined"), not_(scored)),
        "reclassified": all_of(equal(status, "reclassified"), not_(scored)),
        "unreached": equal(status, "unreached"),
        "errors": any_of(equal(status, "no_evidence"), all_of(among(status, INTACT), not_(scored))),
        "checked": among(status, INTACT + SCRUBBED),
        "scrubbed": verified["scrubbed"],
    }
    counted = {name: all_of(verified["stands"], flag) for name, flag in flags.items()}
    grouped = pa.table({"category": verified["category"], **counted}).group_by("category")
    totals = {
        row["category"]: row for row in grouped.aggregate([(name, "sum") for name in flags]).to_pylist()
    }

    missing = missing_trials(verified, expectations)
    judges = _distinct(verified, verified["passed"].is_valid(), "judge")
    levels = _distinct(verified, scored, "evidence")
    scenarios = _distinct(verified, scored, *Scenario._fields)
    rows = [
        {
            "seed": seed,
            "category": category,
            **{name: totals.get(category, {}).get(f"{name}_sum", 0) for name in flags},
            "missing": missing[category],
            "evidence": weakest(level for (level,) in levels[category]),
            "judges": [judge for (judge,) in judges[category]],
            "scenarios": scenarios[category],
        }
        for category in expectations
    ]
    return pa.Table.from_pylist(rows, CELLS.arrow)


def _distinct(verified: pa.Table, mask: Any, *columns: str) -> dict[str, list[tuple[Any, ...]]]:
    """For each category, the sorted combinations of `columns` in the masked rows, without nulls."""
    names = ["category", *columns]
    mask = all_of(mask, *(verified[name].is_valid() for name in columns))
    unique = verified.select(names).filter(mask).group_by(names).aggregate([])
    found = defaultdict(list)
    for category, *values in sorted(zip(*unique.to_pydict().values(), strict=True)):
        found[category].append(tuple(values))
    return found


def cell_facts(cells: pa.Table, rules: Rules) -> list[CellFacts]:
    facts = []
    for row in cells.to_pylist():
        rest = {name: row.pop(name) for name in ("checked", "scrubbed", "evidence", "judges")}
        scenarios = [Scenario(**scenario) for scenario in row.pop("scenarios")]
        count = CellCount(floor=float(rules.categories[row["category"]].floor), **row)
        facts.append(CellFacts(count, scenarios=scenarios, **rest))
    return facts
