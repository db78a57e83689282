"""Reads JSON Lines: record files, other tools' logs, the witness's log and a live run's journal."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, AnyStr

from litmus_pipeline.files.json_text import parse_json
from litmus_pipeline.files.text import display_path, open_text, too_long
from litmus_pipeline.model import limits


def read_json_lines(path: Path, encoding: str) -> Iterator[tuple[int, Any]]:
    """Yield the line number and the parsed value of each line that is not blank."""
    place = display_path(path)
    with open_text(path, encoding) as stream:
        for number, line in numbered_lines(stream, limits.RECORD_BYTES, partial(too_long, place)):
            yield number, parse_json(line.removeprefix("\ufeff"), place, number)


def numbered_lines(
    stream: IO[AnyStr], limit: int, too_long_error: Callable[[int], Exception], start: int = 1
) -> Iterator[tuple[int, AnyStr]]:
    """Yield the line number and the content, line end included, of each line that is not blank.

    A line longer than `limit` raises `too_long_error(number)`, and is never held in memory whole.
    """
    number = start
    while line := stream.readline(limit + 1):
        if len(line) > limit:
            raise too_long_error(number)
        if line.strip():
            yield number, line
        number += 1


def finished_lines(content: bytes) -> list[bytes]:
    """Split a log into lines, leaving out a last line without a line end, which was never finished."""
    return content.split(b"\n")[:-1]
