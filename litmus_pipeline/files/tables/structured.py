"""Reads the table formats whose values have types: JSON Lines, JSON, YAML and Parquet."""

import codecs
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from io import BytesIO, FileIO
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq

from litmus_pipeline.files.json_lines import numbered_lines
from litmus_pipeline.files.json_text import parse_json
from litmus_pipeline.files.tables.documents import find_item_nodes, find_rows
from litmus_pipeline.files.tables.rows import (
    BATCH_BYTES,
    ExpectedColumns,
    RawBatch,
    check_shape,
    not_text_error,
)
from litmus_pipeline.files.tables.values import as_bytes, encode_values
from litmus_pipeline.files.text import (
    check_expansion,
    decoding_error,
    display_path,
    is_utf8,
    open_bytes,
    open_text,
    read_text,
    too_long,
)
from litmus_pipeline.files.threads import read_ahead
from litmus_pipeline.files.yaml_text import TextLoader, parse_yaml
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError
from litmus_pipeline.model.text import storable

_BATCH_ITEMS = 20_000
_PARQUET_ROWS = 32_768
_FEW_ROWS = 256
_CELLS_PER_BYTE = 4
_CELLS_PER_VALUE = 50
"""Arrow gives each object a cell for every key that any has. Past these two, objects are kept as text."""
_PYTHON_BLOCK_BYTES = 1 << 16
"""A block of JSON Lines that Arrow rejects is halved until it is this small, and then parsed in Python."""


def read_jsonl(path: Path, encoding: str, expected: ExpectedColumns) -> Iterator[RawBatch]:
    """Stream a JSON Lines file that has one object on each line."""
    return read_ahead(_parse_blocks(path, encoding, expected))


def _parse_blocks(path: Path, encoding: str, expected: ExpectedColumns) -> Generator[RawBatch, None, None]:
    parser = _BlockParser(display_path(path), expected)
    for block in read_ahead(_read_blocks(path, encoding)):
        if batches := list(parser.parse(block)):
            yield _concat(batches, display_path(path))


def _read_blocks(path: Path, encoding: str) -> Generator[bytes, None, None]:
    """Yield the file as UTF-8, in blocks that end with a whole line unless that line is over the limit."""
    if is_utf8(encoding):
        with open_bytes(path) as stream:
            is_plain_file = isinstance(getattr(stream, "raw", None), FileIO) and stream.seekable()
            while block := stream.read(_size_of_next_block(stream) if is_plain_file else BATCH_BYTES):
                rest_of_line = b"" if block.endswith(b"\n") else stream.readline(limits.RECORD_BYTES + 1)
                yield block.removeprefix(codecs.BOM_UTF8) + rest_of_line
    else:
        with open_text(path, encoding) as text:
            while piece := text.read(BATCH_BYTES):
                yield (piece + text.readline(limits.RECORD_BYTES + 1)).removeprefix("\ufeff").encode()


def _size_of_next_block(stream: BinaryIO) -> int:
    """Look ahead for a size that ends with a line. Adding the rest of one would copy the whole block."""
    start = stream.tell()
    stream.seek(start + BATCH_BYTES)
    size = BATCH_BYTES + len(stream.readline(limits.MIB))
    stream.seek(start)
    return size


class _BlockParser:
    """Parses the blocks of a JSON Lines file in order, with Arrow wherever it can.

    Arrow is fast, but needs the columns' types and cannot say which line it rejected. So Python parses the
    first lines, which gives the types, and any later lines that Arrow rejects.
    """

    def __init__(self, file: str, expected: ExpectedColumns) -> None:
        self._file = file
        self._expected = expected
        self._next_line = 1
        self._column_types: dict[str, pa.DataType] = {}

    def parse(self, block: bytes) -> Iterator[RawBatch]:
        middle = block.find(b"\n", len(block) // 2, -1) + 1
        if batch := self._parse_with_arrow(block):
            yield batch
        elif middle and len(block) > _PYTHON_BLOCK_BYTES:
            yield from self.parse(block[:middle])
            yield from self.parse(block[middle:])
        elif batch := self._parse_with_python(block):
            yield batch

    def _parse_with_arrow(self, block: bytes) -> RawBatch | None:
        """Return None unless every line is one object with known columns and types."""
        if not self._column_types or len(block) > limits.RECORD_BYTES:
            return None
        line_count = _count_lines(block)
        if line_count * len(self._column_types) > limits.BATCH_CELLS:  # blank lines do not count
            check_shape(self._file, len(self._column_types), min(line_count, block.count(b"{")))
        inner_fields = sum(map(_count_fields, self._column_types.values()))
        if inner_fields and inner_fields * block.count(b"{") > _CELLS_PER_BYTE * len(block):
            return None
        strict = pyarrow.json.ParseOptions(pa.schema(self._column_types), unexpected_field_behavior="error")
        try:
            table = pyarrow.json.read_json(pa.BufferReader(block), parse_options=strict)
            table.validate(full=True)  # Arrow lets invalid UTF-8 through
        except pa.ArrowException:
            return None
        if len(table) != line_count:
            return None
        lines = np.arange(self._next_line, self._next_line + len(table))
        self._next_line += len(table)
        return RawBatch(table, lines)

    def _parse_with_python(self, block: bytes) -> RawBatch | None:
        """Return None if every line is blank. Records the columns' types for Arrow."""
        block = block.removesuffix(b"\n") + b"\n"
        limit = limits.RECORD_BYTES + 1  # the line end is no part of the record
        items, lines = [], []
        for line, raw in numbered_lines(
            BytesIO(block), limit, partial(too_long, self._file), self._next_line
        ):
            items.append(self._parse_line(raw.removesuffix(b"\n"), line))
            lines.append(line)
        self._next_line += block.count(b"\n")
        if not items:
            return None
        batch = _batch_of(items, lines, "line", self._file, self._expected)
        for field in batch.table.schema:
            if field.type == pa.binary():
                self._column_types[field.name] = pa.string()
            elif field.type != pa.null() or field.name not in self._column_types:
                self._column_types[field.name] = field.type
        return batch

    def _parse_line(self, raw: bytes, line: int) -> dict[str, Any]:
        if line == 1 and raw.startswith(b"["):
            raise InputError(f"{self._file}, line 1: this is a JSON list, not JSON Lines. Name it .json.")
        try:
            item = parse_json(raw.decode("utf-8-sig"), self._file, line)
        except UnicodeDecodeError as error:
            raise decoding_error(f"{self._file}, line {line}", error) from error
        if not isinstance(item, dict):
            raise InputError(f"{self._file}, line {line}: each line must be one JSON object. Mend it.")
        return item


def _count_lines(block: bytes) -> int:
    """Return how many lines the block has. In pieces, NumPy counts them four times as fast as `bytes`."""
    codes = np.frombuffer(block, np.uint8)
    pieces = (codes[start : start + limits.MIB] for start in range(0, len(codes), limits.MIB))
    line_ends = sum(int(np.count_nonzero(piece == ord("\n"))) for piece in pieces)
    return line_ends if block.endswith(b"\n") else line_ends + 1


def _count_fields(kind: pa.DataType) -> int:
    """Return how many fields the objects in a column of this type have, at any depth."""
    own = kind.num_fields if pa.types.is_struct(kind) else 0
    return own + sum(_count_fields(kind.field(index).type) for index in range(kind.num_fields))


def _concat(batches: Sequence[RawBatch], file: str) -> RawBatch:
    """Join batches into one. A column whose type differs between them becomes text."""
    types: dict[str, set[pa.DataType]] = {}
    for batch in batches:
        for field in batch.table.schema:
            types.setdefault(field.name, set()).add(field.type)
    check_shape(file, len(types), sum(len(batch.table) for batch in batches))
    mixed = {name for name, found in types.items() if len(found - {pa.null()}) > 1}
    tables = []
    for batch in batches:
        columns = {name: batch.table[name] for name in batch.table.column_names}
        for name in mixed & columns.keys():
            columns[name] = as_bytes(columns[name])
        tables.append(pa.table(columns))
    lines = np.concatenate([batch.lines for batch in batches])
    return RawBatch(pa.concat_tables(tables, promote_options="default"), lines)


def read_json(path: Path, encoding: str, expected: ExpectedColumns) -> Iterator[RawBatch]:
    """Read a whole JSON file."""
    file = display_path(path)
    text = read_text(path, encoding)
    if text.strip():
        items = find_rows(parse_json(text, file), file, expected).items
        yield from _batches_of(items, range(1, len(items) + 1), "item", file, expected)


def read_yaml(path: Path, encoding: str, expected: ExpectedColumns) -> Iterator[RawBatch]:
    """Read a whole YAML file. Every value is read as text."""
    file = display_path(path)
    document, root = parse_yaml(read_text(path, encoding, limits.YAML_BYTES), file, TextLoader)
    if document:
        items, are_copies = find_rows(document, file, expected)
        if are_copies:
            yield from _batches_of(items, range(1, len(items) + 1), "item", file, expected)
        else:
            lines = [node.start_mark.line + 1 for node in find_item_nodes(document, root, items)]
            yield from _batches_of(items, lines, "line", file, expected)


def _batches_of(
    items: list[dict[str, Any]], lines: Sequence[int], unit: str, file: str, expected: ExpectedColumns
) -> Iterator[RawBatch]:
    for start in range(0, len(items), _BATCH_ITEMS):
        end = start + _BATCH_ITEMS
        yield _batch_of(items[start:end], lines[start:end], unit, file, expected)


def _batch_of(
    items: Sequence[dict[str, Any]], lines: Sequence[int], unit: str, file: str, expected: ExpectedColumns
) -> RawBatch:
    """Turn parsed objects into columns.

    A column of mixed types becomes text, so this is the last chance to refuse a payload that is not text.
    """
    names = dict.fromkeys(name for item in items for name in item)
    if not names:
        return RawBatch(pa.table({"": pa.nulls(len(items))}), lines, unit)
    check_shape(file, len(names), len(items))
    columns = [_column_of([item.get(name) for item in items]) for name in names]
    table = pa.table(columns, list(map(storable, names)))
    for name in expected.payload_columns(table.column_names):
        for item, line in zip(items, lines, strict=True):
            if not isinstance(item.get(name), str | None):
                raise not_text_error(f"{file}, {unit} {line}", name)
    return RawBatch(table, lines, unit)


def _column_of(values: Sequence[Any]) -> Any:
    """Return a typed column if the values have one type that Arrow can hold, or else their text as bytes."""
    types = {type(value) for value in values} - {type(None)}
    if len(types) <= 1 and not (types & {dict, list} and _has_scattered_keys(values)):
        with suppress(pa.ArrowException, UnicodeError, OverflowError):
            column = pa.array(values)
            if column.type == pa.list_(pa.null()):
                return column.cast(pa.list_(pa.string()))
            return column
    return encode_values(values)


def _has_scattered_keys(values: Sequence[Any]) -> bool:
    """True if the objects among the values, at any depth, lack nearly all of each other's keys."""
    cells = filled = rows = 0
    while values:  # one level of nesting at a time
        objects = [value for value in values if type(value) is dict]
        lists = [value for value in values if type(value) is list]
        rows = max(rows, len(objects) + values.count(None))
        cells += rows * len(set(chain.from_iterable(objects)))
        filled += len(values)
        values = list(chain(*map(dict.values, objects), *lists))
    return cells > max(_BATCH_ITEMS, _CELLS_PER_VALUE * filled)


def read_parquet(path: Path, encoding: str, expected: ExpectedColumns) -> Iterator[RawBatch]:
    """Stream a Parquet file."""
    with open_bytes(path) as stream:
        try:
            file = _open_parquet(path, stream)
            first_row = 1
            for batch in file.iter_batches(_PARQUET_ROWS):
                yield from _split_and_decode(batch, first_row, path)
                first_row += len(batch)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise InputError(
                f"{display_path(path)}: this is not a whole Parquet file. Write it again."
            ) from error


def _open_parquet(path: Path, stream: BinaryIO) -> pq.ParquetFile:
    """Open a Parquet file. One that would expand past the limits is refused before a row is built."""
    check = partial(check_expansion, path, path.stat().st_size)
    file = pq.ParquetFile(stream)
    metadata = file.metadata
    check_shape(display_path(path), metadata.num_columns)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    values = rows = sum(group.num_rows for group in groups)
    check(sum(group.total_byte_size for group in groups), values)

    file.scan_contents(batch_size=_FEW_ROWS)  # raises on damage, on which `column` would abort the process
    cell_bytes = 0
    texts, encodable = [], []
    for index, column in enumerate(metadata.schema):
        chunks = [group.column(index) for group in groups]
        count = sum(chunk.num_values for chunk in chunks)
        values += count - rows  # the items of lists
        cell_bytes += count * max(column.length, 8)
        if column.physical_type == "BYTE_ARRAY":
            texts.append(column.path)
            if not any(name.startswith("DELTA") for chunk in chunks for name in chunk.encodings):
                encodable.append(column)
    check(cell_bytes, values, free_bytes=limits.DOCUMENT_BYTES)

    # A long text that is stored once can fill a million rows. So texts stay dictionary-encoded while they
    # are measured, and then until a batch has been cut to size.
    file = pq.ParquetFile(stream, metadata=metadata, read_dictionary=[column.path for column in encodable])
    text_bytes = 0
    for batch in file.iter_batches(
        _PARQUET_ROWS if len(encodable) == len(texts) else _FEW_ROWS, columns=texts
    ):
        text_bytes += sum(map(_decoded_bytes, batch.columns))
        check(text_bytes, free_bytes=limits.PARQUET_TEXT_BYTES)
    flat_columns = [column.path for column in encodable if column.path == column.name]
    return pq.ParquetFile(stream, metadata=metadata, read_dictionary=flat_columns)


def _decoded_bytes(column: Any) -> int:
    """Return the size of a column's texts, at any depth, once each is written out."""
    if pa.types.is_dictionary(column.type):
        return int(_text_lengths(column).sum())
    if pa.types.is_struct(column.type):
        return sum(map(_decoded_bytes, column.flatten()))
    return _decoded_bytes(column.values) if pa.types.is_nested(column.type) else int(column.nbytes)


def _text_lengths(column: Any) -> Any:
    return pc.fill_null(pc.binary_length(column.dictionary).take(column.indices), 0).to_numpy()


def _split_and_decode(batch: pa.RecordBatch, first_row: int, path: Path) -> Iterator[RawBatch]:
    """Cut a dictionary-encoded batch into pieces that each decode to about BATCH_BYTES."""
    row_bytes = np.zeros(len(batch), np.int64)
    for column in batch.columns:
        if pa.types.is_dictionary(column.type):
            row_bytes += _text_lengths(column)
    if row_bytes.max(initial=0) > limits.RECORD_BYTES:
        raise too_long(display_path(path), first_row + int(row_bytes.argmax()), "row")
    _, piece_lengths = np.unique(row_bytes.cumsum() // BATCH_BYTES, return_counts=True)
    for length in piece_lengths.tolist():
        columns = [_decode_dictionary(column[:length]) for column in batch.columns]
        yield RawBatch(pa.table(columns, batch.schema.names), range(first_row, first_row + length), "row")
        batch = batch[length:]
        first_row += length


def _decode_dictionary(column: Any) -> Any:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
