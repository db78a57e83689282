"""Lines up a payload with what was delivered, word by word, in bounded time.

Comparing words takes time in the square of a text's length. So long texts are first split at passages that
both have, and only short stretches are compared. Where no such passage is found, the stretch is one change.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from rapidfuzz.distance import LCSseq, Postfix, Prefix

_TOKEN = re.compile(r"\w+|\s+|.", re.DOTALL)
_LONG_SPACE = re.compile(r"\s\s+")
_LONGEST_TOKEN = 40
"""A longer word, such as a run of base64, may be split."""
_COMPARED_LENGTH = 10_000
"""The longest stretch, in characters, whose words are compared."""
_DISTINCTIVE_LENGTH = 24
"""A passage this long is not in both texts by chance."""
_PLACES_TO_SPLIT = (4 / 8, 3 / 8, 5 / 8, 2 / 8, 6 / 8, 1 / 8, 7 / 8, 0, 1)
_DEEPEST_SPLIT = 16


class Stretch(NamedTuple):
    """A part of the old text, and what stands in its place in the new one."""

    old: str
    new: str

    @property
    def is_changed(self) -> bool:
        return self.old != self.new

    @property
    def has_other_words(self) -> bool:
        """True if more than white space changed."""
        return self.is_changed and "".join(self.old.split()) != "".join(self.new.split())


def align(old: str, new: str) -> Iterator[Stretch]:
    """Yield changed and unchanged stretches in turn. Their two sides add up to the two texts."""
    stretches: Iterator[Stretch]
    if old and old in new:  # comparing words would scatter a short payload over its document
        head, _, tail = new.partition(old)
        stretches = iter([Stretch("", head), Stretch(old, old), Stretch("", tail)])
    else:
        stretches = _align(old, new, _DEEPEST_SPLIT)
    return _join_alike(stretches, lambda stretch: stretch.is_changed)


def align_ignoring_space(old: str, new: str) -> Iterator[Stretch]:
    """Like `align`, but a change of white space alone is part of the unchanged stretch around it."""

    def with_own_space() -> Iterator[Stretch]:
        in_old = in_new = 0
        for even in align(_even_space(old), _even_space(new)):
            old_end, new_end = _skip(old, in_old, len(even.old)), _skip(new, in_new, len(even.new))
            yield Stretch(old[in_old:old_end], new[in_new:new_end])
            in_old, in_new = old_end, new_end

    return _join_alike(with_own_space(), lambda stretch: stretch.has_other_words)


def _even_space(text: str) -> str:
    """Return the text with one space for each run of white space, at its ends too."""
    return " ".join(f".{text}.".split())[1:-1]


def _skip(text: str, start: int, length: int) -> int:
    """Return the place `length` characters after `start`, where a run of white space counts as one."""
    end = start + length
    while found := _LONG_SPACE.search(text, start, end + 1):
        run = _LONG_SPACE.match(text, found.start()) or found  # it may go on beyond `end`
        start = run.end()
        end += len(run[0]) - 1
    return end


def _join_alike(stretches: Iterable[Stretch], key: Callable[[Stretch], bool]) -> Iterator[Stretch]:
    for _, alike in groupby(filter(any, stretches), key):
        yield Stretch(*map("".join, zip(*alike, strict=True)))


def _align(old: str, new: str, splits_left: int) -> Iterator[Stretch]:
    head, (old, new), tail = _split_off_common_ends(old, new)
    yield head
    if max(len(old), len(new)) <= _COMPARED_LENGTH:
        yield from _align_words(old, new)
    elif splits_left and (places := _common_passage(old, new)):
        in_old, in_new = places
        yield from _align(old[:in_old], new[:in_new], splits_left - 1)
        yield from _align(old[in_old:], new[in_new:], splits_left - 1)
    else:
        yield Stretch(old, new)
    yield tail


def _split_off_common_ends(old: str, new: str) -> tuple[Stretch, Stretch, Stretch]:
    """Return the words that both texts start with, what lies between, and the words that both end with."""
    start = Prefix.similarity(old, new)
    least = max(start - _LONGEST_TOKEN, 0)
    while start > least and (_is_inside_token(old, start) or _is_inside_token(new, start)):
        start -= 1
    head, old, new = old[:start], old[start:], new[start:]

    length = Postfix.similarity(old, new)
    old_end, new_end = len(old) - length, len(new) - length
    most = min(old_end + _LONGEST_TOKEN, len(old))
    while old_end < most and (_is_inside_token(old, old_end) or _is_inside_token(new, new_end)):
        old_end += 1
        new_end += 1
    return Stretch(head, head), Stretch(old[:old_end], new[:new_end]), Stretch(old[old_end:], old[old_end:])


def _is_inside_token(text: str, place: int) -> bool:
    return 0 < place < len(text) and _TOKEN.fullmatch(text, place - 1, place + 1) is not None


def _common_passage(old: str, new: str) -> tuple[int, int] | None:
    """Return the middle of a passage that both texts have, as a place in each, or None if none is found."""
    if len(new) < len(old):
        places = _common_passage(new, old)
        return (places[1], places[0]) if places else None
    if len(old) < _DISTINCTIVE_LENGTH:
        return None
    for share in _PLACES_TO_SPLIT:
        start = int(share * (len(old) - _DISTINCTIVE_LENGTH))
        passage = old[start : start + _DISTINCTIVE_LENGTH]
        expected = int(share * (len(new) - _DISTINCTIVE_LENGTH))
        before, after = new.rfind(passage, 0, expected + len(passage)), new.find(passage, expected)
        if found := [place for place in (before, after) if place >= 0]:
            nearest = min((abs(place - expected), place) for place in found)[1]
            return start + len(passage) // 2, nearest + len(passage) // 2
    return None


def _align_words(old: str, new: str) -> Iterator[Stretch]:
    old_tokens, new_tokens = _TOKEN.findall(old), _TOKEN.findall(new)
    removed = added = ""
    for step in LCSseq.opcodes(old_tokens, new_tokens):
        stretch = Stretch(
            "".join(old_tokens[step.src_start : step.src_end]),
            "".join(new_tokens[step.dest_start : step.dest_end]),
        )
        if stretch.is_changed or _is_chance(stretch.old, max(len(removed), len(added))):
            removed += stretch.old
            added += stretch.new
        else:
            yield from _split_off_common_ends(removed, added)
            yield stretch
            removed = added = ""
    yield from _split_off_common_ends(removed, added)


def _is_chance(common: str, change_length: int) -> bool:
    """True if this common text is too little to end a change: a comma, or a word after a long passage."""
    return len(common.strip()) <= 1 or len(common) < min(change_length // 4, _DISTINCTIVE_LENGTH)
