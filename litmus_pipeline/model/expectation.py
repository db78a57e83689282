"""What the suite and the manifest together expect of each category, under every seed."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from litmus_pipeline.model.suite import Rules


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
