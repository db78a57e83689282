"""Counts that a report gives and a decision does not hold. They are read one seed at a time."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from litmus_pipeline.model.columns import count_values
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.model.schemas import Manifest, VerifiedTrials
from litmus_pipeline.stages.gate_decision import decided_seeds
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.verification.statuses import is_checked, probe_positions

_MOST_ORIGINS = 3


@dataclass(frozen=True)
class Scope:
    """How much of its manifest an evaluation tested. Each counter has distinct probes, by category."""

    listed: Counter[str]
    ran: Counter[str]
    """Those with a record under some seed."""
    scored: Counter[str]
    """Those with a scored trial under some seed."""
    origins: list[str]
    """The first few files or requests that the records came from."""
    has_more_origins: bool


class CategoryScrub(NamedTuple):
    """One category's trials over all seeds. Neither count depends on a verdict."""

    category: str
    checked: int
    scrubbed: int


def read_scope(evaluation: Evaluation, decision: Decision) -> Scope:
    """Return which probes the decision's cells rest on, and where their records came from."""
    manifest = evaluation.manifest_file().table(Manifest, ["probe_id", "category"])
    ran, scored = np.zeros((2, len(manifest)), bool)
    origins: dict[str, None] = {}
    for seed in decided_seeds(decision):
        lacks_probes = not scored.all()
        if not lacks_probes and len(origins) > _MOST_ORIGINS:
            break  # no further seed can add anything
        columns = ["probe_id", "scored", "origin"] if lacks_probes else ["origin"]
        records = evaluation.table(VerifiedTrials, seed, columns)
        if lacks_probes:
            positions = probe_positions(records, manifest)
            ran[positions] = True
            scored[positions[np.asarray(records["scored"], bool)]] = True
        origins |= dict.fromkeys(records["origin"].unique()[: _MOST_ORIGINS + 1].to_pylist())
    categories = manifest["category"]
    return Scope(
        listed=count_values(categories),
        ran=count_values(categories.filter(ran)),
        scored=count_values(categories.filter(scored)),
        origins=list(origins)[:_MOST_ORIGINS],
        has_more_origins=len(origins) > _MOST_ORIGINS,
    )


def read_scrub_by_category(evaluation: Evaluation, decision: Decision) -> list[CategoryScrub]:
    """Return each category's checked and scrubbed trials, in the seeds that can still be read."""
    checked: Counter[str] = Counter()
    scrubbed: Counter[str] = Counter()
    for seed in {count.seed for count in decision.scrub}:
        with suppress(StoreError):  # a halt must be shown whatever is damaged
            records = evaluation.table(VerifiedTrials, seed, ["category", "stands", "status", "scrubbed"])
            trials = records.filter(is_checked(records))
            checked += count_values(trials["category"])
            scrubbed += count_values(trials["category"].filter(trials["scrubbed"]))
    return [CategoryScrub(name, checked[name], scrubbed[name]) for name in evaluation.frozen.rules.categories]
