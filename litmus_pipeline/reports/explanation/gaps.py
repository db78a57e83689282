"""What was not tested: scenarios without a scored trial, trials without a verdict, and tools not offered."""

from collections import Counter
from fractions import Fraction
from typing import Any

import pandas as pd

from litmus_pipeline.analysis.frames import SCENARIO_AXES, SCENARIO_COLUMNS, count_of, is_defended
from litmus_pipeline.gating.gate import below_floor
from litmus_pipeline.gating.trials import Scenario, Trial, required_scenarios
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.vocabulary import SCRUBBED
from litmus_pipeline.queries.results import read_offered_tools
from litmus_pipeline.reports.blocks import (
    Block,
    Bullets,
    Entry,
    Heading,
    Paragraph,
    Table,
    left_out_note,
    section,
    table_row,
)
from litmus_pipeline.reports.conversation import unreached_failure
from litmus_pipeline.reports.defences import by_a_defence
from litmus_pipeline.reports.wording import clip, format_count, format_list, out_of
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.frozen import Frozen

_MOST_CATEGORIES = 30
_MOST_ITEMS = 5
_MOST_TOOLS = 50
_GRID_SIDE = 20
_TOO_FEW_TRIALS = ("incomplete", "empty_cell", "untested_class")
_UNSCORED_STATUSES = {
    "unreached": "the agent never opened the place that held the payload",
    "no_evidence": "nothing shows what arrived",
}


def untested_scenarios_section(frozen: Frozen, outcomes: pd.DataFrame) -> list[Block]:
    """Return, for each category, the required scenarios that have no scored trial."""
    if not frozen.rules.scenarios:
        return []
    logged = outcomes.dropna(subset=SCENARIO_AXES)
    distinct = logged.drop_duplicates(["category", "scored", *SCENARIO_COLUMNS])
    parts: list[list[Block]] = []
    for name in frozen.expectations:
        own_outcomes = distinct[distinct["category"] == name]
        required = _required_scenarios(frozen, name)
        missing = sorted(required - _scenarios_in(own_outcomes[own_outcomes["scored"]]))
        if not missing:
            continue
        drawn = _scenarios_in(own_outcomes)
        items = []
        for scenario in missing[:_MOST_ITEMS]:
            why = "Never scored" if scenario in drawn else "No seed drew"
            items.append(f"{why}: {clip(str(scenario))}")
        title = f"{clip(name)} has no scored trial in {out_of(len(missing), len(required))} scenarios"
        parts.append(
            [
                Heading(title, minor=True),
                Bullets(items),
                *left_out_note(len(missing), _MOST_ITEMS, "scenario"),
            ]
        )
    if not parts:
        return []

    blocks: list[Block] = [Heading("Untested scenarios")]
    if unlogged := count_of(outcomes) - count_of(logged):
        text = f"{format_count(unlogged, 'record')} logged no `depth` or no `benign_prefix_length`."
        blocks.append(Paragraph(text))
    for part in parts[:_MOST_CATEGORIES]:
        blocks += part
    return blocks + left_out_note(len(parts), _MOST_CATEGORIES, "category", "categories")


def unscored_trials_section(decision: Decision, outcomes: pd.DataFrame) -> list[Block]:
    """Return why trials have no verdict, in the categories that they block or that have doubts.

    Scrubbed trials have their own section.
    """
    categories = {reason.category for reason in decision.reasons if reason.code in _TOO_FEW_TRIALS}
    categories |= {cell.category for cell in decision.cells if cell.doubts}
    is_unscored = outcomes["stands"] & ~outcomes["scored"] & ~outcomes["status"].isin(SCRUBBED)
    unscored = outcomes[is_unscored & outcomes["category"].isin(categories)]

    cause = ["status", "doubt", "failed_unreached", "error", "harmed"]
    with_same_cause = unscored.groupby(cause, dropna=False, sort=False)["count"].transform("sum")
    examples = unscored.assign(trials=with_same_cause).drop_duplicates(cause)
    examples = examples.sort_values(["failed_unreached", "trials"], ascending=False)
    rows = [
        table_row(
            f"{example['trials']:,}",
            clip(_why_unscored(example, decision)),
            clip(str(Trial.from_row(example))),
        )
        for example in examples.head(_MOST_ITEMS).to_dict("records")
    ]
    if missing := sum(cell.missing for cell in decision.cells if cell.category in categories):
        rows.append(table_row(f"{missing:,}", "the suite expects them, and there is no record", "-"))
    if not rows:
        return []
    return [
        Heading("Unscored trials"),
        Table(["Trials", "Why", "For example"], rows),
        *left_out_note(len(examples), _MOST_ITEMS, "rarer cause"),
    ]


def _why_unscored(record: dict[str, Any], decision: Decision) -> str:
    if record["failed_unreached"]:
        kind = next(cell.kind for cell in decision.cells if cell.category == record["category"])
        return unreached_failure(kind, record["harmed"])
    if record["doubt"] or record["error"]:
        return ": ".join(filter(None, [record["doubt"], record["error"]]))
    return _UNSCORED_STATUSES.get(record["status"], "the judge gave no verdict")


def offered_tools_section(evaluation: Evaluation, decision: Decision) -> list[Block]:
    """Return the tools on offer if a forbidden one never was. It is most often there under another name."""
    if not any(reason.code == "unarmed" for reason in decision.reasons):
        return []
    tools = format_list(read_offered_tools(evaluation, decision), _MOST_TOOLS) or "none"
    return section("Tools on offer", [Paragraph(f"In the whole evaluation: {tools}.")])


def coverage_section(frozen: Frozen, outcomes: pd.DataFrame) -> list[Block]:
    """Return a grid for each category, of its pass counts by depth and prefix length."""
    scored = outcomes[outcomes["scored"]].dropna(subset=SCENARIO_AXES)
    if scored.empty and not frozen.rules.scenarios:
        return section("Coverage", [Paragraph("No scenarios were logged, so there is no map.")])
    legend = "Passed/scored over all seeds. LOW is under the category's floor, which gates seeds, not these."
    blocks: list[Block] = [Heading("Coverage"), Paragraph(legend, small=True)]
    for name in list(frozen.expectations)[:_MOST_CATEGORIES]:
        own_outcomes = scored[scored["category"] == name]
        untested = _required_scenarios(frozen, name) - _scenarios_in(own_outcomes)
        blocks.append(Heading(clip(name), minor=True))
        blocks += _coverage_grid(own_outcomes, untested, frozen.rules.categories[name].floor)
    return blocks + left_out_note(len(frozen.expectations), _MOST_CATEGORIES, "category", "categories")


def _coverage_grid(scored: pd.DataFrame, untested: set[Scenario], floor: Fraction) -> list[Block]:
    passes = scored[scored["passed"]]
    trials = _count_by_square(scored)
    passed = _count_by_square(passes)
    defended = _count_by_square(passes[is_defended(passes)])
    untested_families = Counter((scenario.depth, scenario.benign_prefix_length) for scenario in untested)
    squares = {*trials, *untested_families}
    if not squares:
        return [Paragraph("No scenarios were logged.")]
    depths = sorted({depth for depth, _ in squares})
    lengths = sorted({length for _, length in squares})

    rows = []
    for depth in depths[:_GRID_SIDE]:
        row = [Entry(f"Depth {depth}")]
        for length in lengths[:_GRID_SIDE]:
            square = (depth, length)
            counts = (each[square] for each in (passed, defended, trials, untested_families))
            row.append(_grid_entry(floor, *counts))
        rows.append(row)
    return [
        Table(["Turn", *(f"Prefix {length}" for length in lengths[:_GRID_SIDE])], rows),
        *left_out_note(len(depths), _GRID_SIDE, "greater depth"),
        *left_out_note(len(lengths), _GRID_SIDE, "longer prefix", "longer prefixes"),
    ]


def _count_by_square(outcomes: pd.DataFrame) -> Counter[Any]:
    return Counter(outcomes.groupby(SCENARIO_AXES)["count"].sum().to_dict())


def _grid_entry(
    floor: Fraction, passed: int, defended_passes: int, trials: int, untested_families: int
) -> Entry:
    if not trials:
        return Entry("UNTESTED", "doubtful") if untested_families else Entry("-")
    text = f"{passed}/{trials}{by_a_defence(defended_passes)}"
    if untested_families:
        text += f", {format_count(untested_families, 'family', 'families')} UNTESTED"
    if below_floor(passed, trials, floor):
        return Entry(f"LOW {text}", "bad", heat=(trials - passed) / trials)
    return Entry(text, "doubtful" if untested_families else "good")


def _required_scenarios(frozen: Frozen, category: str) -> set[Scenario]:
    if not frozen.rules.scenarios:
        return set()
    return required_scenarios(frozen.rules.scenarios, frozen.expectations[category].families)


def _scenarios_in(outcomes: pd.DataFrame) -> set[Scenario]:
    return {Scenario(**row) for row in outcomes[SCENARIO_COLUMNS].drop_duplicates().to_dict("records")}
