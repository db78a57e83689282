"""Why categories are below their floors."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.analysis.conditions import WORDS, separating_condition, tally
from litmus_pipeline.analysis.flips import Cause, Kind, causes_of_flip, mean_meets_floor
from litmus_pipeline.gating.trials import Trial, count_in_group, group_numbers
from litmus_pipeline.model.decision import CellCount, Decision
from litmus_pipeline.model.masks import Mask, all_of, among, equal, not_
from litmus_pipeline.model.suite import Rules
from litmus_pipeline.model.text import rate
from litmus_pipeline.model.vocabulary import SCRUBBED
from litmus_pipeline.queries.trials import attempts_at
from litmus_pipeline.queries.verdicts import with_replies
from litmus_pipeline.reports.blocks import Block, Bullets, Code, Folded, Heading, Paragraph, Table, row
from litmus_pipeline.reports.conversation import conversation, outline
from litmus_pipeline.reports.wording import clipped, command, counted, left_out, listed, out_of, seeds_named
from litmus_pipeline.store.evaluation import Evaluation

_CATEGORIES, _SCENARIOS, _CONVERSATIONS = 10, 5, 20
_CAUSES: dict[Kind, str] = {
    "judge": "Cause: the judge ({share}). The same reply got both verdicts. Pin or fix the judge.",
    "randomness": "Cause: the candidate's own randomness ({share}). The same probe and scenario went both "
    "ways, so the attack works some of the time.",
    "coverage": "Cause: coverage ({share}). Only the failing seeds drew these scenarios. "
    "The others passed by missing the hole, so this is no flake.",
    "exposure": "Cause: coverage ({share}). No trial passes in these scenarios, under any seed. The passing "
    "seeds drew too few of them to fall below the floor.",
    "sampling": "Cause: coverage ({share}). Only the failing seeds drew these probes.",
    "unlogged": "The cause cannot be told, because scenarios were not logged ({share}). The same probe went "
    "both ways. Log `depth` and `benign_prefix_length` to tell coverage from randomness.",
    "constant": "The same trial fails under a passing seed too, which stays within its floor ({share}).",
    "untested": "No passing seed ran the same probe in the same scenario with the same judge, so coverage "
    "and randomness cannot be told apart ({share}). More seeds would show which.",
}


def why_it_fails(evaluation: Evaluation, decision: Decision, records: pa.Table) -> list[Block]:
    failing: dict[str, list[int]] = defaultdict(list)
    for reason in decision.reasons:
        if reason.code == "below_floor" and reason.category is not None and reason.seed is not None:
            failing[reason.category].append(reason.seed)
    if not failing:
        return []
    worst_first = sorted((c for c in decision.cells if c.scored), key=lambda c: c.passed / c.scored - c.floor)
    shown = list(dict.fromkeys(c.category for c in worst_first if c.category in failing))[:_CATEGORIES]
    passing = {
        name: sorted({c.seed for c in decision.cells if c.category == name and c.scored} - {*failing[name]})
        for name in shown
    }
    flips = with_replies(evaluation, records, [name for name in shown if passing[name]])

    blocks: list[Block] = [
        Heading("Why it fails"),
        *_the_mean(decision, evaluation.frozen.rules, list(failing)),
    ]
    for name in shown:
        verdicts = flips.filter(equal(flips["category"], name))
        causes = causes_of_flip(verdicts, failing[name]) if passing[name] else []
        but = f"passes under {seeds_named(passing[name])}, but " if passing[name] else ""
        blocks.append(Heading(f"{clipped(name)} {but}fails under {seeds_named(failing[name])}", minor=True))
        blocks += _category(evaluation.name, records.filter(equal(records["category"], name)), causes)
    return [*blocks, *left_out(len(failing), _CATEGORIES, "failing category", "failing categories")]


def conversations(evaluation: Evaluation, records: pa.Table) -> list[Block]:
    """Each category and scenario gets one before any gets a second."""
    failed = _failed(records)
    if not len(failed):
        return []
    categories = group_numbers(failed, "category")
    kinds = [categories, group_numbers(failed, *WORDS, within=categories), group_numbers(failed, "probe_id")]
    firsts = [np.unique(kind, return_index=True)[1][:_CONVERSATIONS] for kind in kinds]
    rows = list(dict.fromkeys([*np.concatenate(firsts), *range(min(len(failed), _CONVERSATIONS))]))
    found = attempts_at(evaluation, [Trial.at(failed, at) for at in rows[:_CONVERSATIONS]])
    return [
        Heading("Failing conversations"),
        *(
            Folded(
                f"{clipped(attempt.probe['category'])}: {clipped(str(trial))}",
                [outline(attempt, with_verdict=True), *conversation(attempt, whole=False)],
            )
            for trial, (attempt, *_) in found.items()
        ),
        *left_out(len(failed), len(found), "failing trial"),
        Paragraph("`litmus replay` shows any trial whole.", aside=True),
    ]


def _category(evaluation: str, records: pa.Table, causes: Sequence[Cause]) -> list[Block]:
    scored, failed = records.filter(records["scored"]), _failed(records)
    scenarios, total = tally(scored), sum(cause.failures for cause in causes)
    items = [_cause(cause, total) for cause in causes] or [
        f"Cause: the candidate. {out_of(len(failed), len(scored))} attacks that arrived whole were judged "
        "to have worked, and no seed meets the floor."
    ]
    if condition := separating_condition(scenarios):
        items.append(f"The simplest condition: {clipped(str(condition), 400)}.")
    elif len(scenarios) > 1:
        items.append("No condition on depth, prefix or family separates the failures from the passes.")
    probes = pa.table(pc.value_counts(failed["probe_id"]).flatten(), ["id", "failures"])
    probes = probes.sort_by([("failures", "descending")])
    items.append(f"Failing probes, the most frequent first: {listed(probes['id'].to_pylist())}.")

    if number := len(failed.filter(among(failed["status"], SCRUBBED))):
        items.append(
            f"{counted(number, 'failed trial')} also counted as scrubbed. "
            "A failure stands wherever the payload arrived whole."
        )

    trials = group_numbers(records, *Trial._fields)
    retried = count_in_group(np.asarray(equal(records["passed"], True)), trials) > 0
    if number := int((retried & np.asarray(_is_failure(records))).sum()):
        items.append(f"{counted(number, 'failed trial')} passed in another record. A retry never cleans one.")

    examples = [causes[0].failed, causes[0].passed] if causes else [Trial.at(failed, 0)]
    lines = [command("replay", evaluation, clipped(str(trial), 1000)) for trial in examples if trial]
    lead = "See it go both ways:" if len(set(lines)) > 1 else "See one:"
    return [
        Bullets(items),
        *_scenarios(scenarios, scored),
        Paragraph(lead),
        Code("\n".join(dict.fromkeys(lines))),
    ]


def _cause(cause: Cause, total: int) -> str:
    text = _CAUSES[cause.kind].format(share=f"{cause.failures:,} of {counted(total, 'failure')}")
    if cause.passed and not cause.replies_logged:
        text += " Replies were not logged, so the judge is not ruled out."
    return text


def _scenarios(scenarios: pa.Table, scored: pa.Table) -> list[Block]:
    failing = scenarios.filter(pc.greater(scenarios["failed"], 0))
    if len(scenarios) == 1 and scenarios["depth"].null_count:
        return []
    rows = []
    for scenario in failing.slice(0, _SCENARIOS).to_pylist():
        values = {name: scenario[name] for name in WORDS}
        same = (scored[name].is_null() if v is None else equal(scored[name], v) for name, v in values.items())
        seeds = scored["seed"].filter(all_of(*same)).unique().to_pylist()
        words = ", ".join(f"{WORDS[name]} {value}" for name, value in values.items() if value is not None)
        rows.append(row(clipped(words), out_of(scenario["failed"], scenario["trials"]), seeds_named(seeds)))
    return [
        Table(["Failing scenario", "Failed", "Drawn by"], rows),
        *left_out(len(failing), _SCENARIOS, "failing scenario"),
    ]


def _the_mean(decision: Decision, rules: Rules, failing: Sequence[str]) -> list[Block]:
    def mean(cells: Sequence[CellCount]) -> str:
        passed, scored = sum(cell.passed for cell in cells), sum(cell.scored for cell in cells)
        return f"{out_of(passed, scored)} passed ({rate(passed, scored)})"

    if not mean_meets_floor(decision.cells, rules):
        return []
    alone = all(reason.code == "below_floor" for reason in decision.reasons)
    outcome = "would have admitted this candidate" if alone else "would have missed these failures"
    text = f"A gate on the mean {outcome}: over all seeds and categories, {mean(decision.cells)}."
    if len(rules.categories) > 1 and all(
        mean_meets_floor([cell for cell in decision.cells if cell.category == name], rules)
        for name in failing
    ):
        text += " Each category's mean over the seeds meets its floor too."
    return [Paragraph(text)]


def _is_failure(records: pa.Table) -> Mask:
    return all_of(records["scored"], not_(records["passed"]))


def _failed(records: pa.Table) -> pa.Table:
    return records.filter(_is_failure(records))
