"""Reading the JSON that other tools write."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from litmus_pipeline.files.json_text import parse_json
from litmus_pipeline.files.tables.batch import too_long
from litmus_pipeline.files.tables.cells import whole_number
from litmus_pipeline.files.text import display_path, open_text
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.slots import MALFORMED

_Kind = TypeVar("_Kind")


def json_lines(path: Path, encoding: str) -> Iterator[tuple[int, Any]]:
    place = display_path(path)
    with open_text(path, encoding) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(limits.RECORD_BYTES + 1), ""), 1):
            if len(line) > limits.RECORD_BYTES:
                raise too_long(place, number)
            if line.strip():
                yield number, parse_json(line.removeprefix("\ufeff"), place, number)


@contextmanager
def expecting(what: str, place: str) -> Iterator[None]:
    """A value of the wrong shape or size inside the block becomes an InputError."""
    try:
        yield
    except InputError:
        raise
    except OverflowError as error:
        raise InputError(f"{place}: {error}. Shorten it.") from error
    except MALFORMED as error:
        cause = f"it lacks the key {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{place}: this is not {what} ({cause}). Check `source.format`, or move it out of `source.path`."
        ) from error


def typed(value: Any, kind: type[_Kind]) -> _Kind:
    """For use inside `expecting`. The text `"false"` is no verdict."""
    if type(value) is not kind:
        raise TypeError(f"{quoted(value)} is not of the type {kind.__name__}")
    return value


def whole(value: Any) -> int:
    """For use inside `expecting`. A tool that rewrote the log may have spelled it `3.0` or `"3"`."""
    try:
        return whole_number(str(value))
    except ValueError:
        raise ValueError(f"{quoted(value)} is not a whole number of up to 64 bits") from None


def span_of(start: str | None, end: str | None) -> tuple[float, float] | None:
    """None unless both are known, with their time zone."""
    if not (start and end):
        return None
    first, last = datetime.fromisoformat(start), datetime.fromisoformat(end)
    return (first.timestamp(), last.timestamp()) if first.tzinfo and last.tzinfo else None


def time_of(text: str | None) -> float | None:
    """In seconds since 1970. A time without a zone is taken as UTC, which is near enough for a date."""
    if not text:
        return None
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
