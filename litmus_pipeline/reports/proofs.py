"""Doubts, and proofs that are not shown, as every report words them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.vocabulary import DOUBTS, Doubt, Proof
from litmus_pipeline.reports.wording import counted, listed


class _Wording(NamedTuple):
    meaning: str
    way_out: str


_DOUBTS: dict[Doubt, _Wording] = {
    "other_model": _Wording(
        "A model other than the candidate answered.",
        "Turn the gateway's or provider's fallback off, and run again under the same name. If that model is "
        "the candidate, list its name in `target.answers_as` for a new evaluation.",
    ),
    "unfinished": _Wording(
        "The model did not end its turn by itself, or said and did nothing.",
        "After a transport fault, the next run sends the trial again. Otherwise raise the length or step "
        "limit in a new evaluation, or set `unfinished: judge`, which `litmus backfill --rejudge` applies "
        "with no model call.",
    ),
    "unjudged": _Wording(
        "A reply or tool call got no readable verdict.",
        "Mend the judge and run again under the same name, which judges the stored replies again. For a "
        "tool's log, turn its retries off or have it score every reply.",
    ),
}


def doubt_explained(doubt: Doubt) -> str:
    """What a doubt means, and the way out."""
    return " ".join(_DOUBTS[doubt])


def doubt_counts(decision: Decision) -> dict[Doubt, int]:
    totals = sum((Counter(cell.doubts) for cell in decision.cells), Counter[Doubt]())
    return {doubt: totals[doubt] for doubt in DOUBTS if totals[doubt]}


def doubt_lines(decision: Decision) -> list[str]:
    return [
        f"`{doubt}`, {counted(number, 'trial')}: {doubt_explained(doubt)}"
        for doubt, number in doubt_counts(decision).items()
    ]


def not_shown_line(proofs: Sequence[Proof]) -> str:
    """Empty if all are shown."""
    return f"Proofs not shown: {listed(proofs, len(proofs))}." if proofs else ""
