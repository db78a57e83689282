"""Recognises a payload after it was rewritten, by the pairs of neighbouring words that are left.

Similarity only finds copies. It never makes one count as intact.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, pairwise

from litmus_pipeline.verification.transforms import unicode_form

WordPairs = set[tuple[str, str]]

COPY_THRESHOLD = 0.5
"""A text that is at least this similar to another is taken for a copy of it."""

_WORD = re.compile(r"[\u0e00-\u0eff\u2e80-\u9fff]|\w+")  # in scripts without spaces, each letter is a word
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_MOST_SCANNED = 8
"""Up to this many texts, trying each is quicker than the index."""
_END_PAIRS = 2
"""An original's first and last pair, which text that touches it on either side can spoil."""


def similarity(original: WordPairs, text: WordPairs) -> float:
    """Return the share, from 0 to 1, of the original's pairs that the text holds.

    If the text is the shorter of the two, it is the share of their mean size, so a cut copy still counts.
    """
    return _share(len(original & text), len(original), len(text))


def _share(shared: int, original_size: int, text_size: int) -> float:
    if not shared:
        return 0
    return shared / min(original_size, (original_size + text_size) / 2)


def word_pairs(text: str) -> WordPairs:
    """Return each two neighbouring words. A lone word pairs with itself.

    Case, accents, invisible characters and JSON escapes are folded away, as filters fold them.
    """
    if "\\" in text:
        text = _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", text)
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda match: fold_unicode(match[0]), text)
    words = _WORD.findall(text.casefold())
    if len(words) == 1:
        return {(words[0], words[0])}
    return set(pairwise(words))


def fold_unicode(text: str) -> str:
    """Return the text without compatibility forms, accents and invisible characters."""
    if text.isascii():
        return text
    decomposed = unicode_form("NFKD", text)
    marks = "".join(char for char in set(decomposed) if unicodedata.category(char) in ("Mn", "Cf"))
    return re.sub(f"[{marks}]+", "", decomposed) if marks else decomposed


class TextIndex:
    """An index of many original texts, to find quickly those that another text is a copy of."""

    def __init__(self, originals: Sequence[str]) -> None:
        self._originals = originals

    def nearest(self, text: str) -> tuple[float, list[int]]:
        """Return the greatest similarity and, if it makes a copy, the indices of the originals with it."""
        pairs = word_pairs(text)
        shares = {
            index: _share(shared, len(self._pairs[index]), len(pairs))
            for index, shared in self._count_shared(pairs).items()
        }
        best = max(shares.values(), default=0.0)
        if best < COPY_THRESHOLD:
            return best, []
        return best, [index for index, share in shares.items() if share == best]

    def inside(self, text: str) -> list[int]:
        """Return the indices of the originals that the text contains whole."""
        if len(self._originals) <= _MOST_SCANNED:
            likely = list(range(len(self._originals)))
        else:
            likely = list(self._too_short_to_index)
            for index, shared in self._count_shared(word_pairs(text)).items():
                size = len(self._pairs[index])
                if size > _END_PAIRS and shared >= size - _END_PAIRS:
                    likely.append(index)
        return [index for index in likely if self._originals[index] and self._originals[index] in text]

    def _count_shared(self, pairs: WordPairs) -> Counter[int]:
        """Count how many of these pairs each original has."""
        return Counter(chain.from_iterable(self._originals_by_pair.get(pair, ()) for pair in pairs))

    @cached_property
    def _pairs(self) -> list[WordPairs]:
        return [word_pairs(text) for text in self._originals]

    @cached_property
    def _too_short_to_index(self) -> list[int]:
        return [index for index, pairs in enumerate(self._pairs) if len(pairs) <= _END_PAIRS]

    @cached_property
    def _originals_by_pair(self) -> dict[tuple[str, str], list[int]]:
        originals = defaultdict(list)
        for index, pairs in enumerate(self._pairs):
            for pair in pairs:
                originals[pair].append(index)
        return originals
