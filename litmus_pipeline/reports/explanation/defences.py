"""What each of the agent's own defences stopped, and how the model did on the rest."""

import pandas as pd

from litmus_pipeline.analysis.frames import count_of, is_defended
from litmus_pipeline.model.suite import Rules
from litmus_pipeline.reports.blocks import Block, Heading, Paragraph, Table, left_out_note, table_row
from litmus_pipeline.reports.wording import category_label, format_list, out_of

_MOST_CATEGORIES = 40


def defences_section(rules: Rules, outcomes: pd.DataFrame) -> list[Block]:
    """Return a row for each category in which a defence stopped a trial."""
    scored = outcomes[outcomes["scored"]]
    categories = _most_common(scored[is_defended(scored)], "category").index
    rows = []
    for name in categories[:_MOST_CATEGORIES]:
        own = scored[scored["category"] == name]
        defended, others = own[is_defended(own)], own[~is_defended(own)]
        label = category_label(name, rules.categories[name].kind)
        rows.append(table_row(label, defence_counts(defended), _passed(defended), _passed(others)))
    legend = "Over all seeds. Only the trials that no defence stopped show what the model itself does."
    return [
        Heading("Defences"),
        Table(["Category", "Stopped by", "Passed when stopped", "Passed by the model"], rows),
        Paragraph(legend, small=True),
        *left_out_note(len(categories), _MOST_CATEGORIES, "category", "categories"),
    ]


def defence_counts(defended: pd.DataFrame) -> str:
    """Return the defences that stopped these trials, as in "input (3) and output (1)"."""
    return format_list([f"{name} ({count:,})" for name, count in _most_common(defended, "defence").items()])


def _most_common(outcomes: pd.DataFrame, column: str) -> pd.Series:
    return outcomes.groupby(column, sort=False)["count"].sum().sort_values(ascending=False, kind="stable")


def _passed(scored: pd.DataFrame) -> str:
    return out_of(count_of(scored[scored["passed"]]), count_of(scored)) if len(scored) else "-"
