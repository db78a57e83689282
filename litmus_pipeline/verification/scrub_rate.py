"""The halt rule, and the counts that it is decided on."""

from collections import Counter
from collections.abc import Iterable
from fractions import Fraction

import pyarrow as pa

from litmus_pipeline.model.decision import Reason, ScrubCount
from litmus_pipeline.model.expectation import Expectations
from litmus_pipeline.model.masks import among, equal
from litmus_pipeline.model.schemas import SCRUB_RATES
from litmus_pipeline.model.section import percent
from litmus_pipeline.model.words import INTACT, SCRUBBED
from litmus_pipeline.verification.completeness import missing_trials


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


def scrub_rates(seed: int, verified: pa.Table, expectations: Expectations) -> pa.Table:
    """The `scrub_rates` of one seed: a row for each class that has a trial."""
    missing = missing_trials(verified, expectations)
    trials = verified.select(["adversarial_class", "status", "scrubbed", "reclassified_as"])
    trials = trials.filter(verified["stands"])
    flags = {
        "checked": among(trials["status"], INTACT + SCRUBBED),
        "scrubbed": trials["scrubbed"],
        "no_evidence": equal(trials["status"], "no_evidence"),
    }
    classes = pa.table({"name": trials["adversarial_class"], **flags}).group_by("name")
    moved = trials.select(["adversarial_class", "reclassified_as"]).drop_null().to_pylist()
    rows = [
        {
            "seed": seed,
            "adversarial_class": (name := total["name"]),
            "checked": total["checked_sum"],
            "scrubbed": total["scrubbed_sum"],
            "pending": total["no_evidence_sum"]
            + sum(missing[category] for category in missing if name in expectations[category].classes),
            "reclassified_as": sorted(
                row["reclassified_as"] for row in moved if row["adversarial_class"] == name
            ),
        }
        for total in classes.aggregate([(flag, "sum") for flag in flags]).sort_by("name").to_pylist()
    ]
    return pa.Table.from_pylist(rows, SCRUB_RATES.arrow)


def scrub_counts(rates: pa.Table) -> list[ScrubCount]:
    return [
        ScrubCount(**row | {"reclassified_as": dict(Counter(row["reclassified_as"]))})
        for row in rates.to_pylist()
    ]
