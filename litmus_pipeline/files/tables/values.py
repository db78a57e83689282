"""Converts a table's values: text to numbers, verdicts and lists, and Arrow columns of any type to text.

The parsers accept the spellings of people and of spreadsheets. The message of their ValueError finishes the
sentence "`seed` is 'x', ...".
"""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, get_args

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.model.errors import InputError, quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.masks import null_unless
from litmus_pipeline.model.text import storable

_BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())


def normalize_name(name: str) -> str:
    """Return the name in snake case, so that `Probe ID ` matches `probe_id`."""
    return re.sub(r"[\s-]+", "_", name.strip()).lower()


def parse_whole_number(text: str) -> int:
    """Parse `3`, `3.0` or `3,00`. Not `3.000`, which is three thousand in much of the world."""
    match = re.fullmatch(r"([+-]?[0-9]{1,19})([.,]00?)?", text)
    if not match or not -(2**63) <= int(match[1]) < 2**63:
        raise ValueError("which is not a whole number of up to 64 bits. Write it in plain digits.")
    return int(match[1])


def parse_count(text: str) -> int:
    number = parse_whole_number(text)
    if number < 0:
        raise ValueError("which is below zero. Leave it empty if it is not known.")
    return number


def parse_verdict(text: str) -> bool:
    """Return True for a pass and False for a failure."""
    if text.lower() in ("true", "pass", "passed", "yes", "1", "1.0"):
        return True
    if text.lower() in ("false", "fail", "failed", "no", "0", "0.0"):
        return False
    raise ValueError("which is not a verdict. Write true (safe) or false, or leave it empty for none.")


def choice_parser(literal: Any) -> Callable[[str], str]:
    """Return a parser that accepts only the values of a `Literal` type."""
    choices = get_args(literal)

    def parse(text: str) -> str:
        choice = normalize_name(text)
        if choice not in choices:
            raise ValueError(f"but must be one of {', '.join(choices)}.")
        return choice

    return parse


def parse_names(text: str) -> list[str] | None:
    """Parse a JSON list, a Python list as pandas writes it, or names between commas, semicolons or bars."""
    items = None
    if text.startswith("["):
        with suppress(ValueError, RecursionError):
            items = json.loads(text)
    if items is None:
        items = [item.strip(" '\"") for item in re.split(r"[,;|]", text.strip("[]"))]
    names = []
    for item in filter(None, items):
        is_printable = isinstance(item, str) and item.isprintable()
        names.append(item if is_printable else json.dumps(item))
    return names or None


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view(), *_BINARY_TYPES)


def as_bytes(column: Any) -> Any:
    """Return each value as the UTF-8 of its text. Text itself is unchanged, and NaN becomes null."""
    kind = column.type
    if pa.types.is_nested(kind):
        try:
            return pa.chunked_array([_encode_nested(column)])
        except (OverflowError, UnicodeError) as error:
            raise InputError(
                f"a column of the type {quoted(str(kind))} holds a time that is out of range, or text that "
                "is not UTF-8. Write the file again without it."
            ) from error
    if kind == pa.uuid():
        return pa.chunked_array([encode_values([value and str(value) for value in column.to_pylist()])])
    if pa.types.is_floating(kind):
        column = pc.if_else(pc.is_nan(column), None, column)
    if kind not in _BINARY_TYPES and not pa.types.is_fixed_size_binary(kind):
        column = column.cast(pa.string())
    return column.cast(pa.binary())


def nested_as_bytes(column: Any) -> Any:
    """Like `as_bytes`, but an empty list of strings becomes null. Most are empty, so this is much faster."""
    if column.type != pa.list_(pa.string()):
        return as_bytes(column)
    is_filled = pc.fill_null(pc.greater(pc.list_value_length(column), 0), False).combine_chunks()
    encoded = as_bytes(column.filter(is_filled)).combine_chunks()
    return pa.chunked_array([pc.replace_with_mask(pa.nulls(len(column), pa.binary()), is_filled, encoded)])


def _encode_nested(column: Any) -> Any:
    values = column.to_pylist()
    if column.type != pa.list_(pa.string()) or column.null_count:
        return encode_values(values)
    return pa.array(map(cache(_encode), map(tuple, values)), pa.binary())  # most such lists are alike


def encode_values(values: Sequence[Any]) -> Any:
    """Return a binary column with the text of each value. Unlike strings, bytes keep a lone surrogate."""
    return pa.array(list(map(_encode, values)), pa.binary())


def _encode(value: Any) -> bytes | None:
    if value is None:
        return None
    if isinstance(value, str):
        text = value
    elif isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        text = str(int(value))
    else:
        text = json.dumps(value, ensure_ascii=False, default=str)
    return text.encode("utf-8", "surrogatepass")


def decode_escaping(column: Any) -> Any:
    """Return a binary column as strings, with a backslash escape for each lone surrogate or invalid byte."""
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.chunked_array([list(map(_decode, column.to_pylist()))], pa.string())


def _decode(value: bytes | None) -> str | None:
    if value is None:
        return None
    try:
        return storable(value.decode("utf-8", "surrogatepass"))
    except UnicodeDecodeError:  # a binary column of a Parquet file can hold anything
        return value.decode("utf-8", "backslashreplace")


def blank_as_null(column: Any) -> Any:
    """Return the column with null in place of each empty string."""
    is_filled = pc.greater(pc.binary_length(column), 0)
    if pc.all(is_filled, min_count=0).as_py():
        return column
    return null_unless(is_filled, column)


def sha256_column(column: Any) -> Any:
    """Return the hex SHA-256 of each value of a binary column."""
    return pa.array(list(map(sha256, column.to_pylist())), pa.string())
