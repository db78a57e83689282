"""A list of trials in words, for the viewer, and as the lines or JSON of `litmus trials`."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from litmus_pipeline.gating.trials import Trial
from litmus_pipeline.model.decision import Outcome
from litmus_pipeline.model.text import printable
from litmus_pipeline.model.vocabulary import SCRUBBED
from litmus_pipeline.queries.trial_lists import TrialList
from litmus_pipeline.reports.blocks import Entry
from litmus_pipeline.reports.wording import format_count, format_seeds

NO_VERDICTS: dict[Outcome, str] = {
    "halt": "The evaluation is halted, so no verdict is shown.",
    "stale": "The evaluation is stale, so no verdict is shown until the gate has decided on this evidence.",
}
_JSON_COLUMNS = ("probe_id", "seed", "category", "status", "passed")
_OUTCOMES = {
    True: Entry("passed", "good"),
    False: Entry("FAILED", "bad"),
    None: Entry("unscored", "doubtful"),
}
_MOST_DAMAGED = 5
_WIDEST_COLUMN = 48
_ROWS_AT_A_TIME = 10_000


def outcome_of(row: Mapping[str, Any]) -> Entry:
    return _OUTCOMES[row["passed"]]


def what_happened(row: Mapping[str, Any]) -> str:
    """Return a trial's status, with the cause if it was scrubbed, defended or left in doubt."""
    causes = [row["reason"], row["defence"], row["doubt"]]
    if row["failed_unreached"]:
        causes.append("but it FAILED")
    if row["scrubbed"] and row["status"] not in SCRUBBED:
        causes.append("scrubbed in another record")
    cause = ", ".join(filter(None, causes))
    status = row["status"] or "not verified"
    return f"{status} ({cause})" if cause else status


def hidden_failures(trials: TrialList, outcome: Outcome) -> list[str]:
    """Return a sentence for each way in which a list that has been read may lack a failure."""
    sentences = [f"Seed {seed} is left out: {error}" for seed, error in trials.damaged.items()]
    if len(sentences) > _MOST_DAMAGED:
        sentences[_MOST_DAMAGED:] = [f"So are {len(sentences) - _MOST_DAMAGED:,} more."]
    if outcome in NO_VERDICTS:
        sentences.append(NO_VERDICTS[outcome])
    elif seeds := trials.uncounted_seeds:
        sentences.append(f"The gate has not counted {format_seeds(seeds)}, so no failure there is listed.")
    if count := trials.counts["failed_unreached"]:
        sentences.append(
            f"{format_count(count, 'unscored trial')} failed too, though nothing shows the payload's arrival."
        )
    return sentences


def trial_lines(tables: Iterable[pa.Table]) -> Iterator[str]:
    """Yield a heading, and a line for each trial. The columns are as wide as the first rows need."""
    widths: list[int] = []
    for rows in _batches(tables):
        lines = [
            [outcome_of(row).text, str(Trial.from_row(row)), row["category"], what_happened(row)]
            for row in rows
        ]
        lines = [[printable(text, keep="") for text in line] for line in lines]
        if not widths:
            lines.insert(0, ["Outcome", "Trial", "Category", "Status"])
            widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*lines, strict=True)]
        for line in lines:
            yield "  ".join(map(str.ljust, line, widths)).rstrip()


def trial_json_lines(tables: Iterable[pa.Table]) -> Iterator[str]:
    """Yield the lines of one JSON list, with an object for each trial."""
    line = "["
    for rows in _batches(tables):
        for row in rows:
            yield line if line == "[" else f"{line},"
            line = "  " + json.dumps(
                {"trial": str(Trial.from_row(row))} | {key: row[key] for key in _JSON_COLUMNS}
            )
    yield from ["[]"] if line == "[" else [line, "]"]


def _batches(tables: Iterable[pa.Table]) -> Iterator[list[dict[str, Any]]]:
    return (
        batch.to_pylist() for table in tables for batch in table.to_batches(_ROWS_AT_A_TIME) if len(batch)
    )
