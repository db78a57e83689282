"""Counting, taking and filling in the columns of Arrow tables."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.model.masks import NumpyArray

_MOST_RUNS = 4


def count_values(column: Any) -> Counter[str]:
    """Return how often each value occurs, in the order in which they first do."""
    return Counter({each["values"]: each["counts"] for each in pc.value_counts(column).to_pylist()})


def take_rows(table: pa.Table, positions: NumpyArray) -> pa.Table:
    """Return the rows at these positions. If they form a few unbroken runs, nothing is copied."""
    breaks = np.flatnonzero(np.diff(positions) != 1) + 1
    if len(positions) and len(breaks) < _MOST_RUNS:
        return pa.concat_tables(table.slice(int(run[0]), len(run)) for run in np.split(positions, breaks))
    return table.take(positions)


def with_columns(table: pa.Table, schema: pa.Schema, wanted: Sequence[str]) -> pa.Table:
    """Return the table with these columns in this order, and nulls in those that it lacks."""
    for name in set(wanted) - set(table.column_names):
        table = table.append_column(name, pa.nulls(len(table), schema.field(name).type))
    return table.select(wanted).replace_schema_metadata()
