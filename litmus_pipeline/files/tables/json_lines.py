"""JSON Lines, streamed.

Arrow is fast, but takes only lines of a known shape and cannot say which line it refused. So Python reads
a little, which teaches Arrow the shape, and reads again any stretch that Arrow turns down.
"""

import codecs
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from litmus_pipeline.files.json_lines import numbered_lines
from litmus_pipeline.files.json_text import parse_json
from litmus_pipeline.files.tables.batch import BATCH_BYTES, Chunk, chunk_of
from litmus_pipeline.files.tables.header import Header
from litmus_pipeline.files.tables.values import joined
from litmus_pipeline.files.text import display_path, is_utf8, not_decodable, open_bytes, open_text, too_long
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError

_PYTHON_BYTES = 1 << 16


def read(path: Path, encoding: str, header: Header) -> Iterator[Chunk]:
    parser = _Parser(display_path(path), header)
    for block in _blocks(path, encoding):
        if chunks := list(parser.parse(block)):
            lines = np.concatenate([chunk.lines for chunk in chunks])
            yield Chunk(joined([chunk.table for chunk in chunks]), lines)


def _blocks(path: Path, encoding: str) -> Iterator[bytes]:
    """UTF-8 that ends with a whole line, unless that line is too long."""
    if is_utf8(encoding):
        with open_bytes(path) as stream:
            while block := stream.read(BATCH_BYTES):
                yield block.removeprefix(codecs.BOM_UTF8) + stream.readline(limits.RECORD_BYTES + 1)
    else:
        with open_text(path, encoding) as text:
            while piece := text.read(BATCH_BYTES):
                yield (piece + text.readline(limits.RECORD_BYTES + 1)).removeprefix("\ufeff").encode()


class _Parser:
    def __init__(self, place: str, header: Header) -> None:
        self._place, self._header = place, header
        self._line = 1
        self._shape: dict[str, pa.DataType] = {}

    def parse(self, block: bytes) -> Iterator[Chunk]:
        middle = block.find(b"\n", len(block) // 2, -1) + 1
        if chunk := self._with_arrow(block):
            yield chunk
        elif middle and len(block) > _PYTHON_BYTES:
            yield from self.parse(block[:middle])
            yield from self.parse(block[middle:])
        else:
            yield from self._with_python(block)

    def _with_arrow(self, block: bytes) -> Chunk | None:
        if not self._shape or len(block) > limits.RECORD_BYTES:
            return None
        strict = pyarrow.json.ParseOptions(pa.schema(self._shape), unexpected_field_behavior="error")
        try:
            table = pyarrow.json.read_json(pa.BufferReader(block), parse_options=strict)
            table.validate(full=True)  # Arrow lets invalid UTF-8 through
        except pa.ArrowException:
            return None
        line_ends = np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))
        if len(table) != line_ends + (not block.endswith(b"\n")):
            return None
        self._line += len(table)
        return Chunk(table, np.arange(self._line - len(table), self._line))

    def _with_python(self, block: bytes) -> Iterator[Chunk]:
        objects, lines = [], []
        content = block.removesuffix(b"\n") + b"\n"
        limit = limits.RECORD_BYTES + 1  # the line end is no part of the record
        for line, raw in numbered_lines(BytesIO(content), limit, partial(too_long, self._place), self._line):
            objects.append(self._parse_line(raw.removesuffix(b"\n"), line))
            lines.append(line)
        self._line += content.count(b"\n")
        if objects:
            chunk = chunk_of(objects, lines, "line", self._place, self._header)
            for field in chunk.table.schema:
                if field.type != pa.null() or field.name not in self._shape:
                    self._shape[field.name] = pa.string() if field.type == pa.binary() else field.type
            yield chunk

    def _parse_line(self, raw: bytes, line: int) -> dict[str, Any]:
        if line == 1 and raw.startswith(b"["):
            raise InputError(f"{self._place}, line 1: this is a JSON list, not JSON Lines. Name it .json.")
        try:
            value = parse_json(raw.decode("utf-8-sig"), self._place, line)
        except UnicodeDecodeError as error:
            raise not_decodable(f"{self._place}, line {line}", error) from error
        if not isinstance(value, dict):
            raise InputError(f"{self._place}, line {line}: each line must be one JSON object. Mend it.")
        return value
