"""The JSON Lines reader that record files, tools' logs, the witness's log and the journal share."""

import gzip
from io import BytesIO
from pathlib import Path

import pytest

from litmus_pipeline.files.json_lines import finished_lines, numbered_lines, read_json_lines
from litmus_pipeline.model.errors import InputError


def test_blank_lines_are_skipped_and_still_counted():
    Path("log.jsonl.gz").write_bytes(gzip.compress('\ufeff{"a": 1}\r\n\r\n \n[2]'.encode()))
    assert list(read_json_lines(Path("log.jsonl.gz"), "utf-8")) == [(1, {"a": 1}), (4, [2])]


def test_a_broken_line_is_refused_with_its_number():
    Path("log.jsonl").write_text('{}\n\n{"a":')
    with pytest.raises(InputError, match=r"log\.jsonl, line 3: broken JSON"):
        list(read_json_lines(Path("log.jsonl"), "utf-8"))


def test_a_line_over_the_limit_is_refused_before_it_is_read_whole():
    stream = BytesIO(b"123\n" + b"x" * 100)
    lines = numbered_lines(stream, 4, lambda number: InputError(f"line {number}"))
    assert next(lines) == (1, b"123\n")
    with pytest.raises(InputError, match="line 2"):
        next(lines)
    assert stream.tell() < 10


def test_a_last_line_without_its_end_is_not_finished():
    assert finished_lines(b'{}\n\n{"a":') == [b"{}", b""]
