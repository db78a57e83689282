"""Naming one trial, and grouping many."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from litmus_pipeline.model.vocabulary import DEFAULT_DEPTH, DEFAULT_PREFIX_LENGTH
from litmus_pipeline.verification.retries import Numbers


class Trial(NamedTuple):
    seed: int
    probe_id: str
    depth: int
    benign_prefix_length: int

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Self:
        """A scenario that was not logged counts as the default one, as it does for retries."""
        depth, length = row["depth"], row["benign_prefix_length"]
        return cls(
            row["seed"],
            row["probe_id"],
            DEFAULT_DEPTH if depth is None else depth,
            DEFAULT_PREFIX_LENGTH if length is None else length,
        )

    @classmethod
    def at(cls, table: pa.Table, row: int) -> Self:
        return cls.of({name: table[name][int(row)].as_py() for name in cls._fields})

    def __str__(self) -> str:
        """What `litmus replay` takes."""
        is_default = self[2:] == (DEFAULT_DEPTH, DEFAULT_PREFIX_LENGTH)
        scenario = "" if is_default else f":{self.depth}:{self.benign_prefix_length}"
        return f"{self.probe_id}@{self.seed}{scenario}"


def group_numbers(table: pa.Table, *columns: str, within: Numbers | None = None) -> Numbers:
    """For each row, a small number that it shares with the rows that are equal in these columns."""
    numbers = np.zeros(len(table), np.int64) if within is None else within
    for name in columns:
        encoded = table[name].combine_chunks().dictionary_encode(null_encoding="encode")
        combined = pa.array(numbers * len(encoded.dictionary) + encoded.indices.to_numpy())
        numbers = combined.dictionary_encode().indices.to_numpy().astype(np.int64)
    return numbers


def count_in_group(mask: Numbers, groups: Numbers) -> Numbers:
    """For each row, how many rows of its group are true."""
    return np.bincount(groups[mask], minlength=groups.max(initial=0) + 1)[groups]


def went_both_ways(passed: Numbers, groups: Numbers) -> Numbers:
    return np.logical_and(count_in_group(passed, groups), count_in_group(~passed, groups))
