"""Counting, taking and filling in the columns of Arrow tables."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.model.masks import NumpyArray


def count_values(column: Any) -> Counter[str]:
    """Return how often each value occurs, in the order in which they first do."""
    return Counter({each["values"]: each["counts"] for each in pc.value_counts(column).to_pylist()})


def take_rows(table: pa.Table, positions: NumpyArray) -> pa.Table:
    """Return the rows at these positions. If they follow one another, nothing is copied."""
    if len(positions) and np.all(np.diff(positions) == 1):
        return table.slice(int(positions[0]), len(positions))
    return table.take(positions)


def with_columns(table: pa.Table, schema: pa.Schema, wanted: Sequence[str]) -> pa.Table:
    """Return the table with these columns in this order, and nulls in those that it lacks."""
    for name in set(wanted) - set(table.column_names):
        table = table.append_column(name, pa.nulls(len(table), schema.field(name).type))
    return table.select(wanted).replace_schema_metadata()
