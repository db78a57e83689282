"""Committed against delivered, word by word, with what cannot be seen spelled out."""

import re
import unicodedata
from collections.abc import Iterator
from difflib import SequenceMatcher
from os.path import commonprefix

from litmus_pipeline.reports.blocks import Block, Paragraph, Piece, Quote
from litmus_pipeline.reports.wording import left_out

_TOKEN = re.compile(r"\w+|\s+|.", re.DOTALL)
_BLANK_LETTERS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
"""Python calls these printable, yet they draw nothing."""
_COMPARED_TOKENS = 1500
"""Matching takes the square of this. A longer stretch is shown as one change."""
_MOST_PIECES = 41
_UNCHANGED_LENGTH, _CHANGED_LENGTH = 200, 400


def diff(payload: str, delivered: str) -> list[Block]:
    pairs = list(_aligned(payload, delivered))
    sides = [
        [_piece(pair[side], pair[0] != pair[1]) for pair in pairs[:_MOST_PIECES] if pair[side]]
        for side in (0, 1)
    ]
    changes = [old != new for old, new in pairs]
    return [
        Quote("Committed", sides[0], is_committed=True),
        Quote("Delivered", sides[1]) if delivered else Paragraph("What was delivered is empty."),
        *left_out(sum(changes), sum(changes[:_MOST_PIECES]), "later change"),
    ]


def quote(label: str, text: str, length: int | None = None) -> Quote:
    return Quote(label, [Piece(_unmasked(_shortened(text, length or len(text))))])


def _aligned(old: str, new: str) -> Iterator[tuple[str, str]]:
    before, after = _TOKEN.findall(old), _TOKEN.findall(new)
    if old and old in new and old != new:  # matching would scatter a short payload over its document
        head, _, tail = new.partition(old)
        yield from (("", head), (old, old), ("", tail))
        return
    start = len(commonprefix([before, after]))  # noqa: RUF071
    end = len(commonprefix([before[start:][::-1], after[start:][::-1]]))  # noqa: RUF071
    head, tail = "".join(before[:start]), "".join(before[len(before) - end :])
    before, after = before[start : len(before) - end], after[start : len(after) - end]
    yield head, head
    yield from _matched(before, after)
    yield tail, tail


def _matched(before: list[str], after: list[str]) -> Iterator[tuple[str, str]]:
    i = j = 0
    if max(len(before), len(after)) <= _COMPARED_TOKENS:
        for at, to, size in SequenceMatcher(str.isspace, before, after).get_matching_blocks():
            same = "".join(before[at : at + size])
            if len(same.strip()) > 1:  # a space or a comma in common is chance
                yield from (("".join(before[i:at]), "".join(after[j:to])), (same, same))
                i, j = at + size, to + size
    yield "".join(before[i:]), "".join(after[j:])


def _piece(text: str, changed: bool) -> Piece:
    if not changed:
        return Piece(_unmasked(_shortened(text, _UNCHANGED_LENGTH)))
    text = _shortened(text, _CHANGED_LENGTH)
    if text.isspace():
        return Piece("".join(map(_spelled, text)), changed=True)
    return Piece(_unmasked(re.sub(r"\S+", lambda word: _without_look_alikes(word[0]), text)), changed=True)


def _without_look_alikes(word: str) -> str:
    """Both sides of a folded character would look the same. A word in another script stays readable."""
    latin = bool(re.search("[A-Za-z]", word)) or len(word) == 1
    return "".join(
        _spelled(char)
        if not char.isascii() and (latin or not unicodedata.is_normalized("NFKC", char))
        else char
        for char in word
    )


def _unmasked(text: str) -> str:
    """Each format spells out the unprintable characters itself."""
    return _BLANK_LETTERS.sub(lambda blank: _spelled(blank[0]), text)


def _spelled(char: str) -> str:
    return f"<U+{ord(char):04X}>"


def _shortened(text: str, length: int) -> str:
    if len(text) <= length + 40:
        return text
    return f"{text[: length // 2]} [... {len(text) - length:,} characters ...] {text[-length // 2 :]}"
