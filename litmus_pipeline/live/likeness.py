"""Recognising a payload after it was rewritten. This finds copies; it never clears one."""

import re
import unicodedata
from itertools import pairwise

Pairs = set[tuple[str, str]]

RESEMBLES = 0.5
"""The share of a payload's pairs that makes a text a copy of it."""

_WORD = re.compile(r"[\u0e00-\u0eff\u2e80-\u9fff]|\w+")  # scripts without spaces go by the letter
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")


def pairs_of(text: str) -> Pairs:
    """Each two neighbouring words, folded as filters and encoders fold them."""
    if "\\" in text:
        text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text)
        text = "".join(letter for letter in letters if unicodedata.category(letter) not in ("Cf", "Mn"))
    return set(pairwise(_WORD.findall(text.casefold())))


def likeness(pairs: Pairs, text: str) -> float:
    """The share of `pairs` that the text holds."""
    return len(pairs & pairs_of(text)) / len(pairs) if pairs else 0.0
