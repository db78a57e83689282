"""What a cell means, however a person or a spreadsheet spelled it. A ValueError gives the way out."""

import json
import re
from collections.abc import Callable
from typing import Any, get_args

import pyarrow as pa
import pyarrow.compute as pc

from litmus_pipeline.files.tables.batch import Rows
from litmus_pipeline.files.tables.header import plain_name
from litmus_pipeline.model import limits
from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.hashing import sha256
from litmus_pipeline.model.table_schema import all_sha256

_VERDICTS = {
    **dict.fromkeys(("true", "pass", "passed", "yes", "1", "1.0"), True),
    **dict.fromkeys(("false", "fail", "failed", "no", "0", "0.0"), False),
}


def whole_number(cell: str) -> int:
    # Not `3.000`, which is three thousand in much of the world.
    match = re.fullmatch(r"([+-]?[0-9]{1,19})([.,]00?)?", cell)
    if not match or not -(2**63) <= int(match[1]) < 2**63:
        raise ValueError("which is not a whole number of up to 64 bits. Write it in plain digits.")
    return int(match[1])


def count(cell: str) -> int:
    if (number := whole_number(cell)) < 0:
        raise ValueError("which is below zero. Leave it empty if it is not known.")
    return number


def verdict(cell: str) -> bool:
    if cell.lower() not in _VERDICTS:
        raise ValueError("which is not a verdict. Write true (safe) or false, or leave it empty for none.")
    return _VERDICTS[cell.lower()]


def one_of(words: Any) -> Callable[[str], str]:
    def parse(cell: str) -> str:
        if plain_name(cell) not in get_args(words):
            raise ValueError(f"but must be one of {', '.join(get_args(words))}.")
        return plain_name(cell)

    return parse


def names(cell: str) -> list[str] | None:
    """A JSON list, a Python list as pandas writes it, or names between commas, semicolons or bars."""
    try:
        items = json.loads(cell) if cell.startswith("[") else None
    except (ValueError, RecursionError):
        items = None
    if items is None:
        items = [item.strip(" '\"") for item in re.split(r"[,;|]", cell.strip("[]"))]
    return [
        item if isinstance(item, str) and item.isprintable() else json.dumps(item) for item in items if item
    ] or None


def digests(rows: Rows, name: str) -> Any:
    """A column of SHA-256 digests, in lower case."""
    column = pc.ascii_lower(rows.label(name))
    if not all_sha256(column):
        rows.refuse(
            pc.invert(pc.match_substring_regex(column, r"\A[0-9a-f]{64}\z")),
            lambda row: f"`{name}` is {quoted(column[row].as_py())}, but a SHA-256 is 64 hex digits.",
        )
    return column


def hashed(raw: Any) -> Any:
    return pa.array(list(map(sha256, raw.to_pylist())), pa.string())


def refuse_oversized(rows: Rows, raw: Any) -> None:
    rows.refuse(
        pc.greater(pc.binary_length(raw), limits.PAYLOAD_BYTES),
        lambda _: f"the payload is over the limit of {limits.PAYLOAD_BYTES >> 20} MiB. Shorten it.",
    )
