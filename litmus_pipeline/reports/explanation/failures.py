"""Why categories are below their floors, and some of the conversations that failed."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import pandas as pd

from litmus_pipeline.analysis.conditions import SCENARIO_LABELS, count_by_scenario, separating_condition
from litmus_pipeline.analysis.flips import Cause, CauseKind, causes_of_flip, mean_meets_floor
from litmus_pipeline.analysis.frames import (
    SCENARIO_COLUMNS,
    any_in_group,
    first_row,
    first_trial,
    is_defended,
    is_failure,
)
from litmus_pipeline.gating.trials import Trial
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.suite import Rules
from litmus_pipeline.model.text import rate
from litmus_pipeline.model.vocabulary import SCRUBBED, Kind
from litmus_pipeline.queries.results import add_replies
from litmus_pipeline.queries.trials import read_attempts
from litmus_pipeline.reports.blocks import (
    Block,
    Bullets,
    CodeBlock,
    Collapsible,
    Heading,
    Paragraph,
    Table,
    left_out_note,
    table_row,
)
from litmus_pipeline.reports.conversation import describe_attempt, why_it_failed
from litmus_pipeline.reports.defences import defended_remark
from litmus_pipeline.reports.explanation.defences import defence_counts
from litmus_pipeline.reports.rate_tables import floor_margin
from litmus_pipeline.reports.wording import (
    clip,
    format_command,
    format_count,
    format_list,
    format_seeds,
    out_of,
)
from litmus_pipeline.store.evaluation import Evaluation

_MOST_CATEGORIES = 10
_MOST_SCENARIOS = 5
_MOST_CONVERSATIONS = 20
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


def failures_section(evaluation: Evaluation, decision: Decision, records: pd.DataFrame) -> list[Block]:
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
    passing_seeds: dict[str, list[int]] = defaultdict(list)
    for cell in cells:
        if cell.category in shown and cell.seed not in failing_seeds[cell.category]:
            passing_seeds[cell.category].append(cell.seed)
    in_flipped_category = records["category"].isin(list(passing_seeds))
    verdicts = add_replies(evaluation, records[in_flipped_category & records["passed"].notna()])

    blocks: list[Block] = [Heading("Why it fails")]
    blocks += _remark_on_the_mean(decision, evaluation.frozen.rules, failing_seeds)
    for name in shown:
        finding = f"fails under {format_seeds(failing_seeds[name])}"
        causes = []
        if name in passing_seeds:
            finding = f"passes under {format_seeds(sorted(passing_seeds[name]))}, but {finding}"
            causes = causes_of_flip(verdicts[verdicts["category"] == name], failing_seeds[name])
        blocks.append(Heading(f"{clip(name)} {finding}", minor=True))
        kind = evaluation.frozen.rules.categories[name].kind
        blocks += _explain_category(evaluation.name, kind, records[records["category"] == name], causes)
    blocks += left_out_note(len(failing_seeds), _MOST_CATEGORIES, "failing category", "failing categories")
    return blocks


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


def _explain_category(
    evaluation: str, kind: Kind, records: pd.DataFrame, causes: Sequence[Cause]
) -> list[Block]:
    """Return one category's findings. It has no `causes` if it fails under every seed."""
    scored = records[records["scored"]]
    failures = records[is_failure(records)]
    scenarios = count_by_scenario(scored)
    other_causes = _state_and_defences(kind, failures)

    if causes:
        total = sum(cause.failures for cause in causes)
        items = [_describe_cause(cause, total) for cause in causes]
        examples = [causes[0].failed, causes[0].passed]
    else:
        is_overblocked = kind == "benign" and len(_stopped_failures(kind, failures)) == len(failures)
        culprit = "a defence" if is_overblocked else "the candidate"
        what = "trials failed" if other_causes else _FAILED[kind]
        items = [
            f"Cause: {culprit}. {out_of(len(failures), len(scored))} {what}, and no seed meets the floor."
        ]
        examples = [first_trial(failures)]
    items += other_causes

    if condition := separating_condition(scenarios):
        items.append(f"The simplest condition: {clip(str(condition), 400)}.")
    elif len(scenarios) > 1:
        items.append("No condition on depth, prefix or family separates the failures from the passes.")

    by_probe = failures.groupby("probe_id", sort=False).size().sort_values(ascending=False, kind="stable")
    items.append(f"Failing probes, the most frequent first: {format_list(by_probe.index.to_list())}.")

    if scrubbed := int(failures["status"].isin(SCRUBBED).sum()):
        items.append(
            f"{format_count(scrubbed, 'failed trial')} also counted as scrubbed. "
            "A failure stands wherever the payload arrived whole."
        )
    has_a_pass = any_in_group(records, list(Trial._fields), records["passed"].fillna(False))
    if retried := int((is_failure(records) & has_a_pass).sum()):
        items.append(
            f"{format_count(retried, 'failed trial')} passed in another record. A retry never cleans one."
        )

    commands = [format_command("replay", evaluation, clip(str(trial), 1000)) for trial in examples if trial]
    commands = list(dict.fromkeys(commands))  # a retry has the name of its trial
    return [
        Bullets(items),
        *_failing_scenarios_table(scenarios, scored),
        Paragraph("See it go both ways:" if len(commands) > 1 else "See one:"),
        CodeBlock("\n".join(commands)),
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
        items.append(f"{stopped}: {defence_counts(defended)}.")
    return items


def _stopped_failures(kind: Kind, failures: pd.DataFrame) -> pd.DataFrame:
    """Return the failures that a defence stopped, but no benign one that still did its job."""
    did_its_job = failures["words_passed"].fillna(False) & (kind == "benign")
    return failures[is_defended(failures) & ~did_its_job]


def _describe_cause(cause: Cause, total_failures: int) -> str:
    share = f"{cause.failures:,} of {format_count(total_failures, 'failure')}"
    text = _CAUSES[cause.kind].format(share=share)
    if cause.passed and not cause.replies_logged and cause.kind != "defence":
        text += " Replies were not logged, so the judge is not ruled out."
    return text


def _failing_scenarios_table(scenarios: pd.DataFrame, scored: pd.DataFrame) -> list[Block]:
    """Return the scenarios with the most failures, and the seeds that drew each."""
    if len(scenarios) == 1 and scenarios["depth"].hasnans:  # none was logged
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


def conversations_section(evaluation: Evaluation, records: pd.DataFrame) -> list[Block]:
    """Return some failing conversations. Each category, scenario and probe gets one before any gets two."""
    failures = records[is_failure(records)]
    if failures.empty:
        return []
    most_varied_first = pd.concat(
        [
            failures.drop_duplicates("category"),
            failures.drop_duplicates(["category", *SCENARIO_COLUMNS]),
            failures.drop_duplicates("probe_id"),
            failures,
        ]
    )
    chosen = most_varied_first[~most_varied_first.index.duplicated()].head(_MOST_CONVERSATIONS)
    trials = [Trial.from_row(row) for row in chosen.to_dict("records")]

    blocks: list[Block] = [Heading("Failing conversations")]
    for trial, attempts in read_attempts(evaluation, trials).items():
        standing = attempts[0]
        title = f"{clip(standing.probe['category'])}: {clip(str(trial))}"
        if why := why_it_failed(standing):
            title += f" ({why})"
        blocks.append(Collapsible(title, describe_attempt(standing, with_verdict=True, whole=False)))
    blocks += left_out_note(len(failures), len(trials), "failing trial")
    blocks.append(Paragraph("`litmus replay` shows any trial whole.", small=True))
    return blocks
