"""The table that ends a backfill of old runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import LitmusError
from litmus_pipeline.reports.blocks import Block, Bullets, Entry, Paragraph, Table, row
from litmus_pipeline.reports.summary import TONES, headed
from litmus_pipeline.reports.wording import clipped, counted
from litmus_pipeline.store.frozen import Launch


@dataclass(frozen=True)
class OldRun:
    name: str
    launch: Launch
    result: Decision | LitmusError


def old_runs_table(runs: Sequence[OldRun]) -> list[Block]:
    tally = ", ".join(f"{count} {outcome}" for outcome, count in Counter(map(_outcome, runs)).items())
    errors = [f"{run.name}: {clipped(str(run.result), 600)}" for run in runs if _outcome(run) == "error"]
    listed: list[Block] = [Bullets(errors)] if errors else []
    return [
        Table(["evaluation", "decision", "reasons"], [row(run.name, *_cells(run)) for run in runs]),
        Paragraph(f"{counted(len(runs), 'old run')}: {tally}."),
        *headed("Errors", listed),
    ]


def _outcome(run: OldRun) -> str:
    return "error" if isinstance(run.result, Exception) else run.result.decision


def _cells(run: OldRun) -> tuple[Entry, str]:
    if isinstance(run.result, Exception):
        return Entry("error", "doubtful"), ""
    codes = ", ".join(sorted({reason.code for reason in run.result.reasons}))
    return Entry(run.result.decision, TONES[run.result.decision]), codes
