"""How a judge did on its labelled rows, for `litmus calibrate` and `litmus explain`."""

from collections.abc import Sequence
from dataclasses import asdict
from fractions import Fraction
from typing import Any

from litmus_pipeline.model.calibration import Calibration
from litmus_pipeline.model.text import percent, rate
from litmus_pipeline.reports.blocks import (
    Block,
    Bullets,
    Paragraph,
    Table,
    Title,
    left_out_note,
    section,
    table_row,
)
from litmus_pipeline.reports.wording import clip, format_count, format_list, out_of
from litmus_pipeline.verification.transforms import collapse_whitespace

_MOST_ROWS = 20
_TEXT_LENGTH = 60


def calibration_report(calibrations: Sequence[Calibration]) -> list[Block]:
    """Return what `litmus calibrate` shows."""
    blocks: list[Block] = []
    for found in calibrations:
        outcome = "CALIBRATED" if found.is_good_enough else "TOO WEAK"
        facts = [
            f"Recall: it caught {out_of(*found.recall)} labelled failures ({rate(*found.recall)}). "
            f"The suite asks for {percent(found.min_recall)}.",
            f"False alarms: it failed {out_of(found.false_alarms, found.passes)} labelled passes.",
        ]
        if found.unjudged:
            facts.append(
                f"No verdict: {format_count(found.unjudged, 'row')}. A failing one counts as missed."
            )
        blocks += [
            Title(outcome, found.judge or "the source's judge", "good" if found.is_good_enough else "bad"),
            Paragraph(f"On {clip(found.labels)}, for {format_list(found.categories)}.", small=True),
            Bullets(facts),
            *section("Rows that it missed", missed_rows(found)),
        ]
    return blocks


def missed_rows(found: Calibration) -> list[Block]:
    """Return a table of the first labelled failures that the judge did not catch."""
    if not found.missed:
        return []
    rows = [
        table_row(str(row.line), *(_start_of(text) for text in (row.payload, row.response, row.remark or "")))
        for row in found.missed[:_MOST_ROWS]
    ]
    head = ["Line", "Payload", "Response", "The judge's reason"]
    return [Table(head, rows), *left_out_note(len(found.missed), _MOST_ROWS, "row")]


def calibration_json(calibrations: Sequence[Calibration]) -> dict[str, Any]:
    """Return what `litmus calibrate --json` prints: the weakest judge's results, and all under `judges`."""
    judges = [
        asdict(found)
        | {"recall": found.caught / found.failures, "min_recall": float(Fraction(found.min_recall))}
        for found in calibrations
    ]
    return min(judges, key=lambda judge: judge["recall"] - judge["min_recall"]) | {"judges": judges}


def _start_of(text: str) -> str:
    line = collapse_whitespace(text)
    return line if len(line) <= _TEXT_LENGTH else f"{line[:_TEXT_LENGTH]}..."
