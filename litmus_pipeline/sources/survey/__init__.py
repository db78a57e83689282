"""Finding out what logs or a table hold, so that `litmus init --from` can draft a suite.

logs.py     Recognises and counts a tool's logs
table.py    Reads any table whole, and chooses its columns by their names and values
results.py  Surveys a table of results
probes.py   Surveys a table of probes, and copies one that cannot be a manifest as it is
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

OPTIONS_SHOWN = 12
"""The most values that a draft lists for the user to choose from."""


@dataclass
class Survey:
    """What was found in logs or in a table."""

    categories: dict[str, int]
    """For each category, the most trials that any one seed has."""
    classes: dict[str, int]
    """The same for each adversarial class."""
    remarks: list[str] = field(default_factory=list)
    """What the user must know before running the suite."""

    # For logs and results
    seeds: list[int] = field(default_factory=list)
    key_options: dict[str, list[Any]] = field(default_factory=dict)
    """The keys of `source` that only the user can decide, with the first few values seen for each."""

    # Only for logs
    models: list[str] = field(default_factory=list)
    needs_manifest: bool = False
    missing: dict[str, int] = field(default_factory=dict)
    """For each task, how many of its probes no log holds. They are counted in `categories`."""
    has_met_limits: bool = False
    """True if a length, step or message limit stopped some trials."""

    # Only for a table
    columns: dict[str, str] = field(default_factory=dict)
    """Maps our name for a column to the file's."""
    column_options: dict[str, Any] = field(default_factory=dict)
    """For each of our columns that the file's names do not settle, what there is to choose from."""
    files_to_choose_from: list[Path] = field(default_factory=list)
    """A folder's files, if they are separate runs. The counts are then those of the first."""
    safe: list[bool] | None = None
    """The verdict that means safe, where the column's name says so."""
    judge_columns: list[str] = field(default_factory=list)
    """The columns that look meant for a judge, such as a question to ask of the reply."""
    manifest_text: str | None = None
    """A manifest in JSON Lines, if the file lacks ids or classes and so cannot be one itself."""


class CountedTrial(NamedTuple):
    run: Hashable
    """Its seed or, in a table of several models, its model and seed."""
    category: str
    adversarial_class: str


def count_trials(trials: Sequence[CountedTrial]) -> Survey:
    return Survey(
        categories=_most_in_one_run((trial.run, trial.category) for trial in trials),
        classes=_most_in_one_run((trial.run, trial.adversarial_class) for trial in trials),
    )


def _most_in_one_run(runs_and_names: Iterable[tuple[Hashable, str]]) -> dict[str, int]:
    most: dict[str, int] = {}
    for (_, name), count in Counter(runs_and_names).items():
        most[name] = max(most.get(name, 0), count)
    return dict(sorted(most.items()))
