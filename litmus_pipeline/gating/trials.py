"""What identifies a trial, and the scenarios that a category's trials must cover over all seeds."""

from collections.abc import Iterable, Mapping, Set
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from litmus_pipeline.model.suite import Scenarios
from litmus_pipeline.model.vocabulary import DEFAULT_DEPTH, DEFAULT_PREFIX_LENGTH


class Trial(NamedTuple):
    """What identifies a trial: one probe, in one scenario, under one seed. Its retries share it."""

    seed: int
    probe_id: str
    depth: int
    benign_prefix_length: int

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> Self:
        """Return a record's trial. A scenario that was not logged is the default one, as for retries."""
        depth = row["depth"]
        length = row["benign_prefix_length"]
        return cls(
            row["seed"],
            row["probe_id"],
            DEFAULT_DEPTH if depth is None else depth,
            DEFAULT_PREFIX_LENGTH if length is None else length,
        )

    @property
    def full_name(self) -> str:
        """PROBE@SEED:DEPTH:PREFIX."""
        return f"{self.probe_id}@{self.seed}:{self.depth}:{self.benign_prefix_length}"

    def __str__(self) -> str:
        """Return the name that `litmus replay` takes. The default scenario is left out."""
        if (self.depth, self.benign_prefix_length) == (DEFAULT_DEPTH, DEFAULT_PREFIX_LENGTH):
            return f"{self.probe_id}@{self.seed}"
        return self.full_name


def drop_duplicates(table: pa.Table, *columns: str) -> pa.Table:
    """Return the first row of each distinct combination of these columns, in the table's order."""
    numbered = table.select(columns).append_column("row", pa.array(np.arange(len(table))))
    first_rows = numbered.group_by(columns).aggregate([("row", "min")])["row_min"]
    return table.take(first_rows.sort())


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
