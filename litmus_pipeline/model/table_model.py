"""The base class of the stored tables' pandera models, which are in `schemas.py`."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from textwrap import shorten
from typing import Any, Generic, TypeVar, get_args, get_type_hints

import pyarrow as pa
import pyarrow.compute as pc
from pandera import errors
from pandera.api.pyarrow.utils import pyarrow_dtype_to_narwhals
from pandera.config import ValidationDepth, config_context
from pandera.engines.narwhals_engine import DataType
from pandera.pyarrow import Check, Column, DataFrameModel, DataFrameSchema

from litmus_pipeline.model.errors import SchemaError
from litmus_pipeline.model.masks import Mask

_Value = TypeVar("_Value")
_SCALAR_TYPES = {int: pa.int64(), str: pa.string(), bool: pa.bool_()}
_DIGESTS_AT_ONCE = 2048
"""Few enough that a copy of them stays in the CPU's cache."""


class _ClassProperty(Generic[_Value]):
    """A cached property of a class. pandera would take a plain class attribute for a column."""

    def __init__(self, method: Callable[[Any], _Value]) -> None:
        self._method = cache(method)

    def __get__(self, instance: object, owner: type) -> _Value:
        return self._method(owner)


class TableModel(DataFrameModel):
    """A pandera model that also gives its Arrow schema, and whose errors name the first broken row."""

    class Config:
        strict = True

    @classmethod
    def validate(cls, table: pa.Table) -> pa.Table:  # type: ignore[override]
        """Return the table, or raise SchemaError. No setting of pandera's makes this check less."""
        if _first_error(cls, table) is None:
            return table
        # pandera does not say where a row is, so find the shortest start of the table that is broken.
        length = bisect_left(range(len(table)), True, key=lambda end: bool(_first_error(cls, table[:end])))
        error = _first_error(cls, table[:length])
        cause = _describe(error, row=length - 1)
        raise SchemaError(f"A {cls.name} table breaks its schema and was not stored: {cause}") from error

    @_ClassProperty
    def name(cls: Any) -> str:
        """The table's name in the store and in Dagster."""
        return str(cls.to_schema().name)

    @_ClassProperty
    def description(cls: Any) -> str:
        return str(cls.to_schema().description)

    @_ClassProperty
    def columns(cls: Any) -> dict[str, Column]:
        """pandera's columns, in stored order. Their exact types are in `arrow`."""
        return dict(cls.to_schema().columns)

    @_ClassProperty
    def arrow(cls: Any) -> pa.Schema:
        annotations = get_type_hints(cls, include_extras=True)
        return pa.schema([(name, _arrow_type(annotations[name])) for name in cls.to_schema().columns])


@dataclass(frozen=True)
class Nested(DataType):
    """A list, map or struct column: `Annotated[Nested, arrow_type]`. pandera knows no maps or structs."""

    arrow: pa.DataType

    def check(self, pandera_dtype: Any, data_container: Any = None) -> bool:
        return str(pandera_dtype) == str(self)

    def __str__(self) -> str:
        return str(pyarrow_dtype_to_narwhals(self.arrow))


def every_row(mask: Mask) -> bool:
    """True if a rule holds in every row. Null counts as broken, where pandera would let it pass."""
    return bool(pc.all(mask, skip_nulls=False, min_count=0).as_py())


def all_sha256(column: pa.ChunkedArray) -> bool:
    """True if every value is null or 64 lower-case hex digits. This is ten times faster than a pattern."""
    for chunk in column.drop_null().chunks:
        if not every_row(pc.equal(pc.binary_length(chunk), 64)):
            return False
        for start in range(0, len(chunk), _DIGESTS_AT_ONCE):
            digests = chunk.slice(start, _DIGESTS_AT_ONCE)
            _, offsets, data = digests.buffers()
            first = memoryview(offsets).cast("i")[digests.offset]
            if data[first : first + 64 * len(digests)].to_pybytes().translate(None, b"0123456789abcdef"):
                return False
    return True


def _first_error(model: type[TableModel], table: pa.Table) -> Exception | None:
    try:
        # PANDERA_* variables could otherwise switch validation off, or down to column types alone.
        with config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA):
            _run_pandera(model, table)
    except (errors.SchemaError, errors.SchemaErrors) as error:
        return error
    return None


def _run_pandera(model: type[TableModel], table: pa.Table) -> None:
    """Validate the table, and raise pandera's own error if it is broken.

    pandera takes a millisecond for each column's type, for its nulls and for each built-in check, and Arrow
    knows these at almost no cost. So pandera is left only what Arrow has not shown to be right.
    """
    required = [name for name, column in model.columns.items() if not column.nullable]
    if table.schema != model.arrow or any(table[name].null_count for name in required):
        model.to_schema().validate(table)
        return
    for name, column in model.columns.items():
        checks = [check for check in column.checks if not _is_shown_to_hold(check, table[name])]
        if checks or column.unique:
            Column(name=name, checks=checks, unique=column.unique, nullable=True).validate(table)
    DataFrameSchema(checks=model.to_schema().checks).validate(table)


def _is_shown_to_hold(check: Check, column: pa.ChunkedArray) -> bool:
    """True if the column has no values, or the check is `ge` or `isin` and every value meets it."""
    if column.null_count == len(column):
        return True
    arguments = check.statistics or {}
    if check.name == "greater_than_or_equal_to":
        return bool(pc.min(column).as_py() >= arguments["min_value"])
    if check.name == "isin":
        return set(column.unique().to_pylist()) <= {None, *arguments["allowed_values"]}
    return False


def _describe(error: Any, row: int) -> str:
    """Say where a table is broken. Its values are left out, since they may be hostile."""
    if row < 0:  # it is broken with no rows at all, so a column is absent, extra or of another type
        return shorten(str(error).partition("\n")[0], 200)
    broken = error.check
    if isinstance(broken, Check):
        broken = broken.description or broken.error
    if isinstance(error.schema, Column):
        return f"row {row} (from 0), column `{error.schema.name}`, fails the check: {broken}"
    return f"row {row} (from 0) breaks the rule: {broken}"


def _arrow_type(annotation: Any) -> pa.DataType:
    if annotation in _SCALAR_TYPES:
        return _SCALAR_TYPES[annotation]
    _, arrow_type = get_args(annotation)
    return arrow_type
