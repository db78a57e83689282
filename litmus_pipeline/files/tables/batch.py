"""A batch of a file's rows, read column by column, that can say where a bad value stands."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.files.tables.header import Header
from litmus_pipeline.files.tables.values import as_bytes, is_text, table_of
from litmus_pipeline.files.text import too_long
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.masks import Mask, first, only_where
from litmus_pipeline.model.record import storable

BATCH_BYTES = 16 * limits.MIB


class Chunk(NamedTuple):
    """What a format's reader yields: columns under the file's own names, and where each row stands."""

    table: pa.Table
    lines: Sequence[int] | np.ndarray[Any, Any]
    unit: str = "line"


def chunk_of(
    objects: Sequence[dict[str, Any]], lines: Sequence[int], unit: str, file: str, header: Header
) -> Chunk:
    """Parsed objects as columns. Mixed values become text there, which a payload may not."""
    table = table_of(objects)
    for name in header.verbatim(table.column_names):
        for item, line in zip(objects, lines, strict=True):
            if not isinstance(item.get(name), str | None):
                raise _not_text(f"{file}, {unit} {line}", name)
    return Chunk(table, lines, unit)


def _not_text(place: str, name: str) -> InputError:
    return InputError(f"{place}: `{name}` must be text, not a number, a list or an object. Put it in quotes.")


class Rows:
    def __init__(self, file: str, chunk: Chunk, header: Header) -> None:
        self.file, self.lines = file, chunk.lines
        self._table, self._unit, self._header = chunk.table, chunk.unit, header
        self._theirs = header.resolve(self.place(0), chunk.table.column_names)
        for name in header.verbatim(chunk.table.column_names):
            column = chunk.table[name]
            if not is_text(column.type) and (row := first(as_bytes(column).is_valid())) is not None:
                raise _not_text(self.place(row), name)

    def __len__(self) -> int:
        return len(self._table)

    def place(self, row: int) -> str:
        return f"{self.file}, {self._unit} {self.lines[row]}"

    def refuse(self, mask: Mask, cause: Callable[[int], str]) -> None:
        """Raise for the first true row."""
        if (row := first(mask)) is not None:
            raise InputError(f"{self.place(row)}: {cause(row)}")

    def raw(self, name: str) -> Any:
        """The column's bytes, exactly as the file has them."""
        if name not in self._theirs:
            return pa.chunked_array([pa.nulls(len(self), pa.binary())])
        return as_bytes(self._table[self._theirs[name]])

    def text(self, name: str) -> Any:
        """The column untouched. A lone surrogate is refused."""
        raw = self.raw(name)
        try:
            return raw.cast(pa.string())
        except pa.ArrowInvalid:
            changed = pc.not_equal(raw, escaped(raw).cast(pa.binary()))
            self.refuse(
                changed, lambda _: f"`{name}` has a lone surrogate, which UTF-8 cannot hold. Remove it."
            )
            raise

    def label(self, name: str) -> Any:
        """An id or a name: without the spaces around it, and null if it is blank."""
        return self._checked(name, blank_as_null(pc.utf8_trim_whitespace(self.text(name))))

    def parsed(self, name: str, parse: Callable[[str], Any], kind: pa.DataType) -> Any:
        """`parse` of each cell that is not blank. It runs once for each distinct value."""
        if name not in self._theirs:
            return pa.nulls(len(self), kind)
        column = self._table[self._theirs[name]]
        if pa.types.is_nested(column.type):  # lists are mostly empty or absent, so spell just the others
            column = _sparse_text(column)
        coded = pc.dictionary_encode(
            column if column.type != pa.null() else as_bytes(column)
        ).combine_chunks()
        values = []
        for code, cell in enumerate(escaped(as_bytes(pa.chunked_array([coded.dictionary]))).to_pylist()):
            try:
                values.append(parse(cell.strip()) if cell and cell.strip() else None)
            except ValueError as error:
                row = pc.index(coded.indices, code).as_py()
                raise InputError(f"{self.place(row)}: `{name}` is {quoted(cell)}, {error}") from None
        return self._checked(name, pa.array(values, kind).take(coded.indices))

    def others(self) -> dict[str, Any]:
        """The columns that we have no name for, as text."""
        names = [name for name in self._table.column_names if name not in self._theirs.values()]
        return {name: escaped(as_bytes(self._table[name])) for name in names}

    def _checked(self, name: str, column: Any) -> Any:
        if name in self._header.required and column.null_count:
            self.refuse(column.is_null(), lambda _: f"`{self._header.spelling(name)}` is empty. Fill it in.")
        return column


def _sparse_text(column: Any) -> Any:
    if column.type != pa.list_(pa.string()):
        return as_bytes(column)
    filled = pc.fill_null(pc.greater(pc.list_value_length(column), 0), False).combine_chunks()
    spelled = as_bytes(column.filter(filled)).combine_chunks()
    return pa.chunked_array([pc.replace_with_mask(pa.nulls(len(column), pa.binary()), filled, spelled)])


def escaped(raw: Any) -> Any:
    """Bytes as text, with each lone surrogate spelled out."""
    try:
        return raw.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.chunked_array(
            [[cell if cell is None else _escape(cell) for cell in raw.to_pylist()]], pa.string()
        )


def _escape(cell: bytes) -> str:
    try:
        return storable(cell.decode("utf-8", "surrogatepass"))
    except UnicodeDecodeError:  # a binary column of a Parquet file can hold anything
        return cell.decode("utf-8", "backslashreplace")


def blank_as_null(column: Any) -> Any:
    filled = pc.greater(pc.binary_length(column), 0)
    return column if pc.all(filled, min_count=0).as_py() else only_where(filled, column)


from litmus_pipeline.files.text import too_long as too_long  # noqa  # isort: skip  # FORWARD  # fmt: skip
