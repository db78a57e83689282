"""One declaration of a table that gives its Arrow schema, its pandera schema and its documentation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.model.errors import SchemaError

Rule = Callable[[pa.Table], Any]
"""Gives true for each row that keeps the rule. Null counts as broken."""


@dataclass(frozen=True)
class Column:
    type: pa.DataType
    description: str
    nullable: bool = False
    values: Sequence[str] = ()
    minimum: int | None = None
    is_sha256: bool = False


@dataclass(frozen=True, eq=False)
class TableSchema:
    name: str
    description: str
    columns: Mapping[str, Column]
    rules: Mapping[str, Rule] = field(default_factory=dict)

    @cached_property
    def arrow(self) -> pa.Schema:
        return pa.schema([(name, column.type) for name, column in self.columns.items()])

    def validate(self, table: pa.Table) -> pa.Table:
        from pandera import errors  # slow to import, and `litmus status` writes no table
        from pandera.config import ValidationDepth, config_context

        try:
            # The environment can switch pandera off, or down to column types alone.
            with config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA):
                if table.schema != self.arrow:
                    self._types.validate(table)
                self._content.validate(table)
        except (errors.SchemaError, errors.SchemaErrors) as error:
            raise SchemaError(f"A {self.name} table breaks its schema and was not stored: {error}") from error
        return table

    @cached_property
    def _types(self) -> Any:
        """pandera takes milliseconds for each column, so it is asked only where Arrow sees a difference."""
        import pandera.pyarrow as pr

        columns = {name: pr.Column(column.type, nullable=True) for name, column in self.columns.items()}
        return pr.DataFrameSchema(columns, strict=True, name=self.name)

    @cached_property
    def _content(self) -> Any:
        import pandera.pyarrow as pr

        def check(name: str, rule: Rule) -> Any:
            return pr.Check(lambda data: _holds(rule(data.table)), error=name)

        def of_each(names: list[str], holds: Callable[[Any, Column], Any]) -> Rule:
            return lambda table: all(_holds(holds(table[name], self.columns[name])) for name in names)

        rules = {}
        for demand, applies, holds in _DEMANDS:
            if names := [name for name, column in self.columns.items() if applies(column)]:
                rules[f"{', '.join(names)}: {demand}"] = of_each(names, holds)
        return pr.DataFrameSchema(
            checks=[check(*rule) for rule in {**rules, **self.rules}.items()], name=self.name
        )


_DEMANDS: list[tuple[str, Callable[[Column], Any], Callable[[Any, Column], Any]]] = [
    ("never null", lambda column: not column.nullable, lambda cells, _: not cells.null_count),
    (
        "one of its values",
        lambda column: column.values,
        lambda cells, column: set(cells.unique().to_pylist()) <= {None, *column.values},
    ),
    (
        "at least its minimum",
        lambda column: column.minimum is not None,
        lambda cells, column: pc.greater_equal(cells.drop_null(), column.minimum),
    ),
    ("a SHA-256", lambda column: column.is_sha256, lambda cells, _: all_sha256(cells)),
]
"""What a column can demand of its cells: in words, of which columns, and as a test."""


def all_sha256(column: pa.ChunkedArray) -> bool:
    """Whether every value is null or 64 lower-case hex digits. Ten times faster than a pattern."""
    present = column.drop_null().combine_chunks()
    if len(present) == 0:
        return True
    if not _holds(pc.equal(pc.binary_length(present), 64)):
        return False
    _, offsets, data = present.buffers()
    start = memoryview(offsets).cast("i")[present.offset]
    return not data[start : start + 64 * len(present)].to_pybytes().translate(None, b"0123456789abcdef")


def _holds(rows: Any) -> bool:
    return rows if isinstance(rows, bool) else bool(pc.all(rows, skip_nulls=False, min_count=0).as_py())
