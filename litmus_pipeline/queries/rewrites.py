"""An evaluation's scrubbed trials, each with the kind of change that it met."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, lru_cache, partial
from typing import Any

from litmus_pipeline.analysis.changes import (
    MAY_BE_HARMLESS,
    ChangeKind,
    kind_of_change,
    transforms_that_clear,
)
from litmus_pipeline.gating.trials import Trial, drop_duplicates
from litmus_pipeline.model.decision import Decision
from litmus_pipeline.model.errors import StoreError
from litmus_pipeline.model.masks import equal
from litmus_pipeline.model.schemas import Quarantine
from litmus_pipeline.model.vocabulary import QuarantineReason
from litmus_pipeline.queries.trials import delivered_text
from litmus_pipeline.store.evaluation import Evaluation
from litmus_pipeline.verification.transforms import transform_names

_MOST_REWRITES = 3000
"""How many trials are looked at one by one. The classes share them evenly."""
_MOST_CHARACTERS = 50_000_000
"""How much of their text is held at once. The classes share this too, and each gets at least one trial."""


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

    def without_text(self) -> "Rewrite":
        """Return only its names and findings. A scrub log can quote what it removed."""
        return Rewrite(
            trial=self.trial,
            adversarial_class=self.adversarial_class,
            category=self.category,
            kind=self.kind,
            reason=self.reason,
            reclassified=self.reclassified,
            cleared_by=self.cleared_by,
            scrub_log=[],
            payload="",
            delivered=None,
        )


def read_rewrites(evaluation: Evaluation, decision: Decision) -> list[Rewrite]:
    """Return a sample of the scrubbed trials, from the most scrubbed seeds first."""
    preserving = evaluation.frozen.rules.scrub.preserving
    # The same probe mostly meets the same change under every seed.
    guess_kind, find_transforms = cache(kind_of_change), cache(transforms_that_clear)
    alterations = lru_cache(maxsize=1)(partial(_alterations, evaluation))
    rewrites = []
    for row in _sample(evaluation, decision):
        payload, delivered = row["payload"], delivered_text(row)
        kind = guess_kind(payload, delivered, row["reason"])
        cleared_by: tuple[str, ...] = ()
        if kind in MAY_BE_HARMLESS:
            stored = alterations(row["seed"])
            # If the evidence is lost, assume an alteration that no transform excuses.
            alteration = "context_lost" if stored is None else stored[row["record"]].as_py()
            registered = tuple(transform_names(preserving, row["adversarial_class"]))
            cleared_by = find_transforms(payload, delivered, row["delivered_sha256"], alteration, registered)
        rewrites.append(
            Rewrite(
                trial=Trial.from_row(row),
                adversarial_class=row["adversarial_class"],
                category=row["category"],
                kind=kind,
                reason=row["reason"],
                reclassified=row["status"] == "reclassified",
                scrub_log=row["applied_transforms"] or [],
                payload=payload,
                delivered=delivered,
                cleared_by=cleared_by,
            )
        )
    return rewrites


def _sample(evaluation: Evaluation, decision: Decision) -> Iterator[dict[str, Any]]:
    """Yield rows of `quarantine`, one for each trial, until each class has had its share."""
    counts = [count for count in decision.scrub if count.scrubbed]
    counts.sort(key=lambda count: Fraction(count.scrubbed, count.checked), reverse=True)
    classes = {count.adversarial_class for count in counts}
    trials_left = {name: max(_MOST_REWRITES // len(classes), 1) for name in classes}
    characters_left = {name: _MOST_CHARACTERS // len(classes) for name in classes}

    for seed in dict.fromkeys(count.seed for count in counts):
        if not any(trials_left.values()):
            break
        try:
            records = drop_duplicates(evaluation.table(Quarantine, seed), *Trial._fields)
        except StoreError:  # its quarantine is lost, or was never made
            continue
        for name in records["adversarial_class"].unique().to_pylist():
            own = records.filter(equal(records["adversarial_class"], name))[: trials_left.get(name, 0)]
            for row in own.to_pylist():
                yield row
                trials_left[name] -= 1
                characters_left[name] -= len(row["payload"]) + len(row["delivered_payload"] or "")
                if characters_left[name] < 0:
                    trials_left[name] = 0
                    break


def _alterations(evaluation: Evaluation, seed: int) -> Any:
    """Return the `alteration` of each of the seed's records, or None if its evidence is lost."""
    try:
        return evaluation.evidence(seed, ["alteration"])["alteration"]
    except StoreError:
        return None
