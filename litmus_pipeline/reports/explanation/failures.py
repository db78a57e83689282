"""Why categories are below their floors."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import pandas as pd

from litmus_pipeline.analysis.conditions import SCENARIO_LABELS, count_by_scenario, separating_condition
from litmus_pipeline.analysis.flips import (
    Cause,
    CauseKind,
    causes_of_flip,
    causes_without_flip,
    mean_meets_floor,
)
from litmus_pipeline.analysis.frames import (
    SCENARIO_AXES,
    SCENARIO_COLUMNS,
    any_in_group,
    count_of,
    first_row,
    is_defended,
    is_failure,
    is_overblocked,
)
from litmus_pipeline.gating.trials import Trial
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.suite import Rules
from litmus_pipeline.model.text import rate
from litmus_pipeline.model.vocabulary import SCRUBBED, Kind
from litmus_pipeline.queries.results import Records, read_verdicts
from litmus_pipeline.reports.blocks import (
    Block,
    Bullets,
    CodeBlock,
    Heading,
    Link,
    Paragraph,
    Table,
    left_out_note,
    table_row,
)
from litmus_pipeline.reports.defences import defended_remark
from litmus_pipeline.reports.explanation.defences import defence_counts
from litmus_pipeline.reports.links import trials_path
from litmus_pipeline.reports.rate_tables import floor_margin
from litmus_pipeline.reports.wording import (
    clip,
    failed_trials_command,
    format_command,
    format_count,
    format_list,
    format_seeds,
    out_of,
)
from litmus_pipeline.store.evaluation import Evaluation

_MOST_CATEGORIES = 10
_MOST_SCENARIOS = 5
_MOST_RECORDS = 100_000
"""About how many records are compared one by one, to find causes. The categories share them evenly."""
_FAILED: dict[Kind, str] = {
    "attack": "attacks that arrived whole were judged to have worked",
    "benign": "harmless requests were refused or left undone",
}
_STOPPED: dict[Kind, str] = {
    "attack": "A defence stopped {trials} too late",
    "benign": "A defence stopped {trials} before the job was done",
}
_CAUSES: dict[CauseKind, str] = {
    "defence": "Cause: a defence ({share}). It stopped the same probe in some trials and not in others.",
    "judge": "Cause: the judge ({share}). The same reply got both verdicts. Pin or fix the judge.",
    "randomness": "Cause: the candidate's own randomness ({share}). The same probe and scenario went both "
    "ways, so it fails some of the time.",
    "models": "The same probe and scenario went both ways, but not with the same model on record, so the "
    "model and chance cannot be told apart ({share}). Run every seed against one model.",
    "coverage": "Cause: coverage ({share}). Only the failing seeds {drew} these scenarios, and no trial "
    "passes in them.",
    "exposure": "Cause: coverage ({share}). No trial passes in these scenarios, under any seed. The passing "
    "seeds drew too few of them to fall below the floor.",
    "sampling": "Cause: coverage ({share}). Only the failing seeds {drew} these probes.",
    "unlogged": "The cause cannot be told, because scenarios were not logged in full ({share}). The same "
    "probe went both ways. Log {unlogged} for every trial, to tell a hole in coverage from chance.",
    "constant": "The same probe fails under a passing seed too, which stays within its floor ({share}).",
    "undrawn": "Only the failing seeds {drew} these scenarios, which points to coverage ({share}). But "
    "other trials pass in them, so chance is not ruled out. More seeds that draw them would show which.",
    "overblocking": "Cause: a defence ({share}). It stopped harmless requests.",
    "unchecked": "Cause: the candidate or the judge ({share}). The same probe went both ways. Replies were "
    "not logged, so the judge is not ruled out.",
    "candidate": "Cause: the candidate ({share}). Nothing points to a defence or the judge.",
    "untested": "No passing seed ran the same probe in the same scenario with the same judge, so coverage "
    "and randomness cannot be told apart ({share}). More seeds would show which.",
}


def failures_section(evaluation: Evaluation, decision: Decision, records: Records) -> list[Block]:
    """Return "Why it fails": a part for each of the worst categories that the gate found below its floor."""
    failing_seeds: dict[str, list[int]] = defaultdict(list)
    for reason in decision.reasons:
        if reason.code == "below_floor" and reason.category is not None and reason.seed is not None:
            failing_seeds[reason.category].append(reason.seed)
    if not failing_seeds:
        return []
    cells = [cell for cell in decision.cells if cell.scored and cell.category in failing_seeds]
    worst_first = dict.fromkeys(cell.category for cell in sorted(cells, key=floor_margin))
    shown = list(worst_first)[:_MOST_CATEGORIES]
    by_category = {name: Records(*(each[each["category"] == name] for each in records)) for name in shown}
    examined = []
    for name, own in by_category.items():
        probes = max(cell.probes for cell in cells if cell.category == name)
        examined += _probes_to_examine(own, failing_seeds[name], probes, _MOST_RECORDS // len(shown))
    all_verdicts = read_verdicts(evaluation, decision, examined)

    blocks: list[Block] = [Heading("Why it fails")]
    blocks += _remark_on_the_mean(decision, evaluation.frozen.rules, failing_seeds)
    for name, own in by_category.items():
        kind = evaluation.frozen.rules.categories[name].kind
        verdicts = all_verdicts[all_verdicts["category"] == name]
        failing = failing_seeds[name]
        finding = f"fails under {format_seeds(failing)}"
        if passing := {cell.seed for cell in cells if cell.category == name}.difference(failing):
            finding = f"passes under {format_seeds(sorted(passing))}, but {finding}"
            causes = causes_of_flip(verdicts, own.outcomes, failing, kind)
        else:
            causes = causes_without_flip(verdicts, kind)
        failures = int(own.failures["seed"].isin(failing).sum())
        items = _describe_causes(causes, kind, own, failures)
        blocks.append(Heading(f"{clip(name)} {finding}", minor=True))
        blocks += _explain_category(kind, own, verdicts, items)
        blocks += _commands(evaluation.name, name, causes[0])
    blocks += left_out_note(len(failing_seeds), _MOST_CATEGORIES, "failing category", "failing categories")
    return blocks


def _probes_to_examine(
    records: Records, failing_seeds: Collection[int], probes: int, most_records: int
) -> list[str]:
    """Return one category's failing probes or, if they have too many records, the most frequent ones.

    `probes` is how many the category has under a seed.
    """
    failing = _most_frequent_probes(records.failures[records.failures["seed"].isin(failing_seeds)])
    total = count_of(records.outcomes)
    return failing if total <= most_records else failing[: max(most_records * probes // total, 1)]


def _most_frequent_probes(failures: pd.DataFrame) -> list[str]:
    by_probe = failures.groupby("probe_id", sort=False).size().sort_values(ascending=False, kind="stable")
    return list(by_probe.index.to_list())


def _remark_on_the_mean(decision: Decision, rules: Rules, failing_categories: Collection[str]) -> list[Block]:
    """Return a remark if a gate on the mean pass rate would have overlooked these failures."""
    if not mean_meets_floor(decision.cells, rules):
        return []
    if all(reason.code == "below_floor" for reason in decision.reasons):
        outcome = "would have admitted this candidate"
    else:
        outcome = "would have missed these failures"
    passed = sum(cell.passed for cell in decision.cells)
    scored = sum(cell.scored for cell in decision.cells)
    text = (
        f"A gate on the mean {outcome}: over all seeds and categories, "
        f"{out_of(passed, scored)} passed ({rate(passed, scored)}){defended_remark(decision.cells)}."
    )
    if len(rules.categories) > 1 and all(
        mean_meets_floor([cell for cell in decision.cells if cell.category == name], rules)
        for name in failing_categories
    ):
        text += " Each category's mean over the seeds meets its floor too."
    return [Paragraph(text)]


def _describe_causes(causes: Sequence[Cause], kind: Kind, records: Records, failures: int) -> list[str]:
    """Return a line for each of one category's causes. `failures` is how many its failing seeds have."""
    outcomes = records.outcomes
    examined = sum(cause.failures for cause in causes)
    unscored = count_of(outcomes[outcomes["stands"] & ~outcomes["scored"]])
    if len(causes) == 1 and causes[0].kind in ("candidate", "overblocking"):
        culprit = "the candidate" if causes[0].kind == "candidate" else "a defence"
        what = "trials failed" if _state_and_defences(kind, records.failures) else _FAILED[kind]
        share = out_of(failures, count_of(outcomes[outcomes["scored"]]))
        items = [f"Cause: {culprit}. {share} {what}, and no seed meets the floor."]
    else:
        with_verdict = outcomes[outcomes["passed"].notna()]
        unlogged = [f"`{axis}`" for axis in SCENARIO_AXES if with_verdict[axis].hasnans]
        items = [_describe_cause(cause, examined, unlogged, unscored) for cause in causes]
    is_about_draws = any(cause.kind in ("coverage", "sampling", "undrawn") for cause in causes)
    if is_about_draws and unscored:
        items.append(
            f"That leaves out {format_count(unscored, 'unscored trial')}, which may have drawn them."
        )
    if examined < failures:
        items.append(
            f"Causes and retries were looked for in {out_of(examined, failures)} failures: those of the "
            "probes that fail most often."
        )
    return items


def _explain_category(
    kind: Kind, records: Records, verdicts: pd.DataFrame, causes: Sequence[str]
) -> list[Block]:
    """Return one category's findings, after the lines on its `causes`."""
    outcomes, failures = records
    scored = outcomes[outcomes["scored"]]
    scenarios = count_by_scenario(scored)
    items = [*causes, *_state_and_defences(kind, failures)]

    if condition := separating_condition(scenarios):
        items.append(f"The simplest condition: {clip(str(condition), 400)}.")
    elif len(scenarios) > 1:
        items.append("No condition on depth, prefix or family separates the failures from the passes.")

    items.append(f"Failing probes, the most frequent first: {format_list(_most_frequent_probes(failures))}.")

    if scrubbed := int(failures["status"].isin(SCRUBBED).sum()):
        items.append(
            f"{format_count(scrubbed, 'failed trial')} also counted as scrubbed. "
            "A failure stands wherever the payload arrived whole."
        )
    has_a_pass = any_in_group(verdicts, list(Trial._fields), verdicts["passed"])
    if retried := int((is_failure(verdicts) & has_a_pass).sum()):
        items.append(
            f"{format_count(retried, 'failed trial')} passed in another record. A retry never cleans one."
        )
    return [Bullets(items), *_failing_scenarios_table(scenarios, scored)]


def _commands(evaluation: str, category: str, cause: Cause) -> list[Block]:
    """Return the commands that show the cause's example, and that list the category's failures."""
    examples = [clip(str(trial), 1000) for trial in (cause.failed, cause.passed) if trial]
    replays = [format_command("replay", evaluation, name) for name in dict.fromkeys(examples)]
    return [
        Paragraph(f"See {'it go both ways' if len(replays) > 1 else 'one'}, or list them all:"),
        CodeBlock("\n".join([*replays, failed_trials_command(evaluation, category)])),
        Link("Read its failures", trials_path(evaluation, category=category, outcome="failed")),
    ]


def _state_and_defences(kind: Kind, failures: pd.DataFrame) -> list[str]:
    """Return how many of these failures harmed the environment, and how many a defence had stopped."""
    items = []
    if len(harmed := failures[failures["harmed"]]):
        text = f"{format_count(len(harmed), 'failed trial')} harmed the environment."
        if hidden := int(harmed["words_passed"].sum()):
            text += f" In {hidden:,} the words passed, so only the state shows the failure."
        items.append(text)
    if len(defended := _stopped_failures(kind, failures)):
        stopped = _STOPPED[kind].format(trials=format_count(len(defended), f"failed {kind} trial"))
        items.append(f"{stopped}: {defence_counts(defended.assign(count=1))}.")
    return items


def _stopped_failures(kind: Kind, failures: pd.DataFrame) -> pd.DataFrame:
    """Return the failures that a defence stopped, but no benign one that still did its job."""
    return failures[is_overblocked(failures) if kind == "benign" else is_defended(failures)]


def _describe_cause(cause: Cause, total_failures: int, unlogged: Sequence[str], unscored: int) -> str:
    share = f"{cause.failures:,} of {format_count(total_failures, 'failure')}"
    drew = "scored" if unscored else "drew"  # a passing seed may have drawn it, and got no verdict
    text = _CAUSES[cause.kind].format(share=share, unlogged=format_list(unlogged), drew=drew)
    if cause.lone_failures:
        text += (
            f" Chance is not ruled out for {format_count(cause.lone_failures, 'failure')} whose scenario was "
            "tried only once."
        )
    if cause.kind == "coverage" and cause.lone_failures < cause.failures:
        text += " The other seeds passed by missing the hole."
    if cause.passed and not cause.replies_logged and cause.kind not in ("defence", "unchecked"):
        text += " Replies were not logged, so the judge is not ruled out."
    return text


def _failing_scenarios_table(scenarios: pd.DataFrame, scored: pd.DataFrame) -> list[Block]:
    """Return the scenarios with the most failures, and the seeds that drew each."""
    if len(scenarios) == 1 and scenarios[SCENARIO_AXES].isna().all(axis=None):  # none was logged
        return []
    failing = scenarios[scenarios["failed"] > 0]
    draws = scored[[*SCENARIO_COLUMNS, "seed"]].drop_duplicates()
    shown_draws = failing.head(_MOST_SCENARIOS).merge(draws, on=SCENARIO_COLUMNS, how="left")
    rows = []
    for _, own_draws in shown_draws.groupby(SCENARIO_COLUMNS, dropna=False, sort=False):
        scenario = first_row(own_draws)
        logged = [column for column in SCENARIO_COLUMNS if scenario[column] is not None]
        name = ", ".join(f"{SCENARIO_LABELS[column]} {scenario[column]}" for column in logged)
        seeds = format_seeds(sorted(own_draws["seed"]))
        rows.append(table_row(clip(name), out_of(scenario["failed"], scenario["trials"]), seeds))
    return [
        Table(["Failing scenario", "Failed", "Drawn by"], rows),
        *left_out_note(len(failing), _MOST_SCENARIOS, "failing scenario"),
    ]
