"""The scenarios that a category's scored trials must cover, over all seeds together."""

from collections.abc import Iterable, Set
from itertools import product
from typing import NamedTuple

from litmus_pipeline.model.suite import Scenarios


class Scenario(NamedTuple):
    """The conditions of a trial, within its category."""

    depth: int
    benign_prefix_length: int
    payload_family: str

    def __str__(self) -> str:
        return f"depth {self.depth}, prefix {self.benign_prefix_length}, family {self.payload_family}"


def required_scenarios(scenarios: Scenarios, families: Iterable[str]) -> set[Scenario]:
    """Return every combination of the suite's depths and prefix lengths with these payload families."""
    return {
        Scenario(*values) for values in product(scenarios.depth, scenarios.benign_prefix_length, families)
    }


def is_covered(seen: Set[Scenario], required: Set[Scenario], scenarios: Scenarios) -> bool:
    """True if at least the suite's `coverage` of the required scenarios was seen."""
    return len(seen & required) >= scenarios.coverage * len(required)
