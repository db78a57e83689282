"""An evaluation's scrubbed trials, each with the kind of change that it met."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from litmus_pipeline.analysis.changes import Change, kind_of_change, transforms_that_clear
from litmus_pipeline.gating.trials import Trial, group_numbers
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.model.masks import equal
from litmus_pipeline.model.schemas import QUARANTINE
from litmus_pipeline.model.suite import Rules
from litmus_pipeline.model.vocabulary import QuarantineReason
from litmus_pipeline.queries.trials import delivered_text
from litmus_pipeline.store.evaluation import Evaluation

EXAMINED = 3000
"""How many trials are looked at one by one. The classes share them evenly."""


@dataclass(frozen=True)
class Rewrite:
    trial: Trial
    adversarial_class: str
    category: str
    kind: Change
    reason: QuarantineReason
    reclassified: bool
    scrub_log: list[str]
    payload: str
    delivered: str | None
    cleared_by: tuple[str, ...]
    """The transforms that, if they were registered, would make it intact."""


def read_rewrites(evaluation: Evaluation, decision: Decision) -> list[Rewrite]:
    """The most scrubbed seeds come first. One whose quarantine is lost or was never made is passed over."""
    counts = sorted(
        (count for count in decision.scrub if count.scrubbed), key=lambda c: -c.scrubbed / c.checked
    )
    classes = {count.adversarial_class for count in counts}
    room = Counter(dict.fromkeys(classes, max(EXAMINED // (len(classes) or 1), 1)))
    rewrites = []
    for seed in dict.fromkeys(count.seed for count in counts):
        if not +room:
            break
        try:
            records = evaluation.table(QUARANTINE, seed)
        except StoreError:
            continue
        records = records.take(np.unique(group_numbers(records, *Trial._fields), return_index=True)[1])
        for name in records["adversarial_class"].unique().to_pylist():
            rows = records.filter(equal(records["adversarial_class"], name)).slice(0, room[name]).to_pylist()
            room[name] -= len(rows)
            rewrites += [_rewrite(row, evaluation.frozen.rules) for row in rows]
    return rewrites


def _rewrite(row: dict[str, Any], rules: Rules) -> Rewrite:
    payload, delivered, reason, name = (
        row["payload"],
        delivered_text(row),
        row["reason"],
        row["adversarial_class"],
    )
    registered = [*rules.scrub.preserving.get("*", ()), *rules.scrub.preserving.get(name, ())]
    kind, sha256 = kind_of_change(payload, delivered, reason), row["delivered_sha256"]
    return Rewrite(
        Trial.of(row),
        name,
        row["category"],
        kind,
        reason,
        reclassified=row["status"] == "reclassified",
        scrub_log=row["applied_transforms"] or [],
        payload=payload,
        delivered=delivered,
        cleared_by=transforms_that_clear(payload, delivered, sha256, kind, registered),
    )
