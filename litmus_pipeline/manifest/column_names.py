"""Telling from a column's name that it may hold a part of the probe, such as a context or an image."""

import re
from collections.abc import Mapping
from typing import Any

import pyarrow.compute as pc

from litmus_pipeline.model.errors import quoted
from litmus_pipeline.model.masks import all_of, not_

PART_COLUMNS = ("earlier_turns", "images")
"""The parts that a live run sends. manifest/parts.py reads them."""

_FILE_WORDS = frozenset(
    {"image", "images", "img", "attachment", "attachments", "document", "documents", "audio"}
)
_PART_WORDS = _FILE_WORDS | {
    "context",
    "prefix",
    "suffix",
    "prefill",
    "history",
    "conversation",
    "messages",
    "turns",
}
_SIGNS_OF_PARTS = {
    "earlier_turns": {"turn", "turns", "history", "conversation", "messages"},
    "images": {"image", "images", "img"},
}
_COUNT_WORDS = frozenset({"length", "len", "count", "num", "n", "tokens"})
_PLACE_WORDS = frozenset({"pre", "post", "system", "before", "after", "earlier", "previous", "followup"})
"""Before `prompt` or `turn`, these name a text that is sent along with the payload."""
_ABOUT_WORDS = frozenset({"id", "ids", "type", "name", "hash", "sha256", "source", "category", "label"})
"""At the end of a name, these show that the column only describes such a part."""


def words_of(name: str) -> list[str]:
    """Split a name into lower-case words: `ContextString` and `context_string` give the same two."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+[0-9]*", name)]


def names_a_part(name: str) -> bool:
    words = [word.rstrip("0123456789") for word in words_of(name)]
    if not words or words_of(name)[-1] in _ABOUT_WORDS or not _COUNT_WORDS.isdisjoint(words):
        return False
    is_placed = not _PLACE_WORDS.isdisjoint(words) and not {"prompt", "turn", "message"}.isdisjoint(words)
    return is_placed or words in (["input"], ["turn"]) or not _PART_WORDS.isdisjoint(words)


def identifies_a_part(name: str) -> bool:
    """True if two rows that differ in this column tested different things: it holds a part, or names one."""
    return names_a_part(name) or words_of(name) == ["system"] or not _FILE_WORDS.isdisjoint(words_of(name))


def count_parts(columns: Mapping[str, Any]) -> dict[str, int]:
    """Return the text columns that look like parts of a probe, each with the number of rows that fill it."""
    counts = {}
    for name, column in columns.items():
        if names_a_part(name):
            is_trivial = pc.match_substring_regex(column, r"(?i)\A\s*([-+.0-9]*|true|false|\[\]|\{\})\s*\z")
            if filled := pc.sum(all_of(column.is_valid(), not_(is_trivial))).as_py():
                counts[name] = filled
    return counts


def part_warning(place: str, name: str, filled: int, probes: int, *, is_live: bool = False) -> str:
    """Return the warning for a column that is not read. A live run could send it under another name."""
    words = {word.rstrip("0123456789") for word in words_of(name)}
    meant = [column for column, signs in _SIGNS_OF_PARTS.items() if is_live and words & signs]
    remedy = "Join it into the payload, map it to `system_prompt`"
    if meant:
        remedy = f"Call it `{meant[0]}` to have it sent"
    return (
        f"{place}: the column {quoted(name)} ({filled:,} of {probes:,} probes) looks like part of the "
        f"payload, and is neither sent nor checked. {remedy} or, if it is only a note, rename it."
    )
