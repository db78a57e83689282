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

    @cached_property
    def pandera(self) -> Any:
        import pandera.pyarrow as pr  # slow to import, and `litmus status` writes no table

        def checks(column: Column) -> list[Any]:
            found = []
            if column.values:
                found.append(pr.Check.isin(list(column.values)))
            if column.minimum is not None:
                found.append(pr.Check.ge(column.minimum))
            if column.is_sha256:
                found.append(pr.Check(lambda data: all_sha256(data.table[data.key]), error="is a SHA-256"))
            return found

        def check(name: str, rule: Rule) -> Any:
            return pr.Check(lambda data: _holds(rule(data.table)), error=name)

        return pr.DataFrameSchema(
            {
                name: pr.Column(column.type, checks(column), nullable=column.nullable)
                for name, column in self.columns.items()
            },
            checks=[check(name, rule) for name, rule in self.rules.items()],
            strict=True,
            name=self.name,
        )

    def validate(self, table: pa.Table) -> pa.Table:
        from pandera import errors
        from pandera.config import ValidationDepth, config_context

        try:
            # The environment can switch pandera off, or down to column types alone.
            with config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA):
                self.pandera.validate(table)
        except (errors.SchemaError, errors.SchemaErrors) as error:
            raise SchemaError(f"A {self.name} table breaks its schema and was not stored: {error}") from error
        return table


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
