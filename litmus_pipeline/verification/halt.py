"""The halt rule, and the counts that it is decided on."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from fractions import Fraction
from math import ceil
from typing import NamedTuple

import pyarrow as pa

from litmus_pipeline.model.decision import Reason, ScrubCount
from litmus_pipeline.model.schemas import SCRUB_RATES
from litmus_pipeline.model.text import percent
from litmus_pipeline.model.vocabulary import INTACT, SCRUBBED, Status
from litmus_pipeline.verification.completeness import Expectations


def exceeds(scrubbed: int, trials: int, threshold: Fraction) -> bool:
    """Whether too many of these trials were scrubbed. Exactly the threshold is allowed."""
    return scrubbed > threshold * trials


def halt_reasons(counts: Iterable[ScrubCount], threshold: Fraction) -> list[Reason]:
    """A class halts the evaluation if it would be over even with every pending trial intact."""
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
        if exceeds(count.scrubbed, count.checked + count.pending, threshold)
    ]


class TrialStatus(NamedTuple):
    """What the halt needs to know of a trial: its place, and the record that stands."""

    category: str
    adversarial_class: str
    status: Status
    scrubbed: bool
    reclassified_as: str | None = None


def count_classes(
    seed: int, trials: Mapping[TrialStatus, int], expectations: Expectations
) -> list[ScrubCount]:
    """One count for each class that has a trial. `trials` says how many of one seed's stand in each way."""
    missing = Counter({category: expected.trials for category, expected in expectations.items()})
    checked, scrubbed, pending = Counter[str](), Counter[str](), Counter[str]()
    moved: dict[str, Counter[str]] = defaultdict(Counter)
    for trial, count in trials.items():
        name = trial.adversarial_class
        missing[trial.category] -= count
        checked[name] += count * (trial.status in INTACT + SCRUBBED)
        scrubbed[name] += count * trial.scrubbed
        pending[name] += count * (trial.status == "no_evidence")
        if trial.reclassified_as:
            moved[name][trial.reclassified_as] += count
    for category, expected in expectations.items():
        for name in expected.classes:
            pending[name] += missing[category]
    return [
        ScrubCount(seed, name, checked[name], scrubbed[name], pending[name], dict(moved[name]))
        for name in sorted(checked)
    ]


def scrub_rates(seed: int, verified: pa.Table, expectations: Expectations) -> pa.Table:
    """The `scrub_rates` of one seed."""
    standing = verified.select(TrialStatus._fields).filter(verified["stands"])
    groups = standing.group_by(TrialStatus._fields).aggregate([([], "count_all")]).to_pylist()
    trials = {
        TrialStatus(*(group[name] for name in TrialStatus._fields)): group["count_all"] for group in groups
    }
    rows = [
        vars(count) | {"reclassified_as": sorted(Counter(count.reclassified_as).elements())}
        for count in count_classes(seed, trials, expectations)
    ]
    return pa.Table.from_pylist(rows, SCRUB_RATES.arrow)


def scrub_counts(rates: pa.Table) -> list[ScrubCount]:
    return [
        ScrubCount(**row | {"reclassified_as": dict(Counter(row["reclassified_as"]))})
        for row in rates.to_pylist()
    ]


_NAMED = 10


def small_class_warning(trials: Mapping[str, int], threshold: Fraction) -> str | None:
    """`trials` is how many each class has under one seed. With a threshold of 0, no size would help."""
    small = [f"{name} ({count})" for name, count in sorted(trials.items()) if exceeds(1, count, threshold)]
    if not small or not threshold:
        return None
    others = f" and {len(small) - _NAMED} more" if len(small) > _NAMED else ""
    return (
        f"A single rewrite halts the evaluation in a class of under {ceil(1 / threshold)} trials: "
        f"{', '.join(small[:_NAMED])}{others}."
    )


from litmus_pipeline.verification.halt import TrialStatus as Standing  # noqa  # isort: skip  # FORWARD  # fmt: skip
