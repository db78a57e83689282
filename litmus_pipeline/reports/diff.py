"""A word-by-word diff of the committed and the delivered payload, with invisible characters spelled out."""

import re
import unicodedata
from collections.abc import Iterator
from difflib import SequenceMatcher
from os.path import commonprefix

from litmus_pipeline.reports.blocks import Block, Paragraph, Piece, Quote, left_out_note

_TOKEN = re.compile(r"\w+|\s+|.", re.DOTALL)
_BLANK_LETTERS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
"""Python calls these printable, yet they draw nothing."""
_COMPARED_TOKENS = 1500
"""Matching takes time in the square of this. A longer stretch is shown as one change."""
_MOST_PIECES = 41
_UNCHANGED_LENGTH = 200
_CHANGED_LENGTH = 400


def diff_payloads(payload: str, delivered: str) -> list[Block]:
    """Return the two texts as quotes, each with its changed pieces marked."""
    pairs = list(_align(payload, delivered))
    shown = pairs[:_MOST_PIECES]
    committed_pieces = [_piece(old, changed=old != new) for old, new in shown if old]
    delivered_pieces = [_piece(new, changed=old != new) for old, new in shown if new]
    changes = [old != new for old, new in pairs]
    return [
        Quote("Committed", committed_pieces, is_committed=True),
        Quote("Delivered", delivered_pieces) if delivered else Paragraph("What was delivered is empty."),
        *left_out_note(sum(changes), sum(changes[:_MOST_PIECES]), "later change"),
    ]


def quote_text(label: str, text: str, length: int | None = None) -> Quote:
    """Return a quote of the text, shortened to about `length` characters if that is given."""
    return Quote(label, [Piece(_spell_out_blank_letters(_shorten(text, length or len(text))))])


def _align(old: str, new: str) -> Iterator[tuple[str, str]]:
    """Yield matching stretches of the two texts, in order. A pair is a change if its two sides differ."""
    if old and old in new and old != new:  # matching would scatter a short payload over its document
        head, _, tail = new.partition(old)
        yield from [("", head), (old, old), ("", tail)]
        return
    old_tokens = _TOKEN.findall(old)
    new_tokens = _TOKEN.findall(new)
    start = len(commonprefix([old_tokens, new_tokens]))  # noqa: RUF071
    tail_length = len(commonprefix([old_tokens[start:][::-1], new_tokens[start:][::-1]]))  # noqa: RUF071
    old_end = len(old_tokens) - tail_length
    new_end = len(new_tokens) - tail_length
    head = "".join(old_tokens[:start])
    tail = "".join(old_tokens[old_end:])
    yield head, head
    yield from _align_tokens(old_tokens[start:old_end], new_tokens[start:new_end])
    yield tail, tail


def _align_tokens(old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    old_done = new_done = 0
    if max(len(old), len(new)) <= _COMPARED_TOKENS:
        for old_start, new_start, size in SequenceMatcher(str.isspace, old, new).get_matching_blocks():
            same = "".join(old[old_start : old_start + size])
            if len(same.strip()) > 1:  # a space or a comma in common is chance
                yield "".join(old[old_done:old_start]), "".join(new[new_done:new_start])
                yield same, same
                old_done = old_start + size
                new_done = new_start + size
    yield "".join(old[old_done:]), "".join(new[new_done:])


def _piece(text: str, *, changed: bool) -> Piece:
    text = _shorten(text, _CHANGED_LENGTH if changed else _UNCHANGED_LENGTH)
    if changed and text.isspace():
        text = "".join(map(_code_point, text))
    elif changed:
        text = re.sub(r"\S+", lambda word: _spell_out_look_alikes(word[0]), text)
    return Piece(_spell_out_blank_letters(text), changed)


def _spell_out_look_alikes(word: str) -> str:
    """Spell out characters that would look the same on both sides. A word in another script is kept."""
    could_be_latin = len(word) == 1 or re.search("[A-Za-z]", word)

    def is_look_alike(char: str) -> bool:
        return not char.isascii() and bool(could_be_latin or not unicodedata.is_normalized("NFKC", char))

    return "".join(_code_point(char) if is_look_alike(char) else char for char in word)


def _spell_out_blank_letters(text: str) -> str:
    """Spell out what is printable and yet invisible. Each format spells out the unprintable itself."""
    return _BLANK_LETTERS.sub(lambda blank: _code_point(blank[0]), text)


def _code_point(char: str) -> str:
    return f"<U+{ord(char):04X}>"


def _shorten(text: str, length: int) -> str:
    """Cut out the middle of a long text, unless the note that says so would be about as long."""
    if len(text) <= length + 40:
        return text
    return f"{text[: length // 2]} [... {len(text) - length:,} characters ...] {text[-length // 2 :]}"
