"""Reads CSV that is separated by commas, semicolons or tabs, and may have a title above its header."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import pyarrow as pa

from litmus_pipeline.files.tables.rows import BATCH_BYTES, ExpectedColumns, RawBatch
from litmus_pipeline.files.tables.values import blank_as_null
from litmus_pipeline.files.text import display_path, open_text, too_long
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, quoted

_HEADER_SEARCH_LINES = 20
_HEADER_CHARACTERS = 1 << 17
_BATCH_FIELDS = 500_000
_DELIMITERS = ",;\t"
_DIGEST_OR_VERDICT = re.compile(r"[0-9a-f]{64}|true|false|pass|fail", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?[0-9]+([.,]0+)?")


class CsvHeader(NamedTuple):
    delimiter: str
    names: list[str]
    line: int


def read_csv(path: Path, encoding: str, expected: ExpectedColumns) -> Iterator[RawBatch]:
    """Stream the rows below the header. Every value is read as text, and blank rows are skipped."""
    header = find_header(path, encoding, expected)
    if header is None:
        return
    file = display_path(path)
    width = len(header.names)
    named_width = max((index for index, name in enumerate(header.names) if name.strip()), default=-1) + 1
    rows: list[list[str]] = []
    lines: list[int] = []
    size = 0
    with open_text(path, encoding) as stream:
        for _ in range(header.line):
            stream.readline()
        for line, fields in numbered_rows(stream, file, header):
            if is_blank(fields):
                continue
            if len(fields) > 2 and fields[1][:1] == " " and all(field[:1] == " " for field in fields[1:]):
                raise InputError(
                    f"{file}, line {line}: a space follows each {header.delimiter!r}, so it is unclear "
                    "where a payload starts. Save the file without those spaces."
                )
            if len(fields) < named_width or (len(fields) > width and not is_blank(fields[width:])):
                raise InputError(
                    f"{file}, line {line}: {len(fields)} cells, but the header has {named_width}. "
                    f"The line is cut short, or a cell that holds {header.delimiter!r} or a line break "
                    "lacks its quotes."
                )
            rows.append(fields)
            lines.append(line)
            size += sum(map(len, fields))
            if size > BATCH_BYTES or len(rows) * width > _BATCH_FIELDS:
                yield _batch_of(header, rows, lines)
                rows, lines, size = [], [], 0
    if rows:
        yield _batch_of(header, rows, lines)


def _batch_of(header: CsvHeader, rows: list[list[str]], lines: list[int]) -> RawBatch:
    """Turn rows into columns, leaving out those that have no name."""
    columns = {}
    for name, values in zip(header.names, zip(*rows, strict=False), strict=False):
        if name.strip():
            columns[name] = blank_as_null(pa.array(values, pa.string()))
    return RawBatch(pa.table(columns), lines)


def find_header(path: Path, encoding: str, expected: ExpectedColumns) -> CsvHeader | None:
    """Return the line and delimiter that give the most of the expected columns. None for an empty file."""
    file = display_path(path)
    lines = _first_lines(path, encoding)
    candidates = []
    for line, text in enumerate(lines, 1):
        if text.strip():
            for delimiter in _DELIMITERS:
                names = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
                candidates.append(CsvHeader(delimiter, names, line))
    if not candidates:
        return None
    header = max(
        candidates,
        key=lambda each: (len(expected.find_among(each.names)), -each.line, len(each.names)),
    )
    if not expected.required and len(expected.find_among(header.names)) < 2:
        # One cell of a row may happen to be a column's name, so a full line above it is the header.
        alike = (each for each in candidates if each.delimiter == header.delimiter)
        header = next(each for each in alike if _count_filled(each.names) >= _count_filled(header.names))
    if "\0" in lines[header.line - 1]:
        raise InputError(
            f"{file}: this is not {encoding} text. If it is UTF-16, set the `encoding` key; "
            "if it is a workbook, save its sheet as CSV UTF-8."
        )
    for line, text in enumerate(lines[: header.line], 1):
        if len(text) == _HEADER_CHARACTERS:  # its rest was counted as another line
            raise InputError(f"{file}, line {line}: this is too long for a title or a header. Shorten it.")
    expected.resolve(f"{file}, line {header.line}", [name for name in header.names if name.strip()])
    required_at = {ours: header.names.index(name) for ours, name in expected.find_among(header.names).items()}
    for delimiter in _DELIMITERS:
        for fields in csv.reader(lines[: header.line - 1], delimiter=delimiter):
            if _looks_like_data(fields, required_at):
                raise InputError(
                    f"{file}: {quoted(delimiter.join(fields))} stands above the header on line "
                    f"{header.line}, and looks like a row. Move it below the header or, if it is a title, "
                    "delete it."
                )
    return header


def _first_lines(path: Path, encoding: str) -> list[str]:
    """Return the lines in which the header is looked for. They are all blank only if the whole file is."""
    with open_text(path, encoding) as stream:
        lines = list(islice(iter(lambda: stream.readline(_HEADER_CHARACTERS), ""), _HEADER_SEARCH_LINES))
        if is_blank(lines) and any(map(str.strip, iter(lambda: stream.read(limits.MIB), ""))):
            raise InputError(
                f"{display_path(path)}: its first {_HEADER_SEARCH_LINES} lines are blank, so it has no "
                "header. Delete them."
            )
    return lines


def _count_filled(fields: list[str]) -> int:
    return sum(bool(field.strip()) for field in fields)


def _looks_like_data(fields: list[str], required_at: dict[str, int]) -> bool:
    """True if a line above the header may be a row and not a title.

    `required_at` gives the position of each column that a row fills.
    """
    filled = [field for field in fields if field.strip()]
    if len(filled) > 2 and any(_DIGEST_OR_VERDICT.fullmatch(field.strip()) for field in filled):
        return True
    if not all(index < len(fields) and fields[index].strip() for index in required_at.values()):
        return False
    if "seed" in required_at:
        return bool(_NUMBER.fullmatch(fields[required_at["seed"]].strip()))
    is_sentence = all(field.startswith(" ") for field in filled[1:])  # a space follows each comma
    return not is_sentence


def numbered_rows(stream: TextIO, file: str, header: CsvHeader) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's first line number and its fields. The stream must stand just below the header."""
    csv.field_size_limit(limits.RECORD_BYTES)
    line = header.line + 1
    row_size = 0

    def lines_within_limit() -> Iterator[str]:
        nonlocal row_size
        while text := stream.readline(limits.RECORD_BYTES + 1):
            row_size += len(text)
            if row_size > limits.RECORD_BYTES:
                raise too_long(file, line)
            yield text

    reader = csv.reader(lines_within_limit(), delimiter=header.delimiter, strict=True)
    try:
        for fields in reader:
            yield line, fields
            line = header.line + reader.line_num + 1
            row_size = 0
    except csv.Error as error:
        raise InputError(
            f"{file}, line {line}: broken CSV. A quoted cell is never closed, or has text after its closing "
            "quote. Check the quotes there."
        ) from error


def is_blank(fields: list[str]) -> bool:
    return not any(map(str.strip, fields))
