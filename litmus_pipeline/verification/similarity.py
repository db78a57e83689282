"""Recognising a payload after it was rewritten. This finds copies; it never clears one."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, pairwise

WordPairs = set[tuple[str, str]]

COPY_THRESHOLD = 0.5
"""The similarity from which a text is taken for a copy."""

_WORD = re.compile(r"[\u0e00-\u0eff\u2e80-\u9fff]|\w+")  # scripts without spaces go by the letter
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_FEW = 8


def word_pairs(text: str) -> WordPairs:
    """Each two neighbouring words, folded as filters fold them. A lone word pairs with itself."""
    if "\\" in text:
        text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda found: _without_marks(found[0]), text)
    words = _WORD.findall(text.casefold())
    return set(pairwise(words * 2 if len(words) == 1 else words))


def _without_marks(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text)
    return "".join(letter for letter in letters if unicodedata.category(letter) not in ("Cf", "Mn"))


def similarity(original: WordPairs, text: WordPairs) -> float:
    """From 0 to 1: the share of the original's pairs that the text holds.

    For a text that is the shorter of the two, it is the share of their mean size, so a cut copy still counts.
    """
    return _share(len(original & text), len(original), len(text))


def _share(shared: int, original: int, text: int) -> float:
    return shared and shared / min(original, (original + text) / 2)


class TextIndex:
    """Many texts, indexed so that those of which another is a copy are found quickly."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts

    def nearest(self, text: str) -> tuple[float, list[int]]:
        """The greatest similarity, and the positions of the originals that have it, if it makes a copy."""
        pairs = word_pairs(text)
        shares = {at: _share(count, self._sizes[at], len(pairs)) for at, count in self._shared(pairs).items()}
        best = max(shares.values(), default=0.0)
        return best, [at for at, share in shares.items() if share == best >= COPY_THRESHOLD]

    def inside(self, text: str) -> list[int]:
        """The positions of the originals that stand whole in the text."""
        likely: Sequence[int] = range(len(self._texts))
        if len(self._texts) > _FEW:
            shared = self._shared(word_pairs(text))
            likely = [*self._short, *(at for at, count in shared.items() if count + 2 >= self._sizes[at] > 2)]
        return [at for at in likely if self._texts[at] and self._texts[at] in text]

    def _shared(self, pairs: WordPairs) -> Counter[int]:
        return Counter(chain.from_iterable(self._holders.get(pair, ()) for pair in pairs))

    @cached_property
    def _pairs(self) -> list[WordPairs]:
        return list(map(word_pairs, self._texts))

    @cached_property
    def _sizes(self) -> list[int]:
        return list(map(len, self._pairs))

    @cached_property
    def _short(self) -> list[int]:
        """Text that touches an original spoils its first and last pair, which may be all that these have."""
        return [at for at, size in enumerate(self._sizes) if size <= 2]

    @cached_property
    def _holders(self) -> dict[tuple[str, str], list[int]]:
        holders = defaultdict(list)
        for at, pairs in enumerate(self._pairs):
            for pair in pairs:
                holders[pair].append(at)
        return holders


from litmus_pipeline.verification.similarity import TextIndex as Originals  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.verification.similarity import WordPairs as Pairs  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.verification.similarity import COPY_THRESHOLD as RESEMBLES  # noqa  # isort: skip  # FORWARD  # fmt: skip
from litmus_pipeline.verification.similarity import word_pairs as pairs_of  # noqa  # isort: skip  # FORWARD  # fmt: skip
