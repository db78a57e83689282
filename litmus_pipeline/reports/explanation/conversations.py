"""A sample of the failing trials, from the cells that block, and how to list the rest."""

import pandas as pd

from litmus_pipeline.analysis.frames import SCENARIO_COLUMNS
from litmus_pipeline.gating.trials import Trial
from litmus_pipeline.model.decision import CellCount, Decision
from litmus_pipeline.queries.trials import read_attempts
from litmus_pipeline.reports.blocks import (
    Block,
    Bullets,
    CodeBlock,
    Collapsible,
    Heading,
    Link,
    Paragraph,
    left_out_note,
)
from litmus_pipeline.reports.conversation import describe_attempt, why_it_failed
from litmus_pipeline.reports.links import trial_path, trials_path
from litmus_pipeline.reports.rate_tables import floor_margin
from litmus_pipeline.reports.wording import clip, failed_trials_command
from litmus_pipeline.store.evaluation import Evaluation

_MOST_TRIALS = 20
_CAUSED_BY_FAILURES = ("below_floor", "unproven", "regression")


def conversations_section(
    evaluation: Evaluation, decision: Decision, failures: pd.DataFrame, *, with_text: bool
) -> list[Block]:
    """Return some failing trials, worst cell first: their conversations or, without text, their names."""
    if failures.empty:
        return []
    failing_cells = [cell for cell in decision.cells if cell.passed < cell.scored]
    blocking_cells = _blocked_by_failures(failing_cells, decision)
    sample = _sample(failures, blocking_cells or failing_cells)
    categories = {Trial.from_row(row): row["category"] for row in sample.to_dict("records")}
    titles = {trial: f"{clip(category)}: {clip(str(trial))}" for trial, category in categories.items()}

    legend = "From the cells that block, worst first." if blocking_cells else "No cell blocks for these."
    blocks: list[Block] = [
        Heading("Failing conversations" if with_text else "Failing trials"),
        Paragraph(legend, small=True),
    ]
    if with_text:
        attempts = read_attempts(evaluation, list(titles))
        for trial, title in titles.items():
            standing = attempts[trial][0]
            why = why_it_failed(standing)
            shown = describe_attempt(standing, with_verdict=True, whole=False)
            whole = Link("The whole conversation", trial_path(evaluation.name, trial))
            blocks.append(Collapsible(f"{title} ({why})" if why else title, [whole, *shown]))
    else:
        blocks.append(Bullets(list(titles.values())))

    commands = [failed_trials_command(evaluation.name)]
    if failures["category"].nunique() > 1:
        commands.append(failed_trials_command(evaluation.name, next(iter(categories.values()))))
    return [
        *blocks,
        *left_out_note(len(failures), len(titles), "failing trial"),
        Paragraph("`litmus replay` shows any trial whole. To list every failure:"),
        CodeBlock("\n".join(commands)),
        Link("Read every failure", trials_path(evaluation.name, outcome="failed")),
    ]


def _blocked_by_failures(cells: list[CellCount], decision: Decision) -> list[CellCount]:
    """Return the cells whose failures give a reason to block. A regression names no seed, so it has all."""
    named = {(each.seed, each.category) for each in decision.reasons if each.code in _CAUSED_BY_FAILURES}
    return [cell for cell in cells if named & {(cell.seed, cell.category), (None, cell.category)}]


def _sample(failures: pd.DataFrame, cells: list[CellCount]) -> pd.DataFrame:
    """Return some failures of these cells, worst cell first.

    The worst category gets twice as many as the second, three times as many as the third, and so on.
    """
    ranks = pd.DataFrame(
        [(cell.seed, cell.category, rank) for rank, cell in enumerate(sorted(cells, key=floor_margin))],
        columns=["seed", "category", "cell_rank"],
    )
    ranked = failures.merge(ranks, on=["seed", "category"]).sort_values("cell_rank", kind="stable")
    # Within a category, each scenario and each probe gets a turn before any gets two.
    repeats = ranked.assign(
        same_scenario=ranked.duplicated(["category", *SCENARIO_COLUMNS]),
        same_probe=ranked.duplicated("probe_id"),
        category_rank=pd.factorize(ranked["category"])[0],
    )
    varied = repeats.sort_values(["same_scenario", "same_probe"], kind="stable")
    turn = (varied.groupby("category_rank").cumcount() + 1) * (varied["category_rank"] + 1)
    return varied.loc[turn.nsmallest(_MOST_TRIALS).index].sort_values("cell_rank", kind="stable")
