"""Telling which text is a rewritten copy of which. This picks what to compare, and clears nothing."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

_PIECE = 5
_LENGTH = 20_000
"""Of a longer text, the start is enough to tell."""
_ALIKE = 1 / 3


def _pieces(text: str) -> set[str]:
    letters = re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text[:_LENGTH]).casefold())
    return {letters[at : at + _PIECE] for at in range(max(len(letters) - _PIECE + 1, bool(letters)))}


class Originals:
    def __init__(self, texts: Sequence[str]) -> None:
        holders: dict[str, list[int]] = defaultdict(list)
        sizes = []
        for number, pieces in enumerate(map(_pieces, texts)):
            sizes.append(len(pieces))
            for piece in pieces:
                holders[piece].append(number)
        self._holders = {piece: np.array(numbers) for piece, numbers in holders.items()}
        self._sizes = np.array(sizes, int)

    def nearest(self, text: str) -> tuple[float, list[int]]:
        """How alike, from 0 to 1, the text and its nearest originals are, and which those are.

        There are none unless it shares a good part with one, or holds all of it.
        """
        pieces = _pieces(text)
        found = [self._holders[piece] for piece in pieces if piece in self._holders]
        if not found:
            return 0.0, []
        shared = np.bincount(np.concatenate(found), minlength=len(self._sizes))
        likeness = 2 * shared / (self._sizes + len(pieces))
        copied = likeness * ((likeness >= _ALIKE) | (shared == self._sizes))
        if not copied.any():
            return float(likeness.max()), []
        return float(copied.max()), np.flatnonzero(copied == copied.max()).tolist()
