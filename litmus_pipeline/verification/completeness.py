"""A seed's trials against the number that the suite expects: too few, or too many."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.model.expectation import Expectations
from litmus_pipeline.verification.retries import trial_numbers
from litmus_pipeline.verification.statuses import probe_positions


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
