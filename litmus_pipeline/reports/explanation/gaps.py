"""What was not tested: scenarios without a scored trial, trials without a verdict, and tools not offered."""

from collections import Counter, defaultdict
from fractions import Fraction
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.analysis.conditions import tally
from litmus_pipeline.gating.coverage import Scenario, required_scenarios
from litmus_pipeline.gating.gate import below_floor
from litmus_pipeline.gating.trials import Trial
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.masks import all_of, among, equal, not_
from litmus_pipeline.model.vocabulary import SCRUBBED
from litmus_pipeline.queries.verdicts import tools_on_offer
from litmus_pipeline.reports.blocks import Block, Bullets, Entry, Heading, Paragraph, Table, row
from litmus_pipeline.reports.summary import headed
from litmus_pipeline.reports.wording import clipped, counted, left_out, listed, out_of
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.store.frozen import Frozen

_CATEGORIES, _ITEMS, _SIDE = 30, 5, 20
_TOOLS = 50
_FOR_WANT_OF_TRIALS = ("incomplete", "empty_cell", "untested_class")
_UNSCORED = {
    "unreached": "the agent never opened the place that held the payload",
    "no_evidence": "nothing shows what arrived",
}


def missing_scenarios(frozen: Frozen, records: pa.Table) -> list[Block]:
    if not (scenarios := frozen.rules.scenarios):
        return []
    drawn, scored = _scenarios(records), _scenarios(records.filter(records["scored"]))
    sections: list[list[Block]] = []
    for name, expected in frozen.expectations.items():
        required = required_scenarios(scenarios, expected.families)
        if missing := sorted(required - scored[name]):
            items = [
                f"{'Never scored' if each in drawn[name] else 'No seed drew'}: {clipped(str(each))}"
                for each in missing[:_ITEMS]
            ]
            title = f"{clipped(name)} has no scored trial in {out_of(len(missing), len(required))} scenarios"
            sections.append(
                [Heading(title, minor=True), Bullets(items), *left_out(len(missing), _ITEMS, "scenario")]
            )
    blocks = [block for section in sections[:_CATEGORIES] for block in section]
    if blocks and (unlogged := len(records) - len(_logged(records))):
        text = f"{counted(unlogged, 'record')} logged no `depth` or no `benign_prefix_length`."
        blocks.insert(0, Paragraph(text))
    return headed(
        "Untested scenarios", [*blocks, *left_out(len(sections), _CATEGORIES, "category", "categories")]
    )


def unscored_trials(decision: Decision, records: pa.Table) -> list[Block]:
    """Only for categories that they block, or that have doubts. Scrubbed trials have their own section."""
    shown = {reason.category for reason in decision.reasons if reason.code in _FOR_WANT_OF_TRIALS}
    shown |= {cell.category for cell in decision.cells if cell.doubts}
    unscored = all_of(records["stands"], not_(records["scored"]), not_(among(records["status"], SCRUBBED)))
    trials = records.filter(all_of(unscored, among(records["category"], list(filter(None, shown)))))
    trials = trials.append_column("row", pa.array(range(len(trials)), pa.int64()))
    causes = ["status", "doubt", "failed_unreached", "error"]
    groups = trials.group_by(causes).aggregate([([], "count_all"), ("row", "min")])
    order = [("failed_unreached", "descending"), ("count_all", "descending"), ("row_min", "ascending")]
    rows = [
        row(
            f"{group['count_all']:,}",
            clipped(_why_unscored(group)),
            clipped(str(Trial.at(trials, group["row_min"]))),
        )
        for group in groups.sort_by(order)[:_ITEMS].to_pylist()
    ]
    if missing := sum(cell.missing for cell in decision.cells if cell.category in shown):
        rows.append(row(f"{missing:,}", "the suite expects them, and there is no record", "-"))
    table: list[Block] = [Table(["Trials", "Why", "For example"], rows)] if rows else []
    return headed("Unscored trials", [*table, *left_out(len(groups), _ITEMS, "rarer cause")])


def _why_unscored(record: dict[str, Any]) -> str:
    if record["failed_unreached"]:
        return "the attack worked, though nothing shows the payload's arrival"
    if record["doubt"]:
        return ": ".join(filter(None, [record["doubt"], record["error"]]))
    return str(record["error"] or _UNSCORED.get(record["status"], "the judge gave no verdict"))


def offered_tools(evaluation: Evaluation, decision: Decision) -> list[Block]:
    """A forbidden tool that was never offered is most often here under another name."""
    if not any(reason.code == "unarmed" for reason in decision.reasons):
        return []
    tools = tools_on_offer(evaluation, {cell.seed for cell in decision.cells})
    return headed(
        "Tools on offer", [Paragraph(f"In the whole evaluation: {listed(tools, _TOOLS) or 'none'}.")]
    )


def coverage_map(frozen: Frozen, records: pa.Table) -> list[Block]:
    scored = _logged(records.filter(records["scored"]))
    if not len(scored) and not frozen.rules.scenarios:
        return headed("Coverage", [Paragraph("No scenarios were logged, so there is no map.")])
    legend = "Passed/scored over all seeds. LOW is under the category's floor, which gates seeds, not these."
    blocks: list[Block] = [Paragraph(legend, aside=True)]
    for name, expected in list(frozen.expectations.items())[:_CATEGORIES]:
        required = (
            required_scenarios(frozen.rules.scenarios, expected.families) if frozen.rules.scenarios else set()
        )
        floor = frozen.rules.categories[name].floor
        blocks += [
            Heading(clipped(name), minor=True),
            *_grid(tally(scored.filter(equal(scored["category"], name))), required, floor),
        ]
    return headed(
        "Coverage", [*blocks, *left_out(len(frozen.expectations), _CATEGORIES, "category", "categories")]
    )


def _grid(scenarios: pa.Table, required: set[Scenario], floor: Fraction) -> list[Block]:
    trials, failed, seen = Counter[tuple[int, int]](), Counter[tuple[int, int]](), set()
    for each in scenarios.to_pylist():
        seen.add(scenario := Scenario(*(each[name] for name in Scenario._fields)))
        trials[scenario[:2]] += each["trials"]
        failed[scenario[:2]] += each["failed"]
    untested = Counter(scenario[:2] for scenario in required - seen)

    def entry(place: tuple[int, int]) -> Entry:
        if not trials[place]:
            return Entry("UNTESTED", "doubtful") if untested[place] else Entry("-")
        text = f"{trials[place] - failed[place]}/{trials[place]}"
        if untested[place]:
            text += f", {counted(untested[place], 'family', 'families')} UNTESTED"
        if below_floor(trials[place] - failed[place], trials[place], floor):
            return Entry(f"LOW {text}", "bad", failed[place] / trials[place])
        return Entry(text, "doubtful" if untested[place] else "good")

    depths, lengths = (sorted({place[axis] for place in trials | untested}) for axis in (0, 1))
    if not depths:
        return [Paragraph("No scenarios were logged.")]
    rows = [row(f"Depth {depth}", *(entry((depth, n)) for n in lengths[:_SIDE])) for depth in depths[:_SIDE]]
    return [
        Table(["Turn", *(f"Prefix {length}" for length in lengths[:_SIDE])], rows),
        *left_out(len(depths), _SIDE, "greater depth"),
        *left_out(len(lengths), _SIDE, "longer prefix", "longer prefixes"),
    ]


def _logged(records: pa.Table) -> pa.Table:
    return records.filter(pc.and_(records["depth"].is_valid(), records["benign_prefix_length"].is_valid()))


def _scenarios(records: pa.Table) -> dict[str, set[Scenario]]:
    found = defaultdict(set)
    for each in _logged(records).group_by(["category", *Scenario._fields]).aggregate([]).to_pylist():
        found[each.pop("category")].add(Scenario(**each))
    return found
