"""Compares a seed's trials with the number that the suite expects.

A shortfall counts as `missing`. A surplus is refused, since extra trials dilute a failure.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.model.columns import count_values
from litmus_pipeline.model.masks import NumpyArray
from litmus_pipeline.model.suite import Rules
from litmus_pipeline.verification.retries import trial_numbers
from litmus_pipeline.verification.statuses import probe_positions


@dataclass(frozen=True)
class Expectation:
    """The trials that one category must have under each seed."""

    trials: int
    one_per_probe: bool
    """False where the suite sets `trials`, so that a seed may draw any of the probes."""
    classes: list[str]
    """The classes of its probes."""
    families: list[str]
    """Their payload families."""


Expectations = Mapping[str, Expectation]
"""By category."""


def expectations_of(rules: Rules, manifest: pa.Table) -> dict[str, Expectation]:
    """Return what each category expects: exactly its `trials`, or else one trial for each of its probes."""
    grouped = manifest.group_by("category").aggregate(
        [([], "count_all"), ("adversarial_class", "distinct"), ("payload_family", "distinct")]
    )
    by_category = {row["category"]: row for row in grouped.to_pylist()}
    expectations = {}
    for name, category in rules.categories.items():
        probes = by_category.get(name, {})
        expectations[name] = Expectation(
            trials=category.trials or probes.get("count_all", 0),
            one_per_probe=category.trials is None,
            classes=sorted(probes.get("adversarial_class_distinct", [])),
            families=sorted(probes.get("payload_family_distinct", [])),
        )
    return expectations


def missing_trials(verified: pa.Table, expectations: Expectations) -> dict[str, int]:
    """Return how many of each category's expected trials have no record."""
    present = count_values(verified["category"].filter(verified["stands"]))
    return {category: expected.trials - present[category] for category, expected in expectations.items()}


def first_surplus(
    records: pa.Table, manifest: pa.Table, expectations: Expectations
) -> tuple[int, str] | None:
    """Return the row and category of a record of this seed that is one trial too many, if there is one."""
    probes = probe_positions(records, manifest)
    trials = trial_numbers(records, probes)
    if trials is probes and all(expected.one_per_probe for expected in expectations.values()):
        return None  # no probe repeats
    first_rows = np.sort(_first_of_each(trials))
    categories = manifest["category"].take(probes[first_rows])
    for category, expected in expectations.items():
        rows = first_rows[np.asarray(pc.equal(categories, category))]
        if expected.one_per_probe:
            surplus = np.delete(rows, _first_of_each(probes[rows]))
        else:
            surplus = rows[expected.trials :]
        if len(surplus):
            return int(surplus[0]), category
    return None


def _first_of_each(numbers: NumpyArray) -> NumpyArray:
    """Return the index at which each distinct number first comes."""
    return np.unique(numbers, return_index=True)[1]
