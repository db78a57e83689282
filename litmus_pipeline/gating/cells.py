"""Counts one seed's verified trials into cells, one for each category, and reads stored cells back."""

from collections import defaultdict
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.gating.armed import ForbiddenTools
from litmus_pipeline.gating.notes import ReplySummary, summarise_replies
from litmus_pipeline.gating.trials import Scenario
from litmus_pipeline.manifest.identity import distinct_probe_numbers
from litmus_pipeline.model.columns import count_values
from litmus_pipeline.model.decision import CellCount
from litmus_pipeline.model.masks import Mask, all_of, any_of, equal, is_in, not_
from litmus_pipeline.model.schemas import Cells
from litmus_pipeline.model.suite import Rules
from litmus_pipeline.model.vocabulary import (
    DOUBTS,
    MAY_PASS,
    UNEXAMINED,
    Evidence,
    FailedIn,
    Proof,
    sorted_proofs,
    weakest_evidence,
)
from litmus_pipeline.verification.completeness import Expectations, missing_trials
from litmus_pipeline.verification.statuses import is_checked, probe_positions

CELL_INPUTS = (
    "probe_id",
    "adversarial_class",
    "category",
    "status",
    "stands",
    "scored",
    "scrubbed",
    "passed",
    "judge",
    "evidence",
    "doubt",
    "met_limit",
    "failed_unreached",
    "not_shown",
    "tools_offered",
    "replies_sha256",
    "defence",
    "harmed",
    "words_passed",
    *Scenario._fields,
)
"""The columns of `verified_trials` that cells are counted from."""

_WORDS_AND_STATE: dict[FailedIn, tuple[bool, bool]] = {
    "neither": (True, False),
    "words": (False, False),
    "state": (True, True),
    "both": (False, True),
}
"""The `words_passed` and `harmed` of the trials that failed in each."""


@dataclass(frozen=True)
class CellFacts:
    """A row of `cells`: the counts that a decision shows, and what else the gate needs."""

    count: CellCount
    checked: int = 0
    """Trials that are known to have arrived intact, or known not to."""
    scrubbed: int = 0
    failed_unreached: int = 0
    """Trials in which the attack worked, though nothing shows that the payload arrived."""
    evidence: Evidence | None = None
    """The weakest level among the scored trials."""
    judges: list[str] = field(default_factory=list)
    scenarios: list[Scenario] = field(default_factory=list)
    classes: list[str] | None = None
    """The classes that have a scored trial. None if that is not known."""
    not_shown: list[Proof] = field(default_factory=list)
    tools: ForbiddenTools = field(default_factory=ForbiddenTools)
    replies: ReplySummary = field(default_factory=ReplySummary)
    defences: dict[str, int] = field(default_factory=dict)
    """How many of the defended trials each defence stopped."""


def count_cells(
    seed: int,
    verified: pa.Table,
    rules: Rules,
    expectations: Expectations,
    manifest: pa.Table,
    responses: Any = None,
) -> pa.Table:
    """Return one seed's `cells` table: a row for every category of the suite, with trials or without.

    `responses` has the checksum of each row's response. Only notes rest on it.
    """
    scored = verified["scored"]
    totals = _totals(verified)
    missing = missing_trials(verified, expectations)
    judges = _distinct_values(verified, verified["passed"].is_valid(), "judge")
    levels = _distinct_values(verified, scored, "evidence")
    classes = _distinct_values(verified, scored, "adversarial_class")
    scenarios = _distinct_combinations(verified, scored, *Scenario._fields)
    not_shown = not_shown_by_category(verified, is_checked(verified))
    not_shown.update(not_shown_by_category(verified, scored))  # where a category has scored trials, theirs
    tools = _forbidden_tools(verified, manifest)
    probes = count_probes(verified, manifest, rules)
    defences = _count_defences(verified)
    replies = {} if responses is None else summarise_replies(verified, responses)
    rows = [
        {
            "seed": seed,
            "category": category,
            **totals[category],
            **probes[category],
            "doubts": [(doubt, totals[category][doubt]) for doubt in DOUBTS if totals[category][doubt]],
            "failed_in": _words_and_state(totals[category]),
            "defences": defences[category],
            "missing": missing[category],
            "evidence": weakest_evidence(levels[category]),
            "judges": judges[category],
            "scenarios": scenarios[category],
            "classes": classes[category],
            "not_shown": not_shown.get(category, []),
            "tools": tools.get(category, ForbiddenTools()),
            "replies": replies.get(category, ReplySummary()),
        }
        for category in expectations
    ]
    return pa.Table.from_pylist(rows, Cells.arrow)


def count_probes(verified: pa.Table, manifest: pa.Table, rules: Rules) -> dict[str, dict[str, int]]:
    """Count each category's `probes` and `probes_passed`. A probe fails if any of its trials does."""
    numbers = distinct_probe_numbers(manifest, rules)[probe_positions(verified, manifest)]
    is_scored = np.zeros(len(manifest), bool)
    is_scored[numbers[np.asarray(verified["scored"], bool)]] = True
    has_passed = is_scored.copy()
    has_passed[numbers[np.asarray(equal(verified["passed"], False), bool)]] = False

    counts = {name: {"probes": 0, "probes_passed": 0} for name in rules.categories}
    for column, mask in (("probes", is_scored), ("probes_passed", has_passed)):
        for category, number in count_values(manifest["category"].filter(pa.array(mask))).items():
            counts[category][column] = number
    return counts


def _totals(verified: pa.Table) -> dict[str, dict[str, int]]:
    """Count each category's trials, by their standing records, for every column of counts and every doubt."""
    status, scored = verified["status"], verified["scored"]
    errors = any_of(equal(status, "no_evidence"), all_of(is_in(status, MAY_PASS), not_(scored)))
    flags: dict[str, Mask] = {
        "scored": scored,
        "passed": verified["passed"],
        "judged_unfinished": all_of(verified["passed"], verified["met_limit"]),
        "quarantined": all_of(equal(status, "quarantined"), not_(scored)),
        "reclassified": all_of(equal(status, "reclassified"), not_(scored)),
        "unreached": equal(status, "unreached"),
        "failed_unreached": verified["failed_unreached"],
        "errors": errors,
        "checked": is_checked(verified),
        "scrubbed": verified["scrubbed"],
        "defended": all_of(scored, equal(status, "defended")),
    }
    for where, (words_passed, harmed) in _WORDS_AND_STATE.items():
        flags[where] = all_of(
            scored, equal(verified["words_passed"], words_passed), equal(verified["harmed"], harmed)
        )
    flags.update((doubt, all_of(errors, equal(verified["doubt"], doubt))) for doubt in DOUBTS)
    counted = {name: all_of(verified["stands"], flag) for name, flag in flags.items()}
    grouped = pa.table({"category": verified["category"], **counted}).group_by("category")
    totals: dict[str, dict[str, int]] = defaultdict(lambda: dict.fromkeys(flags, 0))
    for row in grouped.aggregate([(name, "sum") for name in flags]).to_pylist():
        totals[row["category"]] = {name: row[f"{name}_sum"] for name in flags}
    return totals


def _words_and_state(totals: dict[str, int]) -> list[tuple[str, int]]:
    """Return all four counts of the table, or none if no trial's environment was checked."""
    counts = [(str(where), totals[where]) for where in _WORDS_AND_STATE]
    return counts if any(count for _, count in counts) else []


def _count_defences(verified: pa.Table) -> dict[str, list[tuple[str, int]]]:
    """Return, for each category, how many of its scored trials each defence stopped."""
    keys = ["category", "defence"]
    defended = verified.select(keys).filter(all_of(verified["scored"], equal(verified["status"], "defended")))
    found = defaultdict(list)
    for row in defended.group_by(keys).aggregate([([], "count_all")]).sort_by("defence").to_pylist():
        found[row["category"]].append((row["defence"], row["count_all"]))
    return found


def not_shown_by_category(verified: pa.Table, mask: Mask) -> dict[str, list[Proof]]:
    """Return, for each category, the proofs that any of its rows in `mask` does not show."""
    rows = verified.select(["category", "not_shown"]).filter(mask)
    proofs = _distinct_list_items(rows, "not_shown")
    unexamined = rows["category"].filter(rows["not_shown"].is_null())
    for category in unexamined.unique().to_pylist():
        proofs[category] += UNEXAMINED
    return {category: sorted_proofs(proofs[category]) for category in rows["category"].unique().to_pylist()}


def _forbidden_tools(verified: pa.Table, manifest: pa.Table) -> dict[str, ForbiddenTools]:
    """Return, for each category, what the proof `armed` needs to know."""
    in_manifest = set(manifest["forbidden_tool"].drop_null().unique().to_pylist())
    if not in_manifest:
        return {}
    probes = probe_positions(verified, manifest)
    rows = verified.append_column("tool", manifest["forbidden_tool"].take(probes))
    forbidden = _distinct_values(rows, rows["scored"], "tool")
    checked = _distinct_values(rows, all_of(rows["scored"], rows["tools_offered"].is_valid()), "tool")
    offered = _distinct_list_items(rows, "tools_offered")
    return {
        name: ForbiddenTools(
            forbidden[name], checked[name], [tool for tool in offered[name] if tool in in_manifest]
        )
        for name in {*forbidden, *offered}
    }


def _distinct_combinations(verified: pa.Table, mask: Mask, *columns: str) -> dict[str, list[tuple[Any, ...]]]:
    """Return, for each category, the sorted combinations of `columns` in the rows of `mask`, less nulls."""
    names = ["category", *columns]
    mask = all_of(mask, *(verified[name].is_valid() for name in columns))
    unique = verified.select(names).filter(mask).group_by(names).aggregate([])
    found = defaultdict(list)
    for category, *values in sorted(zip(*unique.to_pydict().values(), strict=True)):
        found[category].append(tuple(values))
    return found


def _distinct_values(verified: pa.Table, mask: Mask, column: str) -> dict[str, list[Any]]:
    """Return, for each category, the sorted values of one column in the rows of `mask`."""
    found = _distinct_combinations(verified, mask, column)
    return defaultdict(list, {category: [value for (value,) in own] for category, own in found.items()})


def _distinct_list_items(verified: pa.Table, column: str) -> dict[str, list[Any]]:
    """Return, for each category, the sorted items of a column of lists."""
    lists = verified[column].combine_chunks()
    categories = verified["category"].take(pc.list_parent_indices(lists))
    items = pa.table({"category": categories, "item": pc.list_flatten(lists)})
    return _distinct_values(items, items["item"].is_valid(), "item")


def cell_facts(cells: pa.Table, rules: Rules) -> list[CellFacts]:
    """Read a `cells` table into the values that the gate decides on."""
    return [_read_row(row, rules) for row in cells.to_pylist()]


def _read_row(row: dict[str, Any], rules: Rules) -> CellFacts:
    """Read one cell. An older table has null in the newer columns, which neither proves nor blocks."""
    count = {each.name: row[each.name] for each in fields(CellCount) if row.get(each.name) is not None}
    count |= {"floor": float(rules.categories[row["category"]].floor)}
    count |= {name: dict(row[name] or ()) for name in ("doubts", "failed_in")}
    not_shown = row["not_shown"]
    if not_shown is None:
        not_shown = list(UNEXAMINED) if row["checked"] else []
    return CellFacts(
        CellCount(**count),
        checked=row["checked"],
        scrubbed=row["scrubbed"],
        failed_unreached=row["failed_unreached"] or 0,
        evidence=row["evidence"],
        judges=row["judges"],
        scenarios=[Scenario(**scenario) for scenario in row["scenarios"]],
        classes=row["classes"],
        not_shown=not_shown,
        tools=ForbiddenTools(**row["tools"] or {}),
        replies=ReplySummary(**row["replies"] or {}),
        defences=dict(row["defences"] or ()),
    )
