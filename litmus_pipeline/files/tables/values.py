"""Cells of any type as Arrow columns, and those columns as text."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.model.record import storable

_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())


def column_of(values: Sequence[Any]) -> Any:
    """A typed column if the values agree. Otherwise their text, as bytes, which keep a lone surrogate."""
    if len({type(value) for value in values} - {type(None)}) <= 1:
        try:
            column = pa.array(values)
            return column.cast(pa.list_(pa.string())) if column.type == pa.list_(pa.null()) else column
        except (pa.ArrowException, UnicodeError, OverflowError):
            pass
    return _spelled(values)


def table_of(objects: Sequence[dict[str, Any]]) -> pa.Table:
    names = dict.fromkeys(name for item in objects for name in item)
    columns = [column_of([item.get(name) for item in objects]) for name in names]
    return (
        pa.table(columns, list(map(storable, names))) if columns else pa.table({"": pa.nulls(len(objects))})
    )


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view(), *_BYTES)


def as_bytes(column: Any) -> Any:
    """Each value as the UTF-8 of its text. Text itself is not touched."""
    kind = column.type
    if pa.types.is_nested(kind):
        return pa.chunked_array([_spelled(column.to_pylist())])
    if pa.types.is_floating(kind):
        column = pc.if_else(pc.is_nan(column), None, column)
    if kind not in _BYTES:
        column = column.cast(pa.string())
    return column.cast(pa.binary())


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """One table of several, with text wherever their types differ."""
    kinds: dict[str, set[pa.DataType]] = {}
    for table in tables:
        for field in table.schema:
            kinds.setdefault(field.name, set()).add(field.type)
    mixed = {name for name, found in kinds.items() if len(found - {pa.null()}) > 1}
    alike = [
        pa.table(
            {name: as_bytes(table[name]) if name in mixed else table[name] for name in table.column_names}
        )
        for table in tables
    ]
    return pa.concat_tables(alike, promote_options="default")


def _spelled(values: Sequence[Any]) -> Any:
    def spell(value: Any) -> str:
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
            return str(int(value))
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)

    return pa.array(
        [None if value is None else spell(value).encode("utf-8", "surrogatepass") for value in values],
        pa.binary(),
    )
