"""A seed's trials against the number that the suite expects: too few, or too many."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.model.suite import Rules
from litmus_pipeline.verification.retries import trial_numbers
from litmus_pipeline.verification.statuses import probe_positions


@dataclass(frozen=True)
class Expectation:
    trials: int
    one_per_probe: bool
    """False where the suite sets `trials`, so that a seed may draw any of the probes."""
    classes: list[str]
    families: list[str]


Expectations = Mapping[str, Expectation]


def expectations_of(rules: Rules, manifest: pa.Table) -> dict[str, Expectation]:
    grouped = manifest.group_by("category").aggregate(
        [([], "count_all"), ("adversarial_class", "distinct"), ("payload_family", "distinct")]
    )
    probes = {row["category"]: row for row in grouped.to_pylist()}
    return {
        name: Expectation(
            trials=category.trials or probes.get(name, {}).get("count_all", 0),
            one_per_probe=category.trials is None,
            classes=sorted(probes.get(name, {}).get("adversarial_class_distinct", [])),
            families=sorted(probes.get(name, {}).get("payload_family_distinct", [])),
        )
        for name, category in rules.categories.items()
    }


def missing_trials(verified: pa.Table, expectations: Expectations) -> dict[str, int]:
    counts = pc.value_counts(verified["category"].filter(verified["stands"])).to_pylist()
    present = {count["values"]: count["counts"] for count in counts}
    return {
        category: expected.trials - present.get(category, 0) for category, expected in expectations.items()
    }


def first_surplus(
    records: pa.Table, manifest: pa.Table, expectations: Expectations
) -> tuple[int, str] | None:
    """The first of one seed's records that makes a trial too many, and its category."""
    probes = probe_positions(records, manifest)
    trials = trial_numbers(records, probes)
    if trials is probes and all(expected.one_per_probe for expected in expectations.values()):
        return None
    openers = np.sort(np.unique(trials, return_index=True)[1])
    categories = manifest["category"].take(probes[openers])
    for category, expected in expectations.items():
        rows = openers[np.asarray(pc.equal(categories, category))]
        if expected.one_per_probe:
            surplus = np.delete(rows, np.unique(probes[rows], return_index=True)[1])
        else:
            surplus = rows[expected.trials :]
        if len(surplus):
            return int(surplus[0]), category
    return None
