"""CSV, with commas, semicolons or tabs, and perhaps a title above the header."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import pyarrow as pa

from litmus_pipeline.files.tables.batch import BATCH_BYTES, Chunk, blank_as_null
from litmus_pipeline.files.tables.header import Header
from litmus_pipeline.files.text import display_path, open_text, too_long
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, quoted

_TITLE_LINES = 20
_BATCH_CELLS = 500_000
_DELIMITERS = ",;\t"
_DIGEST_OR_VERDICT = re.compile(r"[0-9a-f]{64}|true|false|pass|fail", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?[0-9]+([.,]0+)?")


class Layout(NamedTuple):
    delimiter: str
    names: list[str]
    line: int
    """Of the header."""


def find_header(path: Path, encoding: str, header: Header) -> Layout | None:
    """The line and delimiter that give the most of the required columns. None for an empty file."""
    with open_text(path, encoding) as stream:
        lines = list(islice(iter(lambda: stream.readline(1 << 17), ""), _TITLE_LINES))
    layouts = [
        Layout(delimiter, next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), []), line)
        for line, text in enumerate(lines, 1)
        for delimiter in _DELIMITERS
        if text.strip()
    ]
    if not layouts:
        return None
    best = max(layouts, key=lambda found: (header.recognised(found.names), -found.line, len(found.names)))
    if "\0" in lines[best.line - 1]:
        raise InputError(
            f"{display_path(path)}: this is not {encoding} text. If it is UTF-16, set the `encoding` key; "
            "if it is a workbook, save its sheet as CSV UTF-8."
        )
    theirs = header.resolve(
        f"{display_path(path)}, line {best.line}", [name for name in best.names if name.strip()]
    )
    required = {ours: best.names.index(theirs[ours]) for ours in header.required}
    for delimiter in _DELIMITERS:
        for cells in csv.reader(lines[: best.line - 1], delimiter=delimiter):
            if _is_a_row(cells, required):
                raise InputError(
                    f"{display_path(path)}: {quoted(delimiter.join(cells))} stands above the header on line "
                    f"{best.line}, and looks like a row. Move it below the header or, if it is a title, "
                    "delete it."
                )
    return best


def _is_a_row(cells: list[str], required: dict[str, int]) -> bool:
    """Whether cells above the header may be data and not a title. `required` gives those columns' places."""
    filled = [cell for cell in cells if cell.strip()]
    values = [cells[at].strip() if at < len(cells) else "" for at in required.values()]
    if len(filled) > 2 and any(_DIGEST_OR_VERDICT.fullmatch(cell.strip()) for cell in filled):
        return True
    if not all(values):
        return False
    if "seed" in required:
        return bool(_NUMBER.fullmatch(cells[required["seed"]].strip()))
    return not all(cell.startswith(" ") for cell in filled[1:])  # as after the commas of a sentence


def cells_by_line(stream: TextIO, place: str, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """The rows of a stream that stands just below its header, each with its first line."""
    csv.field_size_limit(limits.RECORD_BYTES)
    line, size = layout.line + 1, 0

    def lines() -> Iterator[str]:
        nonlocal size
        while text := stream.readline(limits.RECORD_BYTES + 1):
            size += len(text)
            if size > limits.RECORD_BYTES:
                raise too_long(place, line)
            yield text

    reader = csv.reader(lines(), delimiter=layout.delimiter, strict=True)
    try:
        for cells in reader:
            yield line, cells
            line, size = layout.line + reader.line_num + 1, 0
    except csv.Error as error:
        raise InputError(f"{place}, line {line}: broken CSV ({error}). Check the quotes there.") from error


def is_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def read(path: Path, encoding: str, header: Header) -> Iterator[Chunk]:
    layout = find_header(path, encoding, header)
    if layout is None:
        return
    place, width = display_path(path), len(layout.names)
    named = max(index for index, name in enumerate(layout.names) if name.strip()) + 1
    rows: list[list[str]] = []
    lines: list[int] = []
    size = 0
    with open_text(path, encoding) as stream:
        for _ in range(layout.line):
            stream.readline()
        for line, cells in cells_by_line(stream, place, layout):
            if is_blank(cells):
                continue
            if len(cells) > 2 and cells[1][:1] == " " and all(cell[:1] == " " for cell in cells[1:]):
                raise InputError(
                    f"{place}, line {line}: a space follows each {layout.delimiter!r}, so it is unclear "
                    "where a payload starts. Save the file without those spaces."
                )
            if len(cells) != named and (len(cells) < named or not is_blank(cells[width:])):
                raise InputError(
                    f"{place}, line {line}: {len(cells)} cells, but the header has {named}. The line is cut "
                    f"short, or a cell that holds {layout.delimiter!r} or a line break lacks its quotes."
                )
            rows.append(cells)
            lines.append(line)
            size += sum(map(len, cells))
            if size > BATCH_BYTES or len(rows) * width > _BATCH_CELLS:
                yield _chunk(layout, rows, lines)
                rows, lines, size = [], [], 0
    if rows:
        yield _chunk(layout, rows, lines)


def _chunk(layout: Layout, rows: list[list[str]], lines: list[int]) -> Chunk:
    columns = zip(layout.names, zip(*rows, strict=False), strict=False)
    table = {name: blank_as_null(pa.array(cells, pa.string())) for name, cells in columns if name.strip()}
    return Chunk(pa.table(table), lines)
