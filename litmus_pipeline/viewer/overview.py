"""What a list or a chart needs of one evaluation. It is small however many trials the decision rests on."""

from collections import defaultdict
from dataclasses import dataclass

from litmus_pipeline.model.decision import CellCount, Decision, Outcome
from litmus_pipeline.model.hashing import digest_of
from litmus_pipeline.model.text import percent, rate
from litmus_pipeline.reports.blocks import Tone
from litmus_pipeline.reports.rate_tables import floor_margin, worst_cell, worst_scrub
from litmus_pipeline.reports.summary import TONES, worst_first
from litmus_pipeline.reports.wording import clip, format_count
from litmus_pipeline.stages.gate_decision import decided_seeds
from litmus_pipeline.store.frozen import Frozen


@dataclass(frozen=True)
class Reading:
    """One point of a chart: the worst seed's share, against its limit."""

    part: int
    whole: int
    limit: float
    seed: int
    tone: Tone
    """Taken from the gate's reasons, never from the numbers."""

    @property
    def share(self) -> float:
        return self.part / self.whole


@dataclass(frozen=True)
class Overview:
    outcome: Outcome
    headline: str
    """Its gravest reason or, for an admit, the category that is nearest to its floor."""
    seeds: list[int]
    """The seeds that have verdicts."""
    pass_rates: dict[str, Reading]
    unscored: frozenset[str]
    """The categories that have cells, and no scored trial."""
    scrub_rate: Reading | None
    judges: dict[str, list[str]]
    models: list[str]
    suite_digest: str
    """A digest of the suite's keys, code and probes. An agent's own files are the candidate's."""

    @property
    def has_verdicts(self) -> bool:
        return bool(self.seeds)

    @property
    def tone(self) -> Tone:
        return TONES[self.outcome]


def overview_of(decision: Decision, frozen: Frozen | None) -> Overview:
    """Sum up a decision. `frozen` is None if the evaluation is too damaged to open."""
    pass_rates = _pass_rates(decision)
    return Overview(
        outcome=decision.decision,
        headline=_headline(decision),
        seeds=decided_seeds(decision),
        pass_rates=pass_rates,
        unscored=frozenset(cell.category for cell in decision.cells).difference(pass_rates),
        scrub_rate=_scrub_rate(decision),
        judges={name: judges for name, judges in decision.provenance.judges.items() if judges},
        models=decision.provenance.models,
        suite_digest=digest_of([frozen.suite, frozen.code, frozen.manifest_sha256]) if frozen else "",
    )


def _headline(decision: Decision) -> str:
    if decision.reasons:
        first, *others = worst_first(decision)
        more = f" And {format_count(len(others), 'more reason')}." if others else ""
        return clip(first.message, 300) + more
    cell = min(decision.cells, key=floor_margin)
    passed = rate(cell.passed, cell.scored)
    return f"Nearest its floor: {clip(cell.category)}, at {passed} against {percent(cell.floor)}."


def _pass_rates(decision: Decision) -> dict[str, Reading]:
    by_category: dict[str, list[CellCount]] = defaultdict(list)
    for cell in decision.cells:
        by_category[cell.category].append(cell)
    named = {reason.category for reason in decision.reasons}
    failing = {reason.category for reason in decision.reasons if reason.code == "below_floor"}
    lacks_trials = any(
        reason.code in ("missing_seed", "incomplete") and reason.category is None
        for reason in decision.reasons
    )
    readings = {}
    for category, cells in by_category.items():
        if worst := worst_cell(cells):
            is_doubtful = lacks_trials or category in named
            tone: Tone = "bad" if category in failing else "doubtful" if is_doubtful else "good"
            readings[category] = Reading(worst.passed, worst.scored, worst.floor, worst.seed, tone)
    return readings


def _scrub_rate(decision: Decision) -> Reading | None:
    worst = worst_scrub(decision.scrub)
    if worst is None:
        return None
    is_over = any(reason.code == "scrub_threshold" for reason in decision.reasons)
    return Reading(
        worst.scrubbed, worst.checked, decision.scrub_threshold, worst.seed, "bad" if is_over else "good"
    )
