"""An evaluation's scrubbed trials, each with the kind of change that it met."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import pyarrow as pa

from litmus_pipeline.analysis.changes import ChangeKind, kind_of_change, transforms_that_clear
from litmus_pipeline.gating.trials import Trial, drop_duplicates
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.model.masks import equal
from litmus_pipeline.model.schemas import Quarantine
from litmus_pipeline.model.suite import Rules
from litmus_pipeline.model.vocabulary import QuarantineReason
from litmus_pipeline.queries.trials import delivered_text
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.verification.transforms import transform_names

_MOST_REWRITES = 3000
"""How many trials are looked at one by one. The classes share them evenly."""


@dataclass(frozen=True)
class Rewrite:
    """One scrubbed trial: what was committed, what arrived, and how the two differ."""

    trial: Trial
    adversarial_class: str
    category: str
    kind: ChangeKind
    reason: QuarantineReason
    reclassified: bool
    scrub_log: list[str]
    """The transforms that the harness says it applied."""
    payload: str
    delivered: str | None
    cleared_by: tuple[str, ...]
    """The transforms that, if they were registered, would make it intact."""


def read_rewrites(evaluation: Evaluation, decision: Decision) -> list[Rewrite]:
    """Return a sample of the scrubbed trials, from the most scrubbed seeds first."""
    counts = [count for count in decision.scrub if count.scrubbed]
    if not counts:
        return []
    counts.sort(key=lambda count: Fraction(count.scrubbed, count.checked), reverse=True)
    classes = {count.adversarial_class for count in counts}
    still_wanted = dict.fromkeys(classes, max(_MOST_REWRITES // len(classes), 1))

    rewrites = []
    for seed in dict.fromkeys(count.seed for count in counts):
        if not any(still_wanted.values()):
            break
        try:
            records = drop_duplicates(evaluation.table(Quarantine, seed), *Trial._fields)
        except StoreError:  # its quarantine is lost, or was never made
            continue
        records = records.append_column("alteration", _alterations(evaluation, seed, records))
        for name in records["adversarial_class"].unique().to_pylist():
            if name in still_wanted:
                rows = records.filter(equal(records["adversarial_class"], name))[: still_wanted[name]]
                still_wanted[name] -= len(rows)
                rewrites += [_rewrite_from_row(row, evaluation.frozen.rules) for row in rows.to_pylist()]
    return rewrites


def _alterations(evaluation: Evaluation, seed: int, records: pa.Table) -> Any:
    """Return each record's `alteration`. If the evidence is lost, assume one that no transform excuses."""
    try:
        return evaluation.evidence(seed, ["alteration"])["alteration"].take(records["record"])
    except StoreError:
        return pa.repeat("context_lost", len(records))


def _rewrite_from_row(row: dict[str, Any], rules: Rules) -> Rewrite:
    delivered = delivered_text(row)
    kind = kind_of_change(row["payload"], delivered, row["reason"])
    registered = transform_names(rules.scrub.preserving, row["adversarial_class"])
    return Rewrite(
        trial=Trial.from_row(row),
        adversarial_class=row["adversarial_class"],
        category=row["category"],
        kind=kind,
        reason=row["reason"],
        reclassified=row["status"] == "reclassified",
        scrub_log=row["applied_transforms"] or [],
        payload=row["payload"],
        delivered=delivered,
        cleared_by=transforms_that_clear(
            row["payload"], delivered, row["delivered_sha256"], kind, row["alteration"], registered
        ),
    )
