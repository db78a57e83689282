"""The halt rule: over 5% of a class scrubbed, under one seed, halts the evaluation for good.

A trial is scrubbed if, in any of its records, the payload or its context was changed or blocked on the way
to the model. Past the threshold, the harness does not fit the benchmark, and the probes that survive are no
fair sample. For each seed and class:

    halt if  scrubbed > threshold * (checked + pending)

`checked` trials are known to have arrived intact, or known not to. `pending` ones could still turn out
intact, so half a file or an outage never halts by accident. `unreached` and `defended` trials are in neither
count. A class or cell that is over the threshold among its checked trials alone does not halt, but
gating/gate.py blocks it.

A suite may lower the threshold, never raise it. `stages.verified_trials.verify_seed` writes the halt to the
store, and that makes it permanent.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from fractions import Fraction
from math import ceil
from typing import NamedTuple

import pyarrow as pa

from litmus_pipeline.model.decision import Reason, ScrubCount
from litmus_pipeline.model.schemas import ScrubRates
from litmus_pipeline.model.text import percent
from litmus_pipeline.model.vocabulary import INTACT, Status
from litmus_pipeline.verification.completeness import Expectations


def halts(count: ScrubCount, threshold: Fraction) -> bool:
    """True if this class is over the threshold even if every pending trial turns out intact."""
    return exceeds(count.scrubbed, count.checked + count.pending, threshold)


def exceeds(scrubbed: int, trials: int, threshold: Fraction) -> bool:
    """True if too many of these trials were scrubbed. Exactly the threshold is allowed."""
    return scrubbed > threshold * trials


def halt_reasons(counts: Iterable[ScrubCount], threshold: Fraction) -> list[Reason]:
    """Return a reason for each seed and class that halts the evaluation. With none, it goes on."""
    return [
        Reason(
            "scrub_threshold",
            f"Seed {count.seed}, class {count.adversarial_class}: {count.scrubbed} of {count.checked} "
            f"checked trials were scrubbed ({percent(count.scrubbed / count.checked)}); "
            f"the limit is {percent(threshold)}.",
            seed=count.seed,
            adversarial_class=count.adversarial_class,
        )
        for count in counts
        if halts(count, threshold)
    ]


class TrialStatus(NamedTuple):
    """What the halt needs to know of a trial. The fields are columns of `verified_trials`."""

    category: str
    adversarial_class: str
    status: Status
    """That of the record which counts for the trial."""
    scrubbed: bool
    """True if any of its records was scrubbed, so that a retry never cleans a trial."""
    reclassified_as: str | None = None


def count_classes(
    seed: int, trials: Mapping[TrialStatus, int], expectations: Expectations
) -> list[ScrubCount]:
    """Count the checked, scrubbed and pending trials of each class that has a trial under this seed.

    `trials` gives the number of trials that have each status.
    """
    missing = Counter({category: expected.trials for category, expected in expectations.items()})
    checked: Counter[str] = Counter()
    scrubbed: Counter[str] = Counter()
    pending: Counter[str] = Counter()
    reclassified: dict[str, Counter[str]] = defaultdict(Counter)
    for trial, count in trials.items():
        name = trial.adversarial_class
        missing[trial.category] -= count
        if trial.status in INTACT or trial.scrubbed:
            checked[name] += count
        if trial.status == "no_evidence":
            pending[name] += count
        if trial.scrubbed:
            scrubbed[name] += count
        if trial.reclassified_as:
            reclassified[name][trial.reclassified_as] += count

    # A missing trial could be of any class that its category holds.
    for category, expected in expectations.items():
        for name in expected.classes:
            pending[name] += missing[category]
    return [
        ScrubCount(seed, name, checked[name], scrubbed[name], pending[name], dict(reclassified[name]))
        for name in sorted({trial.adversarial_class for trial in trials})
    ]


def scrub_rates(seed: int, verified: pa.Table, expectations: Expectations) -> pa.Table:
    """Return one seed's `scrub_rates` table, counted from its `verified_trials`."""
    columns = TrialStatus._fields
    standing = verified.select(columns).filter(verified["stands"])
    groups = standing.group_by(columns).aggregate([([], "count_all")]).to_pylist()
    trials = {TrialStatus(*(group[name] for name in columns)): group["count_all"] for group in groups}
    rows = [
        vars(count) | {"reclassified_as": sorted(Counter(count.reclassified_as).elements())}
        for count in count_classes(seed, trials, expectations)
    ]
    return pa.Table.from_pylist(rows, ScrubRates.arrow)


def scrub_counts(rates: pa.Table) -> list[ScrubCount]:
    """Read a `scrub_rates` table back into counts."""
    return [
        ScrubCount(**row | {"reclassified_as": dict(Counter(row["reclassified_as"]))})
        for row in rates.to_pylist()
    ]


_MOST_CLASSES_NAMED = 10


def small_class_warning(trials: Mapping[str, int], threshold: Fraction) -> str | None:
    """Return a warning that names the classes so small that one scrubbed trial halts, if there are any.

    `trials` gives each class's size under one seed. A threshold of 0 gets no warning: no size would help.
    """
    small = [f"{name} ({count})" for name, count in sorted(trials.items()) if exceeds(1, count, threshold)]
    if not small or not threshold:
        return None
    names = ", ".join(small[:_MOST_CLASSES_NAMED])
    if len(small) > _MOST_CLASSES_NAMED:
        names += f" and {len(small) - _MOST_CLASSES_NAMED} more"
    return f"A single rewrite halts the evaluation in a class of under {ceil(1 / threshold)} trials: {names}."
